"""The files on the host through which devices reach containers: links and CDI specs."""
