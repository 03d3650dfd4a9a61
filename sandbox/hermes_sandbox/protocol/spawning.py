"""What the parent and the launcher agree on. A request is one byte, which carries a new keeper's descriptors."""

import signal

SPAWN = b"s"
SPAWN_AFTER_IMPORTS = b"i"
MAX_DESCRIPTORS = 8  # its socket, the worker's three pipes, and any that are lent to the program

# Blocked until the launcher has left the terminal's session. posix_spawn can do that only on some builds of Python.
TERMINAL_SIGNALS = (signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP, signal.SIGHUP)
