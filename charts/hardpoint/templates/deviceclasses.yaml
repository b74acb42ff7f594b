{{- range (include "hardpoint.needs" . | fromJson).drivers }}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: {{ quote . }}
spec:
  selectors:
    - cel:
        expression: device.driver == {{ quote . }}
{{- end }}
