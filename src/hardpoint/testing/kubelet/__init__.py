"""The kubelet's device manager, without a cluster. It knows nothing of the plugin side."""
