"""What ties the resources of one node to its hardware: links, CDI specs, and which resources offer the same file."""
