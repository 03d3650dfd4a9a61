"""Who did what: the log's records, as the host gets them and as spans."""

import json
import subprocess
import sys
import threading

import pytest

from hermes_runner.cli import log_view
from hermes_runner.telemetry import events
from support import call, eventually


def test_on_event_gets_what_the_log_has_with_secrets_masked(project, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2-hunter2")
    project.tool("echo")
    project.tool("leak", "print(os.environ['TOKEN']); raise ValueError(os.environ['TOKEN'])", top="import os")
    project.configure('[sandbox.leak]\nenv = ["TOKEN"]\n')
    heard = []
    runner = project.runner(on_event=heard.append)
    call(runner, "echo")
    eventually(lambda: heard)
    call(runner, "echo", session_id="alice\n\x1b[2J")
    call(runner, "echo", session_id="")
    call(runner, "leak", session_id="bob")
    call(runner, "absent", session_id="bob")
    runner.close()
    assert sorted(map(json.dumps, heard)) == sorted(map(json.dumps, project.log()))
    assert "hunter2" not in json.dumps(heard)
    assert any(record["event"] == "output" and "***" in record["text"] for record in heard)
    calls = [record for record in heard if record["event"] == "call"]
    assert [record.get("session") for record in calls] == [None, "alice\n\x1b[2J", "", "bob", "bob"]
    assert len({record["call_id"] for record in calls}) == 5
    assert log_view.describe(calls[1]).endswith(r"session 'alice\n\x1b[2J'")


@pytest.mark.slow
def test_a_stuck_or_failing_callback_costs_no_call_and_hears_what_it_missed(project, monkeypatch):
    monkeypatch.setattr(events, "MAX_WAITING", 5000)
    project.tool("echo")
    may_go_on, heard = threading.Event(), []

    def on_event(record):
        may_go_on.wait(100)
        heard.append(record)
        raise SystemExit("broken")

    runner = project.runner(on_event=on_event)
    assert [call(runner, "echo", {"n": n}) for n in range(200)] == [{"n": n} for n in range(200)]
    eventually(lambda: len(project.log()) == 200)
    may_go_on.set()
    eventually(lambda: heard and heard[-1]["event"] == "dropped")
    assert len(heard) - 1 + heard[-1]["count"] == 200
    call(runner, "echo")
    eventually(lambda: heard[-1]["event"] == "call")
    assert len([warning for warning in project.warnings if "on_event raised" in warning]) == 1


HOST = """
import asyncio, json, sys
from hermes_runner import Runner

runner = Runner(".", "test", approve=lambda *_: False, on_event=lambda record: print(json.dumps(record)))
runner.call("echo")
assert not [name for name in sys.modules if "opentelemetry" in name or name.endswith(".tracing")]

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider, export
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

runner.call("echo")
provider, spans = TracerProvider(), InMemorySpanExporter()
provider.add_span_processor(export.SimpleSpanProcessor(spans))
trace.set_tracer_provider(provider)

async def task(name):
    with provider.get_tracer("host").start_as_current_span(name):
        await runner.acall("echo", {"private": 1}, session_id=name)

async def main():
    await asyncio.gather(task("alice"), task("bob"))

asyncio.run(main())
with provider.get_tracer("host").start_as_current_span("batch"):
    runner.call_many([("erase", {}), ("absent", {})])
json.dump([json.loads(span.to_json()) for span in spans.get_finished_spans()], open("spans.json", "w"))
"""


@pytest.mark.slow
def test_each_call_is_a_span_under_its_callers_once_the_host_has_set_that_up(project):
    project.tool("echo")
    project.tool("erase")
    project.configure("[tool.erase]\napprove = true\n")
    done = subprocess.run([sys.executable, "-c", HOST], cwd=project.path, capture_output=True, text=True, timeout=100)
    assert (done.returncode, done.stderr) == (0, "")
    records = {record["call_id"]: record for record in map(json.loads, done.stdout.splitlines())}
    assert len(records) == 6  # though the host never closed the runner
    spans = json.loads((project.path / "spans.json").read_text())
    names = {span["context"]["span_id"]: span["name"] for span in spans}
    calls = {(names[span["parent_id"]], span["name"]): span for span in spans if span["parent_id"]}
    assert sorted(calls) == [
        ("alice", "execute_tool echo"),
        ("batch", "execute_tool"),
        ("batch", "execute_tool erase"),
        ("bob", "execute_tool echo"),
    ]
    attributes = calls["bob", "execute_tool echo"]["attributes"]
    assert records[attributes.pop("gen_ai.tool.call.id")]["session"] == "bob"
    assert attributes == {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "echo",
        "gen_ai.tool.type": "function",
        "gen_ai.tool.description": "The echo tool.",
        "gen_ai.conversation.id": "bob",
        "hermes.sandbox": "echo",
    }
    refused = calls["batch", "execute_tool erase"]
    assert (refused["status"]["status_code"], refused["attributes"]["error.type"]) == ("ERROR", "not_approved")
