"""Catches all that a cell prints, through Python or not.

The descriptors lead to a file, since C code that holds the GIL would fill a pipe while no thread could empty it.
"""

import _thread
import contextlib
import ctypes
import faulthandler
import io
import os
import re
import sys
import time
from collections.abc import Iterator

from tools._builtin.excerpt import KEPT, Excerpt

_LARGEST_FILE = 1 << 20
_GLANCE = 0.01
_LINE_BUFFERED = 1
_REDRAWN = re.compile(r"^\r.*\r(?=[^\r\n])", re.MULTILINE)  # A progress bar goes back to the start of its line.

_libc = ctypes.CDLL(None)


class _Spool:
    """A nameless file that is read from where reading last stopped."""

    def __init__(self) -> None:
        path = os.path.join(os.environ.get("TMPDIR") or "/tmp", f"output-{os.urandom(8).hex()}")
        self.fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL | os.O_APPEND, 0o600)
        os.unlink(path)
        self._read_to = 0

    @property
    def size(self) -> int:
        return os.lseek(self.fd, 0, os.SEEK_END)  # Unlike fstat, it waits for a write that is under way.

    def read_into(self, excerpt: Excerpt) -> None:
        start, end = self._read_to, self.size
        if end - start > 2 * KEPT:
            excerpt.feed(os.pread(self.fd, KEPT, start))
            excerpt.skip(end - start - 2 * KEPT)
            start = end - KEPT
        if end > start:
            excerpt.feed(os.pread(self.fd, end - start, start))
        self._read_to = end

    def empty(self) -> None:
        os.ftruncate(self.fd, 0)
        self._read_to = 0


class Capture:
    """In a flood two files take turns, so that the one that is emptied is never the one that is being written."""

    def __init__(self) -> None:
        self._spool, self._spare = _Spool(), _Spool()
        self._excerpt = Excerpt()
        self._usual = os.dup(1), os.dup(2)
        if faulthandler.is_enabled():  # The files go with a worker that crashes, so its last stack goes to the log.
            faulthandler.enable(self._usual[1])
        self._stream = _new_stream()
        self._is_running = self._has_flooded = False
        self._lock = _thread.allocate_lock()
        self._began = _thread.allocate_lock()  # Releasing it wakes the thread that watches for a flood.
        with contextlib.suppress(ValueError):  # C's lines then keep their places among Python's.
            _libc.setvbuf(ctypes.c_void_p.in_dll(_libc, "stdout"), None, _LINE_BUFFERED, ctypes.c_size_t(0))
        _thread.start_new_thread(self._watch, ())

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        streams = sys.stdout, sys.stderr
        sys.stdout = sys.stderr = self._stream
        self._redirect(self._spool.fd, self._spool.fd)
        self._is_running = True
        if self._began.locked():
            self._began.release()
        try:
            yield
        finally:
            sys.stdout, sys.stderr = streams
            self._flush()
            with self._lock:
                self._is_running = False
                self._redirect(*self._usual)

    def write_line(self, text: str) -> None:
        """It starts a line of its own, wherever the cell has pointed `sys.stdout`."""
        self._flush()
        with self._lock:
            self._read()
            self._excerpt.add_line(text.encode(errors="backslashreplace"))

    def take(self) -> str:
        with self._lock:
            self._read()
            excerpt, self._excerpt = self._excerpt, Excerpt()
        return _REDRAWN.sub("", excerpt.text())

    def _read(self) -> None:
        if self._has_flooded:
            self._spare.read_into(self._excerpt)
        self._spool.read_into(self._excerpt)

    def _flush(self) -> None:
        _libc.fflush(None)
        try:
            for stream in filter(None, [self._stream, sys.__stdout__]):
                stream.flush()
        except (ValueError, OSError):  # The cell has closed it, or wrapped its buffer in a stream of its own.
            self._stream = _new_stream()

    def _redirect(self, output: int, errors: int) -> None:
        os.dup2(output, 1)
        os.dup2(errors, 2)

    def _watch(self) -> None:
        while self._began.acquire():
            time.sleep(_GLANCE)
            while self._trim():
                time.sleep(_GLANCE)

    def _trim(self) -> bool:
        """Returns whether a cell is running."""
        with self._lock:
            if self._spool.size > _LARGEST_FILE or self._spare.size > _LARGEST_FILE:
                self._spare.read_into(self._excerpt)
                self._spare.empty()
                self._has_flooded = True
                self._spool, self._spare = self._spare, self._spool
                if self._is_running:
                    self._redirect(self._spool.fd, self._spool.fd)
            return self._is_running


def _new_stream() -> io.TextIOWrapper:
    return open(1, "w", buffering=1, encoding="utf-8", errors="backslashreplace", closefd=False)
