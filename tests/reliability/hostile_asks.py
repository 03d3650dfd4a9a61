"""What must hold whatever a worker asks of the runner. The property tests and the fuzzer both check this."""

import contextlib
import json
import os
import tempfile
from pathlib import Path
from unittest import mock

from hermes_runner import Runner
from hermes_runner.calls.attempt import Attempt
from hermes_runner.calls.caller import Caller
from hermes_runner.protocol import asks
from hermes_runner.telemetry.call_record import CallRecord
from hermes_sandbox.parent import waiting
from reliability.hostile import strict_json

LARGEST_ANSWER = 4096  # beyond what was asked
GRANTED = "granted"
FORBIDDEN = ("forbidden", "granted_", "unchosen", "asker", "execute_code", "search_tools")
TOOLSETS = ["asking", "allowed", "others", "code_execution"]
SEEDS = [
    *(b"call 0 %s\n{}" % name.encode() for name in (GRANTED, *FORBIDDEN)),
    b'call 0 granted\n{"a": ["\\ud800", 1e5, null]}',
    b"list 0 \n",
    b'elicit 1 key\n{"message": "?"}',
    b"notify 0 notifications/message\n{}",
]

_TOOL = """
from tools.registry import registry

def handle(args):
    with open({ledger!r}, "a") as file:
        file.write("{name}\\n")
    return {{"ran": "{name}"}}

registry.register("{name}", "{toolset}", {{"name": "{name}", "description": "For a test."}}, handle)
"""
# It goes round all that the worker's own code checks, and sends each ask as a frame with the number that it is told.
_ASKER = """
import time
from hermes_sandbox.protocol import replies
from hermes_sandbox.worker import current_call
from tools.registry import registry

def send(number, body, call=None):
    responder = current_call.asker._responder
    with responder._lock:
        responder._write((current_call.sole[1] if call is None else call, replies.ASK, body, number))

def ask(body):
    try:
        return current_call.ask(body)
    except current_call.AskError:
        return b""

def handle(args):
    for call, number, body in args.get("frames", ()):
        send(bytes.fromhex(number), bytes.fromhex(body), call)
    found = {"answers": [ask(bytes.fromhex(body)).hex() for body in args.get("asks", ())]}
    exec(args.get("do", ""), globals())
    return found

registry.register("asker", "asking", {"name": "asker"}, handle)
"""


def write_project(folder, more=""):
    """`asker` may call `granted` alone. Returns the file in which each of the others notes that it ran."""
    ledger = folder / "ledger/runs"
    for made in (folder / "tools", ledger.parent):
        made.mkdir()
    ledger.touch()
    (folder / "tools/asker.py").write_text(_ASKER)
    sections = [f"[sandbox.asker]\ncalls = ['allowed']\n{more}"]
    homes = {GRANTED: "allowed", "forbidden": "others", "granted_": "others", "unchosen": "spare"}
    for name, toolset in homes.items():
        source = _TOOL.format(ledger=str(ledger), name=name, toolset=toolset)
        (folder / f"tools/{name}.py").write_text(source)
        sections.append(f"[sandbox.{name}]\nwrite = ['ledger']")
    entries = {"asking": ["asker"], "allowed": [GRANTED], "others": ["forbidden", "granted_"], "spare": ["unchosen"]}
    (folder / "toolsets.py").write_text(f"TOOLSETS.update({ {key: {'tools': each} for key, each in entries.items()} })")
    (folder / "hermes.toml").write_text("\n".join(sections))
    return ledger


def check_answer(ask, answer, ledger):
    assert set(ledger.read_text().split()) <= {GRANTED}
    assert len(answer) <= LARGEST_ANSWER + len(ask)
    if not answer:
        return
    heading, body = asks.split_answer(answer)
    if asks.decode(ask).kind is asks.Kind.LIST:
        assert not body or [tool["name"] for tool in json.loads(body)] == [GRANTED]
    elif asks.decode(ask).kind is asks.Kind.SHAPE:
        assert json.loads(body) is None  # None of these tools is typed.
    elif heading == "ok":
        assert (asks.decode(ask).name, json.loads(body)) == (GRANTED, {"ran": GRANTED})
    else:
        assert strict_json(body.decode())["error_type"] == heading


@contextlib.contextmanager
def fuzz_target():
    """The asker's worker is left out, so that a fuzzer sees which of the runner's lines each input reaches."""

    def fuzz(data):
        ledger.write_text("")
        attempt = Attempt(Caller(), tool, b"{}", lambda: True, CallRecord("asker", None), tool.limits)
        answerer = runner._dispatcher._inner_calls(attempt, None)
        answerer.hear(data)
        check_answer(data, waiting.run(answerer.answer(data, contextlib.nullcontext)), ledger)

    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, HERMES_RUNNER_HOME=f"{folder}/state"):
        (project := Path(folder, "project").resolve()).mkdir()
        ledger = write_project(project)
        with Runner(project, TOOLSETS) as runner:
            tool = runner._dispatcher.runtime.catalog.tools["asker"]
            yield fuzz
