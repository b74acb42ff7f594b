"""The kernel's interfaces: files, inotify, sockets."""
