"""The Kubernetes API, for those parts that need the extra `dra`."""
