"""Many resources in one process."""
