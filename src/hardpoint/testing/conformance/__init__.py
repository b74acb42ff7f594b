"""`hardpoint check`: any device plugin against the kubelet's contract."""
