"""Keeps the start of some output, and its end, which is where a program says what failed."""

KEPT = 32 * 1024  # bytes from each end. JSON can spell a byte in six, and a result may have 1MB


class Excerpt:
    def __init__(self) -> None:
        self._head = self._tail = b""
        self._size = 0

    def feed(self, data: bytes) -> None:
        room = KEPT - len(self._head)
        self._head += data[:room]
        self._tail = (self._tail + data[room:][-KEPT:])[-KEPT:]
        self._size += len(data)

    def skip(self, size: int) -> None:
        """Counts bytes that would only have been dropped."""
        self._size += size

    def add_line(self, line: bytes) -> None:
        if self._size and not (self._tail or self._head).endswith(b"\n"):
            self.feed(b"\n")
        self.feed(line)
        self.feed(b"\n")

    @property
    def left_out(self) -> int:
        return self._size - len(self._head) - len(self._tail)

    def text(self) -> str:
        gap = f"\n[{self.left_out} bytes left out]\n".encode() if self.left_out else b""
        return (self._head + gap + self._tail).decode(errors="replace")
