"""The gateway's own parsing, on generated input."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.properties import PLACEHOLDER, VALUE, check_frames, check_reply, check_request
from hermes_sandbox.gateway.swapping import Scrubber
from hermes_sandbox.gateway.websockets import FrameScrubber

quick = settings(max_examples=100, deadline=None)
PATH_PARTS = [b"/", b"api", b"comments", b".", b"..", b"%2e", b"%2F", b"%25", b"%5c", b"\\", b";", b"?", b"#", b"a"]
HEADERS = [b"Content-Length: 1", b"Transfer-Encoding: chunked", b"Host: other.test", b"Upgrade: h2c", b" folded"]
texts = st.lists(st.sampled_from([VALUE, VALUE[:3], VALUE[:9], VALUE[9:], b"\n"]) | st.binary(max_size=4)).map(b"".join)


@st.composite
def cut(draw, wholes):
    whole = draw(wholes)
    places = sorted(draw(st.lists(st.integers(0, len(whole)))))
    return [whole[start:end] for start, end in itertools.pairwise([0, *places, len(whole)])]


def request(method, path, headers=()):
    return b"\r\n".join([b"%s %s HTTP/1.1" % (method, path), b"Host: api.test", *headers, b"", b""])


def frame(payload):
    length = len(payload)
    return (b"\x81%c" % length if length < 126 else b"\x81\x7e" + length.to_bytes(2)) + payload


@pytest.mark.slow
@quick
@given(
    st.sampled_from([b"GET", b"POST", b"DELETE", b"get"]),
    st.lists(st.sampled_from([*PATH_PARTS, PLACEHOLDER])).map(b"".join),
    st.lists(st.sampled_from([*HEADERS, b"X-Key: " + PLACEHOLDER]), max_size=2),
)
def test_request_that_leaves_is_within_the_rules(method, rest, headers):
    assert check_request(request(b"GET", b"/api/a"))
    check_request(request(method, b"/api/" + rest, headers))


@quick
@given(cut(texts))
def test_echo_is_caught_wherever_the_reply_is_cut(pieces):
    check_reply(pieces)


@pytest.mark.slow
@quick
@given(st.lists(texts.filter(lambda text: len(text) < 2**16), max_size=4), st.data())
def test_frames_keep_their_lengths_and_lose_the_secret(payloads, data):
    pieces = data.draw(cut(st.just(b"".join(map(frame, payloads)))))

    relayed = b"".join(map(FrameScrubber(Scrubber({VALUE: PLACEHOLDER})).feed, pieces))

    assert relayed == b"".join(frame(payload.replace(VALUE, PLACEHOLDER)) for payload in payloads)
    check_frames(pieces)


def test_what_is_held_back_does_not_confirm_a_guess():
    right, wrong = VALUE[:10], VALUE[:9] + b"?"

    assert [Scrubber({VALUE: PLACEHOLDER}).feed(b"a " + guess) for guess in (right, wrong)] == [b"a ", b"a "]
    assert Scrubber({VALUE: PLACEHOLDER}).feed(right + b"\n\n") == right + b"\n\n"
