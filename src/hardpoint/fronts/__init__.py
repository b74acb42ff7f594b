"""An inventory in one of the kubelet's protocols."""
