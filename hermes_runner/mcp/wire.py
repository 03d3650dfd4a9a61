"""The protocol's constants and errors, and how its messages are written."""

import msgspec
from msgspec import Raw

from hermes_runner.results.outcome import dumps
from hermes_runner.results.raw_json import Members, get

HANDSHAKE_REVISIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
STATELESS = "2026-07-28"

# These are keys of `_meta`.
REVISION = "io.modelcontextprotocol/protocolVersion"
CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
CLIENT_INFO = "io.modelcontextprotocol/clientInfo"
SERVER_INFO = "io.modelcontextprotocol/serverInfo"
LOG_LEVEL = "io.modelcontextprotocol/logLevel"
SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"

LEVELS = ("debug", "info", "notice", "warning", "error", "critical", "alert", "emergency")

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
RESOURCE_NOT_FOUND = -32002  # The stateless revision has INVALID_PARAMS in its place.
UNSUPPORTED_REVISION = -32022
URL_REQUIRED = -32042

Id = int | str
NULL = Raw(b"null")

encode = msgspec.json.Encoder().encode


class RpcError(Exception):
    """Answers a request. `body` is the JSON of the error object."""

    def __init__(self, code: int, message: str, data: object = None, body: bytes | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.body = body or bytes(exact({"code": code, "message": message} | ({} if data is None else {"data": data})))


def unsupported_revision(message: str, requested: str | None) -> RpcError:
    data = {"supported": [STATELESS]} | ({} if requested is None else {"requested": requested})
    return RpcError(UNSUPPORTED_REVISION, message, data)


def no_such_method(method: str) -> RpcError:
    return RpcError(METHOD_NOT_FOUND, "Method not found", method)


def exact(value: object) -> Raw:
    """Plain data as JSON. Unlike `encode`, it takes half of a surrogate pair."""
    return Raw(dumps(value).encode())


def joined(first: Raw, second: Raw) -> Raw:
    """Makes one JSON string of two."""
    return Raw(bytes(first)[:-1] + bytes(second)[1:])


def is_logged(message: Members, least: str | None) -> bool:
    """Whether a client that asked for that level gets the log message with these params."""
    return least is None or get(message, "level", str) in LEVELS[LEVELS.index(least) :]


def response(request_id: Id | None, answer: bytes | RpcError) -> bytes:
    kind, body = (b"error", answer.body) if isinstance(answer, RpcError) else (b"result", answer)
    return b'{"jsonrpc":"2.0","id":%s,"%s":%s}' % (encode(request_id), kind, body)


def one_line(text: bytes) -> bytes:
    """Valid JSON has line breaks only between its tokens. Both transports would end a message at one."""
    return text.replace(b"\n", b" ").replace(b"\r", b" ")
