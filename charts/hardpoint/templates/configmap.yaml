{{- if not .Values.compat.name }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "hardpoint.metadata" . | nindent 2 }}
data:
  {{- dict "config.yaml" (printf "%s\n" (include "hardpoint.config" . | trimSuffix "\n")) | toYaml | nindent 2 }}
{{- end }}
