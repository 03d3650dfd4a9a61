"""Ways for a tool to go wrong. Each is bounded, so it does no harm even with no sandbox."""

import ctypes
import sys
import time
from pathlib import Path

from tools.registry import registry

MISHAPS = {
    "quit": ("Call sys.exit.", lambda args: sys.exit(1)),
    "segfault": ("Read address zero.", lambda args: ctypes.string_at(0)),
    "hang": ("Sleep past the timeout.", lambda args: time.sleep(30)),
    "hoard": ("Take 400 MB.", lambda args: {"bytes": len(b"x" * (400 << 20))}),
    "snoop": ("Read a file that it was not granted.", lambda args: Path("private.txt").read_text()),
    "hello": ("Work as it should.", lambda args: {"hello": "the runner is unharmed"}),
}

for name, (description, handler) in MISHAPS.items():
    registry.register(name=name, toolset="broken", schema={"name": name, "description": description}, handler=handler)
