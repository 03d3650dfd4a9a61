"""Tools that end in each kind of result. Each is bounded by itself, and so is harmless with no sandbox."""

import contextlib
import os
import stat
import tempfile
import threading
import time
from pathlib import Path

from tools.registry import registry


def write_junk():
    for fd in range(3, 64):
        with contextlib.suppress(OSError):
            if stat.S_ISFIFO(os.fstat(fd).st_mode):
                os.write(fd, b"\xc1" * 64)
    time.sleep(10)


def fill_disk():
    with tempfile.TemporaryFile() as file:
        file.write(bytes(8 << 20))


def start_threads():
    for _ in range(20):
        threading.Thread(target=time.sleep, args=[10], daemon=True).start()
    time.sleep(10)


def spin(args):
    end = time.monotonic() + 10
    while time.monotonic() < end:
        pass


def greet():
    print("printed by a tool: 你好")
    return {"greeting": "hello"}


ACTIONS = {
    "value": greet,
    "text": lambda: "plain text",
    "own_error": lambda: {"error": "no such ticket"},
    "nothing": lambda: None,
    "raise": lambda: 1 / 0,
    "read": Path("private.txt").read_text,
    "flood": lambda: "x" * 100_000,
    "exit": lambda: os._exit(7),
    "junk": write_junk,
    "fill": fill_disk,
    "threads": start_threads,
    "grow": lambda: len(b"x" * (200 << 20)),
}


def register(name, handler, properties=None, **more):
    parameters = {"type": "object", "properties": properties or {}}
    schema = {"name": name, "description": f"The {name} tool.", "parameters": parameters}
    registry.register(name=name, toolset="sample", schema=schema, handler=handler, **more)


register("act", lambda args: ACTIONS[args["action"]](), {"action": {"enum": list(ACTIONS)}})
register("sleep", lambda args: time.sleep(10))
register("spin", spin)
register("wait", lambda args: time.sleep(40))
register("hidden", lambda args: {}, check_fn=lambda: False)
