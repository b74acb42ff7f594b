"""What a machine has that pods could use, and the config that would offer it."""
