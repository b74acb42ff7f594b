"""One resource's live devices."""
