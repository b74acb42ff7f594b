"""Values and decisions. No I/O."""
