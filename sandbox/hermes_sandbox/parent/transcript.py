"""What a worker prints, kept in bounded memory with its granted secrets masked."""

from hermes_sandbox.masking import masker_for
from hermes_sandbox.policy import KB

_KEPT = 8 * KB


class Transcript:
    """A worker's output.

    If there is too much, only the start and the end, where a crash prints its stack, are kept and searched.
    """

    def __init__(self, secrets: tuple[str, ...]) -> None:
        self._secrets = secrets
        self._head = b""
        self._tail = b""
        self._dropped = 0
        self._has_news = False
        self._has_ended = False

    def __bool__(self) -> bool:
        return self._has_news and bool(self._head)

    def feed(self, data: bytes) -> None:
        """Empty data is the end of the output."""
        self._has_news, self._has_ended = True, not data
        self._keep(data)

    def take(self) -> str:
        """An end that may be the start of a secret stays until the next read shows what it is."""
        if not self:
            return ""
        masker = masker_for(self._secrets)
        start, rest = b"", self._head + self._tail
        if self._dropped:
            start, cut_short = masker.split(self._head, has_ended=False)
            start, rest = start + b"\n[%d bytes left out]\n" % (self._dropped + len(cut_short)), self._tail
        shown, held = masker.split(rest, self._has_ended)
        self._head, self._tail, self._dropped, self._has_news = b"", b"", 0, False
        self._keep(held)
        return (start + shown).decode(errors="replace")

    def _keep(self, data: bytes) -> None:
        room = _KEPT - len(self._head)
        self._head += data[:room]
        tail = self._tail + data[room:]
        self._dropped += max(len(tail) - _KEPT, 0)
        self._tail = tail[-_KEPT:]
