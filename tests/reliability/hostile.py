"""What must hold whatever a worker sends. The property tests and the fuzzers both check these."""

import contextlib
import json
from pathlib import Path

from hermes_runner import results
from hermes_runner.catalog import manifest
from hermes_runner.catalog.error_messages import ErrorMessages
from hermes_runner.catalog.grant_hints import GrantHints
from hermes_runner.config.settings import Grants, Settings
from hermes_sandbox.faults import Fault
from hermes_sandbox.policy import Limits, Policy
from hermes_sandbox.protocol import frames

CALL_ID, MAX_BODY = 7, 4096
LARGEST_FRAME = MAX_BODY + frames.MAX_NOTES + 64

_SETTINGS = Settings(Path("/nowhere/project"), Path("/nowhere/project/hermes.toml"))
_ADVISOR = GrantHints("subject", Grants(), _SETTINGS, lambda *_: None)
_JUDGE = ErrorMessages(
    "subject", "tools/subject.py", "/nowhere/project/tools/subject.py", Policy(), _SETTINGS, _ADVISOR
)


def decode_in_pieces(pieces):
    """A reply, None while more is due, or the one ProtocolError. It never asks for more than a frame can hold."""
    received = b""
    try:
        for piece in pieces:
            received += piece
            if reply := frames.decode_reply(received, CALL_ID, MAX_BODY):
                assert list(map(type, reply)) == [int, bool, bytes, bytes]
                assert reply[0] == CALL_ID
                assert len(reply[2]) <= MAX_BODY
                return reply
            assert (frames.reply_size(received, CALL_ID, MAX_BODY) or 0) <= LARGEST_FRAME
    except frames.ProtocolError as error:
        return error
    return None


def strict_json(text):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(text.encode(), parse_constant=refuse, parse_int=str)


def check_body(body):
    with contextlib.suppress(Fault):
        text = results.from_handler(body, MAX_BODY).text
        strict_json(text)
        assert len(text.encode()) <= MAX_BODY


def check_notes(data):
    try:
        notes = frames.decode_notes(data)
    except frames.ProtocolError:
        return
    for loading in (False, True) if notes.fault else ():
        notes.fault.denials, notes.fault.loading = notes.denials, loading
        text = _JUDGE.failure(notes.fault, "subject", Limits()).outcome("subject").text
        assert strict_json(text)["error_type"] in list(results.ErrorType)
        assert len(text.encode()) < 4096


def check_report(data):
    with contextlib.suppress(Fault):
        for registration in manifest.read_tools(data)[0]:
            if registration.problem("tools/subject.py") is None:
                assert manifest.TOOL_NAME.fullmatch(registration.schema["name"])
                json.dumps(registration.schema, allow_nan=False)
