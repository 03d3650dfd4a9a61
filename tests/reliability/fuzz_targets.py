"""What the fuzzer calls with each input, and the inputs that it starts from."""

import json

from hermes_runner.in_worker.arguments.validator import Validators
from hermes_runner.in_worker.loaded_tool import LoadedTool
from hermes_runner.registry import ToolEntry
from hermes_sandbox.faults import Action, Cause, Denial, Fault
from hermes_sandbox.protocol import frames, replies
from reliability import hostile

CALL_IDS = (hostile.CALL_ID, 8, 300, 70_000)  # under way at once. msgpack gives them different lengths.
TARGETS = {
    Action.READ: "/a/b",
    Action.WRITE: "/nowhere/project/c",
    Action.SECRET: "/nowhere/project/.env",
    Action.PROTECTED: "/nowhere/project/.git/config",
    Action.NETWORK: "[::1]:80",
    Action.LISTEN: "127.0.0.1:8000",
    Action.REQUEST: "GET https://a.test/b",
    Action.PLACEHOLDER: "A a.test",
    Action.SUBPROCESS: "sh",
    Action.SHARED_MEMORY: "",
    Action.SOCKET: "/run/a",
    Action.VARIABLE: "A",
}
CHECKS = (hostile.check_body, hostile.check_notes, hostile.check_report, hostile.check_progress, hostile.check_requests)


def fuzz_frames(data):
    step = data[0] + 1 if data else 1
    hostile.decode_in_pieces((data[start : start + step] for start in range(1, len(data), step)), CALL_IDS)


def fuzz_replies(data):
    CHECKS[data[0] % len(CHECKS) if data else 0](data[1:])


def seeds():
    """Well-formed inputs to start from, since chance alone seldom gets past the first check."""
    progress = frames.frame((hostile.CALL_ID, replies.PROGRESS, b"", replies.encode_progress("half", 1, 2.5)))
    yield b"\x03" + progress + frames.frame((hostile.CALL_ID, replies.RESULT, b'{"a": 1}', b""))
    failure = replies.encode_notes(replies.Notes(), Fault(Cause.RAISED, "CancelledError"))
    yield b"\x07" + b"".join(frames.frame((call_id, replies.FAILURE, b"", failure)) for call_id in CALL_IDS[::-1])
    yield b"\x03" + replies.encode_progress("half\x1b", 1e300, None)
    yield b'\x03"\\ud83d\\ude00"\n"1"\n"2"'
    yield b"\x04\x01\x02\xff\x80"
    yield b'\x00{"error": ["\\ud800", 1e5, null]}'
    entry = ToolEntry("a", "b", {"name": "a", "parameters": {"type": "object"}}, dict)
    tool = LoadedTool(entry, Validators(coerce=True).make(entry), 1, False)
    yield b"\x02" + json.dumps({"tools": [tool.describe()]}).encode()
    for cause in Cause:
        for action in Action:
            target = TARGETS.get(action, "x")
            fault = Fault(
                cause,
                "123",
                rejection="invalid_arguments",
                culprit=Denial(action, target),
                trace='File "/a.py", line 3',
            )
            yield b"\x01" + replies.encode_notes(replies.Notes([Denial(action, target)], ["remark"]), fault)


BY_NAME = {"frames": fuzz_frames, "replies": fuzz_replies}
