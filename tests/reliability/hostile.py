"""What must hold whatever a worker sends. The property tests and the fuzzers both check these."""

import contextlib
import dataclasses
import json
from pathlib import Path

from hermes_runner.catalog import manifest
from hermes_runner.config.settings import SandboxConfig, Settings
from hermes_runner.hints.error_messages import ErrorMessages
from hermes_runner.hints.grant_hints import GrantHints
from hermes_runner.results.outcome import ErrorType, from_handler
from hermes_sandbox.faults import FaultError
from hermes_sandbox.policy import Limits, Policy
from hermes_sandbox.protocol import frames, replies, requests

CALL_ID, MAX_BODY = 7, 4096
LARGEST_FRAME = MAX_BODY + replies.MAX_NOTES + 64

_SETTINGS = Settings(Path("/nowhere/project"), Path("/nowhere/project/hermes.toml"))
_HINTS = GrantHints("subject", SandboxConfig(), _SETTINGS, lambda *_: None)
_MESSAGES = ErrorMessages(
    "subject", "tools/subject.py", "/nowhere/project/tools/subject.py", Policy(), _SETTINGS, _HINTS
)


def decode_in_pieces(pieces, call_ids=(CALL_ID,)):
    """The replies that have come whole, or the one ProtocolError. It never asks for more than a frame can hold."""
    decoder, decoded = replies.Decoder(), []
    for call_id in call_ids:
        decoder.expect(call_id, MAX_BODY)
    try:
        for piece in pieces:
            while piece and decoder.space is not None:
                assert len(decoder.space) <= LARGEST_FRAME
                count = min(len(piece), len(decoder.space))
                decoder.space[:count], piece = piece[:count], piece[count:]
                decoded += decoder.fill(count)
            decoded += decoder.feed(piece) if piece else []
    except frames.ProtocolError as error:
        return error
    unanswered = set(call_ids)
    for reply in decoded:
        assert reply.call_id in unanswered or (isinstance(reply, replies.Ask) and reply.call_id == replies.NO_CALL)
        if isinstance(reply, replies.Progress):
            assert len(reply.message) <= replies.MAX_PROGRESS_TEXT
            json.dumps(reply, allow_nan=False)
        elif not isinstance(reply, replies.Manifest | replies.Ask):
            unanswered.remove(reply.call_id)
    assert all(len(getattr(reply, "body", b"")) <= MAX_BODY for reply in decoded)
    return decoded


def check_progress(data):
    decode_in_pieces([frames.frame((CALL_ID, replies.PROGRESS, b"", data))])


def check_requests(data):
    """These come from the runner, so any bytes only choose which are sent, and where they are split."""
    sent = [
        requests.Request(number, data[:byte], byte) if byte % 2 else requests.Cancel(number << byte // 8)
        for number, byte in enumerate(data[:32])
    ]
    sent += [requests.Answer(byte, data[byte:]) for byte in data[:2]]
    stream, inbox, received = b"".join(map(frames.frame, sent)), bytearray(), []
    step = data[-1] + 1 if data else 1
    for start in range(0, len(stream), step):
        inbox += stream[start : start + step]
        received += map(requests.decode, frames.take_trusted(inbox))
    assert (received, inbox) == (sent, b"")
    assert list(map(type, received)) == list(map(type, sent))


def strict_json(text):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(text.encode(), parse_constant=refuse, parse_int=str)


def check_body(body):
    with contextlib.suppress(FaultError):
        text = from_handler(body, MAX_BODY).text
        strict_json(text)
        assert len(text.encode()) <= MAX_BODY


def check_notes(data):
    try:
        notes, fault = replies.decode_notes(data)
    except frames.ProtocolError:
        return
    for loading in (False, True) if fault else ():
        fault = dataclasses.replace(fault, denials=notes.denials, loading=loading)
        text = _MESSAGES.failure(fault, "subject", Limits()).outcome("subject").text
        assert strict_json(text)["error_type"] in list(ErrorType)
        assert len(text.encode()) < 4096


def check_report(data):
    with contextlib.suppress(FaultError):
        for registration in manifest.read(data).tools:
            if registration.problem("tools/subject.py") is None:
                assert manifest.TOOL_NAME.fullmatch(registration.schema["name"])
                json.dumps(registration.schema, allow_nan=False)
