"""Dynamic Resource Allocation: each resource is a driver of its own."""
