"""A person at a real terminal."""

import contextlib
import os
import pty
import select
import subprocess

from support import eventually

UP, TAB, CTRL_C, CTRL_D = "\x1b[A", "\t", "\x03", "\x04"


class Terminal:
    def __init__(self, project, command, env=None):
        self._keyboard, screen = pty.openpty()
        self._unread = b""
        self.process = project.start(
            command=["setsid", "--ctty", *command],
            stdin=screen,
            stdout=screen,
            stderr=screen,
            env={**os.environ, "TERM": "xterm", "INPUTRC": os.devnull, "LC_ALL": "C.UTF-8", **(env or {})},
        )
        os.close(screen)

    def type(self, keys):
        os.write(self._keyboard, keys.encode())

    def expect(self, text):
        """Wait for it to appear, and return what came before it."""

        def appeared():
            with contextlib.suppress(OSError):  # the program has ended
                while select.select([self._keyboard], [], [], 0)[0] and (data := os.read(self._keyboard, 65536)):
                    self._unread += data
            return text.encode() in self._unread

        try:
            eventually(appeared, seconds=60)
        except AssertionError:
            raise AssertionError(f"{text!r} never came. The screen has {self._unread!r}") from None
        before, _, self._unread = self._unread.partition(text.encode())
        return before.decode(errors="replace")

    def status(self):
        return self.process.wait(timeout=60)

    def close(self):
        os.close(self._keyboard)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(timeout=5)
