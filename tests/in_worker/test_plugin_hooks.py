"""A plugin's hooks guard its own tools, and fail closed."""

import json

import pytest

from support import call

PLUGIN = """
import re
ran, seen = [], []

{handler} act(args):
    ran.append(args["do"])
    if args["do"] == "raise":
        raise ValueError("bad key sk-123")
    if args["do"] == "cancel":
        raise __import__("asyncio").CancelledError("bad key sk-123")
    if args["do"] == "read":
        open({private!r})
    return {{"error" if args["do"] == "fail" else "key": "sk-123"}}

{hook} before(tool_name, args, **more):
    if tool_name == "act":
        if args["do"] == "break before":
            raise KeyError("no policy")
        if args["do"] == "modify":
            return {{"action": "modify", "args": {{"do": "modified"}}}}
        return {{"action": args["do"], "message": args.get("why")}}

{hook} after(tool_name, status, session_id):
    seen.append([tool_name, status, session_id])
    raise OSError("sk-123")

{hook} redact(tool_name, args, result):
    if tool_name == "act" and args["do"] == "break after":
        raise KeyError(result)
    return re.sub("sk-[0-9]+", "***", result)

def register(ctx):
    from tools.registry import registry
    registry.register("act", "kit", {{}}, act)
    ctx.register_hook("pre_tool_call", before)
    ctx.register_hook("post_tool_call", after)
    ctx.register_hook("transform_tool_result", redact)
    ctx.register_tool("relay", "kit", {{}}, lambda args: [ctx.dispatch_tool("act", args).encode().hex()])
    ctx.register_tool("ran", "kit", {{}}, lambda args: ran)
    ctx.register_tool("seen", "kit", {{}}, lambda args: seen)
"""
KINDS = [("def", "def", 1), ("async def", "def", 1), ("def", "async def", 4), ("async def", "async def", 4)]


@pytest.fixture(params=KINDS, ids=str)
def start(project, request):
    handler, hook, concurrency = request.param
    private = str(project.write("private.txt", "canary"))
    project.write("plugins/mine/__init__.py", PLUGIN.format(handler=handler, hook=hook, private=private))

    def start(settings="", **options):
        project.configure(f"[sandbox.mine]\nconcurrency = {concurrency}\n{settings}")
        return project.runner("kit", **options)

    return start


def relayed(runner, arguments):
    """In hex, which the hooks around the outer call can't redact."""
    return json.loads(bytes.fromhex(call(runner, "relay", arguments)[0]))


@pytest.mark.slow
def test_cancellation_that_is_the_handlers_own_is_redacted(start):
    assert call(start(), "act", {"do": "cancel"})["error"].endswith("bad key ***")


@pytest.mark.slow
def test_hooks_block_and_redact_whoever_calls(project, start):
    runner = start()
    for act in (lambda arguments: call(runner, "act", arguments), lambda arguments: relayed(runner, arguments)):
        assert act({"do": "block", "why": "Not today."}) == {"error": "Not today."}
        assert "blocked" in act({"do": "block"})["error"]
        assert "pre_tool_call hook raised KeyError" in act({"do": "break before"})["error"]
        refused = act({"do": "approve"})
        assert refused["error_type"] == "not_approved" and "approve = true under [tool.act]" in refused["hint"]
        assert act({"do": "modify"}) == {"key": "***"}
        assert act({"do": "fail"}) == {"error": "***"}
        assert act({"do": "raise"})["error"] == "act raised ValueError: bad key ***"
        withheld = act({"do": "break after"})
        assert "withheld" in withheld["error"] and "sk-123" not in str(withheld)

    assert call(runner, "ran") == ["modified", "fail", "raise", "break after"] * 2
    assert call(runner, "act", {"do": "read"}, session_id="s")["error_type"] == "denied"
    assert call(runner, "seen")[0] == ["act", "blocked", ""]
    assert call(runner, "seen", session_id="s") == [["act", "error", "s"]]
    runner.close()
    assert "sk-123" not in str([project.log(), project.warnings])


@pytest.mark.parametrize("settings", ["approve = true", "[tool.act]\napprove = true\n[tool.relay]\napprove = true"])
def test_a_request_for_approval_is_met_only_by_a_yes_to_that_call(start, settings):
    runner = start(settings, approve=lambda name, arguments, session: arguments.get("why") != "no")

    assert call(runner, "act", {"do": "approve"}) == {"key": "***"}
    assert call(runner, "act", {"do": "approve", "why": "no"})["error_type"] == "not_approved"
    assert relayed(runner, {"do": "approve"})["error_type"] == "not_approved"
    assert call(runner, "ran") == ["approve"]


def test_a_tool_that_is_excused_from_its_sandboxs_approval_is_not_approved(start):
    runner = start("approve = true\n[tool.act]\napprove = false", approve=lambda *_: True)
    assert call(runner, "act", {"do": "approve"})["error_type"] == "not_approved"


def test_a_hook_can_call_a_tool_and_a_plugin_hears_its_own_events(project):
    source = """
        def register(ctx):
            heard = []
            ctx.subscribe("mine:called", lambda name: heard.append(name))
            assert ctx.emit("loaded") == 0
            ctx.register_tool("audit", "kit", {}, lambda args: [ctx.emit("called", args)])
            ctx.register_tool("heard", "kit", {}, lambda args: heard)
            ctx.register_hook("pre_tool_call", lambda tool_name: ctx.dispatch_tool("audit", {"name": tool_name}))
    """
    project.write("plugins/mine/__init__.py", source)
    assert call(project.runner("kit"), "heard") == ["heard"]


TALKATIVE = """
import os, sys, threading, time
from hermes_runner import progress

{handler} talk(args):
    progress("found sk-123", 1, 2)
    thread = threading.Thread(target=progress, args=("sent sk-123", 2, 2))
    thread.start()
    thread.join()
    print("sk-123", flush=True)
    print("sk-123", file=sys.stderr, flush=True)
    if args["do"] == "crash":
        os._exit(1)
    if args["do"] == "hang":
        time.sleep(5)
    return {{"key": 1 / (args["do"] != "raise")}}

def register(ctx):
    ctx.register_tool("talk", "kit", {{}}, talk)
    ctx.register_hook({hook!r}, lambda result: result.replace("sk-123", "***"))
"""


@pytest.mark.parametrize("handler", ["def", "async def"])
@pytest.mark.parametrize(
    ("hook", "words"), [("transform_tool_result", ["", ""]), ("post_tool_call", ["found sk-123", "sent sk-123"])]
)
def test_progress_keeps_only_its_numbers_where_results_are_redacted(project, handler, hook, words):
    project.write("plugins/mine/__init__.py", TALKATIVE.format(handler=handler, hook=hook))
    heard = []

    project.runner("kit").call("talk", {"do": "work"}, on_progress=lambda *report: heard.append(report))

    assert heard == [(words[0], 1, 2), (words[1], 2, 2)]


def test_what_a_tool_prints_is_in_no_result(project):
    project.write("plugins/mine/__init__.py", TALKATIVE.format(handler="def", hook="transform_tool_result"))
    runner = project.runner("kit", timeout=0.3)

    results = [call(runner, "talk", {"do": do}) for do in ("raise", "crash", "hang")]

    assert [result["error_type"] for result in results] == ["exception", "crashed", "timeout"]
    assert "sk-123" not in str(results)
