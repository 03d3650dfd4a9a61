"""Relays a server's WebSocket frames (RFC 6455). Only their lengths are read, so that no frame's end is held back."""

from hermes_sandbox.gateway.swapping import Scrubber

_LENGTH_BYTES = {126: 2, 127: 8}


class FrameScrubber:
    def __init__(self, scrubber: Scrubber) -> None:
        self._scrubber = scrubber
        self._header = b""  # of the next frame, while it is incomplete
        self._left = 0  # of this frame's payload

    def feed(self, data: bytes) -> bytes:
        """Raises ValueError for a masked frame, which a server may not send and which can't be searched."""
        data, self._header = self._header + data, b""
        pieces, position = [], 0
        while position < len(data):
            if self._left:
                payload = data[position : position + self._left]
                position += len(payload)
                self._left -= len(payload)
                pieces.append(self._scrubber.feed(payload))
                if not self._left:
                    pieces.append(self._scrubber.flush())
                continue
            length = int.from_bytes(data[position + 1 : position + 2])
            if length > 127:
                raise ValueError("a masked frame")
            size = 2 + _LENGTH_BYTES.get(length, 0)
            header = data[position : position + size]
            position += size
            if len(header) < size:
                self._header = header
            else:
                self._left = int.from_bytes(header[2:]) if size > 2 else length
                pieces.append(header)
        return b"".join(pieces)
