"""What a worker prints, kept in bounded memory with its granted secrets masked."""

from collections.abc import Iterable

from hermes_sandbox.masking import MASK, maskable
from hermes_sandbox.policy import KB

_KEPT = 8 * KB


class Transcript:
    """Of a flood it keeps the start and the end, which is where a crash prints its stack."""

    def __init__(self, secrets: Iterable[str]) -> None:
        self._secrets = [secret.encode(errors="surrogateescape") for secret in maskable(secrets)]
        self._held = b""  # may be the start of a secret that the next read completes
        self._head = b""
        self._tail = b""
        self._dropped = 0

    def __bool__(self) -> bool:
        return bool(self._head)

    def feed(self, data: bytes) -> None:
        """Empty data is the end of the output."""
        ended, data = not data, self._held + data
        for secret in self._secrets:
            data = data.replace(secret, MASK.encode())
        cut = len(data) - (0 if ended else max((_overlap(data, secret) for secret in self._secrets), default=0))
        data, self._held = data[:cut], data[cut:]
        room = _KEPT - len(self._head)
        self._head += data[:room]
        tail = self._tail + data[room:]
        self._dropped += max(len(tail) - _KEPT, 0)
        self._tail = tail[-_KEPT:]

    def take(self) -> str:
        gap = f"\n[{self._dropped} bytes left out]\n".encode() if self._dropped else b""
        text = (self._head + gap + self._tail).decode(errors="replace")
        self._head, self._tail, self._dropped = b"", b"", 0
        return text


def _overlap(data: bytes, secret: bytes) -> int:
    """The length of the longest end of `data` that starts `secret`."""
    return next((size for size in range(len(secret) - 1, 0, -1) if data.endswith(secret[:size])), 0)
