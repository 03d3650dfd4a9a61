"""A pseudo-terminal that stands in for the user's, which a confined command never gets."""

import contextlib
import errno
import fcntl
import os
import termios
import tty
from collections.abc import Iterator

_KEYBOARD, _SCREEN = 0, 1


def is_wanted() -> bool:
    """In a pipeline or in the background, another program has the keyboard."""
    if not (os.isatty(_KEYBOARD) and os.isatty(_SCREEN)):
        return False
    try:
        return os.tcgetpgrp(_KEYBOARD) == os.getpgrp()
    except OSError as error:  # One that doesn't control this process has no background.
        return error.errno == errno.ENOTTY


class LentTerminal:
    def __init__(self) -> None:
        self.near, self.far = os.openpty()
        self._modes = termios.tcgetattr(_KEYBOARD)
        termios.tcsetattr(self.far, termios.TCSANOW, self._modes)
        self.resize()

    def resize(self) -> None:
        """The kernel then signals the command."""
        with contextlib.suppress(OSError):  # One of the two has hung up.
            fcntl.ioctl(self.far, termios.TIOCSWINSZ, fcntl.ioctl(_SCREEN, termios.TIOCGWINSZ, bytes(8)))

    def take_keyboard(self) -> None:
        """Every key then goes to the lent terminal, which echoes it, or makes a signal of it."""
        if is_wanted():
            with contextlib.suppress(termios.error):
                tty.setraw(_KEYBOARD, termios.TCSADRAIN)
            self.resize()

    def return_keyboard(self) -> None:
        if is_wanted():
            with contextlib.suppress(termios.error):
                termios.tcsetattr(_KEYBOARD, termios.TCSADRAIN, self._modes)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        self.return_keyboard()
        try:
            yield
        finally:
            self.take_keyboard()
