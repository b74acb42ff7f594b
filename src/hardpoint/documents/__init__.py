"""Reading the YAML and JSON that people write, with the line of everything in it."""
