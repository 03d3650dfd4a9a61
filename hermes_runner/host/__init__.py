"""Inside a worker: import a tool file or a plugin, validate a call's arguments, and invoke its handler."""
