"""From a config file to resources, with errors that name the line."""
