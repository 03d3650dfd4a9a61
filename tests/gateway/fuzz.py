"""`make fuzz`: `fuzz.py [libFuzzer's options]`."""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["hermes_sandbox", "properties"]):
    import properties

SEEDS = [
    b"\x00GET /api/a%2Fb?k=" + properties.PLACEHOLDER + b" HTTP/1.1\r\nHost: api.test\r\nA: Basic YTpi\r\n\r\n",
    b"\x00POST /api/1/comments HTTP/1.1\r\nHost: api.test:443\r\nTransfer-Encoding: chunked\r\n\r\n",
    b"\x04data: " + properties.VALUE + b"\n\n",
    b"\x05\x81\x11" + properties.VALUE + b"\x81\x7e\x00\x01a",
]


def fuzz(data):
    """The first byte chooses the check, and the size of the pieces."""
    step, kind = divmod(data[0] if data else 0, 3)
    pieces = [data[start : start + step + 1] for start in range(1, len(data), step + 1)]
    if kind == 0:
        properties.check_request(data[1:] or b" ")
    else:
        (properties.check_reply if kind == 1 else properties.check_frames)(pieces)


with tempfile.TemporaryDirectory() as corpus:
    for number, seed in enumerate(SEEDS):
        Path(corpus, str(number)).write_bytes(seed)
    atheris.Setup([sys.argv[0], corpus, *sys.argv[1:]], fuzz)
    atheris.Fuzz()
