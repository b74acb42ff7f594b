"""What ties the resources of one node to its hardware: who holds it, its twins, and its links and CDI specs."""
