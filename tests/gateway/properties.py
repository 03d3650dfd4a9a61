"""What must hold for any bytes, in what the gateway parses itself. Hypothesis and the fuzzer share it."""

import contextlib
import posixpath
from urllib.parse import unquote

import h11

from hermes_sandbox.gateway.judging import MalformedError, RefusedError, Rules
from hermes_sandbox.gateway.swapping import Scrubber
from hermes_sandbox.gateway.websockets import FrameScrubber
from hermes_sandbox.network.routing import Destination
from hermes_sandbox.policy import Egress, Secret

VALUE, PLACEHOLDER = b"Real+0f/the=Token", b"PlaceholderOfSame"
_SECRET = Secret("TOKEN", ("api.test:443",), PLACEHOLDER.decode(), VALUE.decode())
_RULES = Rules(Egress((_SECRET,), ("GET https://api.test/api/*", "POST https://api.test/api/*/comments"), "", ()))
_DESTINATION = Destination("192.0.2.1", 443, {"api.test": ["192.0.2.1"]}, False, True)


def check_request(data):
    """Returns whether it would leave. If so, the host reads one request, within the rules however it is decoded."""
    client = h11.Connection(h11.SERVER)
    client.receive_data(data)
    try:
        request = client.next_event()
        if not isinstance(request, h11.Request):
            return False
        approved = _RULES.judge(request, _DESTINATION, "api.test")
    except (h11.RemoteProtocolError, MalformedError, RefusedError) as refusal:
        assert VALUE in data or VALUE.decode() not in str(refusal)
        return False
    host = h11.Connection(h11.SERVER)
    host.receive_data(h11.Connection(h11.CLIENT).send(approved.request))
    arrived = host.next_event()
    assert host.trailing_data[0] == b"" and dict(arrived.headers)[b"host"] == b"api.test"
    assert arrived.method in (b"GET", b"HEAD", b"POST")
    path = arrived.target.partition(b"?")[0].decode()
    assert VALUE in data or VALUE.decode() not in path
    for _ in range(4):
        assert f"{posixpath.normpath(path.replace(chr(92), '/'))}/".startswith("/api/")
        path = unquote(path)
    return True


def check_reply(pieces):
    scrubber, whole = Scrubber({VALUE: PLACEHOLDER}), b"".join(pieces)

    assert b"".join([*map(scrubber.feed, pieces), scrubber.flush()]) == whole.replace(VALUE, PLACEHOLDER)


def check_frames(pieces):
    """However they are cut, the same bytes come out, and no more than went in."""
    with contextlib.suppress(ValueError):  # a masked frame
        at_once = FrameScrubber(Scrubber({VALUE: PLACEHOLDER})).feed(b"".join(pieces))
        assert b"".join(map(FrameScrubber(Scrubber({VALUE: PLACEHOLDER})).feed, pieces)) == at_once
        assert len(at_once) <= sum(map(len, pieces))


SEEDS = [
    b"\x00GET /api/a%2Fb?k=" + PLACEHOLDER + b" HTTP/1.1\r\nHost: api.test\r\nA: Basic YTpi\r\n\r\n",
    b"\x00POST /api/1/comments HTTP/1.1\r\nHost: api.test:443\r\nTransfer-Encoding: chunked\r\n\r\n",
    b"\x04data: " + VALUE + b"\n\n",
    b"\x05\x81\x11" + VALUE + b"\x81\x7e\x00\x01a",
]


def fuzz(data):
    """The first byte chooses the check, and the size of the pieces."""
    step, kind = divmod(data[0] if data else 0, 3)
    pieces = [data[start : start + step + 1] for start in range(1, len(data), step + 1)]
    if kind == 0:
        check_request(data[1:] or b" ")
    else:
        (check_reply if kind == 1 else check_frames)(pieces)
