"""UNTRUSTED. Runs inside the sandbox: imports a tool file or a plugin, validates arguments, and invokes handlers."""
