"""Just enough of DNS (RFC 1035) to give a worker's resolver addresses. No query is passed on as it came."""

import re
import socket
import struct
from collections.abc import Callable

from hermes_sandbox.network.hosts import Address

_HEADER = struct.Struct("!HHHHHH")
_ANSWER = struct.Struct("!HHHIH")
_RECURSIVE_RESPONSE = 0x8180
_NO_SUCH_NAME = 3
_NAME_IN_QUESTION = 0xC000 | _HEADER.size
_ADDRESS_VERSION_BY_TYPE = {1: 4, 28: 6}
_INTERNET = 1
_MAX_ANSWERS = 32
_MAX_NAME = 255
_MAX_DATAGRAM = 512
_TIMEOUT = 30


def serve(connection: socket.socket, look_up: Callable[[str], list[Address]]) -> None:
    """Answer until the resolver hangs up or sends nonsense."""
    connection.settimeout(_TIMEOUT)
    latest: tuple[str, list[Address]] = ("", [])  # a resolver asks for both kinds of address in turn
    with connection.makefile("rb") as stream:
        while question := _question(query := stream.read(int.from_bytes(stream.read(2)))):
            name, kind, end = question
            if name != latest[0]:
                latest = (name, look_up(name))
            response = _response(query[:end], kind, latest[1])
            connection.sendall(len(response).to_bytes(2) + response)


def serve_datagrams(connection: socket.socket, look_up: Callable[[str], list[Address]]) -> None:
    """The same, where each query is a message of its own. Nonsense gets no answer."""
    while query := connection.recv(_MAX_DATAGRAM):
        if question := _question(query):
            name, kind, end = question
            connection.send(_response(query[:end], kind, look_up(name), room=_MAX_DATAGRAM))


def _question(query: bytes) -> tuple[str, int, int] | None:
    """The name, the type of record, and where the question ends."""
    labels, position = [], _HEADER.size
    while position < len(query) and (length := query[position]):
        labels.append(query[position + 1 : position + 1 + length])
        position += 1 + length
    end = position + 5
    if end > len(query) or position - _HEADER.size >= _MAX_NAME:
        return None
    if not labels or not all(re.fullmatch(rb"[\w-]{1,63}", label) for label in labels):
        return None
    return b".".join(labels).decode().lower(), int.from_bytes(query[position + 1 : position + 3]), end


def _response(question: bytes, kind: int, addresses: list[Address], room: int = 0xFFFF) -> bytes:
    matching = [a.packed for a in addresses if a.version == _ADDRESS_VERSION_BY_TYPE.get(kind)][:_MAX_ANSWERS]
    if matching:
        del matching[(room - len(question)) // (_ANSWER.size + len(matching[0])) :]
    flags = _RECURSIVE_RESPONSE | (0 if addresses else _NO_SUCH_NAME)
    header = _HEADER.pack(int.from_bytes(question[:2]), flags, 1, len(matching), 0, 0)
    answers = (_ANSWER.pack(_NAME_IN_QUESTION, kind, _INTERNET, 0, len(packed)) + packed for packed in matching)
    return header + question[_HEADER.size :] + b"".join(answers)
