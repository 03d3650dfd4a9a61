"""A program that splits a `tools/call` request into its arguments and the rest.

It reads the request from standard input. It writes two lines of JSON, the request with empty arguments and then the
arguments, or nothing if the request is to stay as it is. It imports nothing of the package, so that it starts quickly.
"""

import contextlib
import gc
import json
import sys

import pydantic_core

_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, check_circular=False, separators=(",", ":")).encode


def split(body: bytes) -> bytes:
    request = pydantic_core.from_json(body)  # the SDK's parser, so that the same requests are valid
    match request:
        case {"method": "tools/call", "params": {"name": str(), "arguments": dict(arguments)}}:
            request["params"]["arguments"] = {}
            return f"{_encode(request)}\n{_encode(arguments)}".encode()
    return b""


if __name__ == "__main__":
    gc.disable()  # JSON has no cycles, and looking for them takes longer than parsing
    with contextlib.suppress(ValueError):  # the server words the error
        sys.stdout.buffer.write(split(sys.stdin.buffer.read()))
