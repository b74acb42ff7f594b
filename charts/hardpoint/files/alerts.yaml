groups:
  - name: hardpoint
    rules:
      - alert: HardpointResourceNotReady
        expr: hardpoint_resource_ready == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The kubelet has no list of {{ $labels.resource }}, so its pods stay Pending. Run `hardpoint status`."
      - alert: HardpointDeviceUnhealthy
        expr: hardpoint_devices{health="unhealthy"} > 0
        for: 2m # An unplugged device leaves the list after five.
        labels: {severity: warning}
        annotations:
          summary: "A device of {{ $labels.resource }} is unplugged or fails its check."
      - alert: HardpointAllocationsFailing
        expr: increase(hardpoint_allocation_errors_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Pods that ask for {{ $labels.resource }} are being refused."
      - alert: HardpointRegistrationFlapping
        expr: increase(hardpoint_registrations_total[10m]) > 10
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.resource }} keeps registering; another plugin may serve the same name."
      - alert: HardpointConfigBroken
        expr: hardpoint_config_last_reload_successful == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The config does not load. The last good one is served, until the daemon restarts."
