"""`make bench`: Hardpoint, another version of it and generic-device-plugin, measured from a kubelet on grpcio."""
