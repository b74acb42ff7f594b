"""`make bench`: Hardpoint and generic-device-plugin, measured from a kubelet on grpcio."""
