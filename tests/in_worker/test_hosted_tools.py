"""Tool files written for Hermes Agent, in real workers."""

import json
import textwrap

import pytest

from support import call, eventually


def tool_file(project, source, *names):
    project.write("tools/theirs.py", "from tools.registry import registry\n" + textwrap.dedent(source))
    project.list(*names)


def offered(runner):
    return [item["function"]["name"] for item in runner.definitions()]


def test_context_reaches_the_handlers_that_ask_for_it(project):
    source = """
        for name, handler in {
            "bare": lambda args: {},
            "some": lambda args, task_id: {"task_id": task_id},
            "every": lambda args, **keywords: keywords,
        }.items():
            registry.register(name, "test", {"name": name}, handler)
    """
    tool_file(project, source, "bare", "some", "every")
    runner, context = project.runner(), {"task_id": "t", "session_id": "s", "user_task": "任务"}

    assert [call(runner, name, **context) for name in ("bare", "some", "every")] == [{}, {"task_id": "t"}, context]
    assert call(runner, "every") == dict.fromkeys(context)


@pytest.mark.parametrize("more", ["is_async=True", ""])
def test_async_tool_keeps_its_connection_between_calls(project, more):
    body = """
        if not streams:
            streams.extend([await asyncio.open_connection(sock=end) for end in socket.socketpair()])
        if args["say"] == "fail":
            raise SystemExit
        (reader, _), (_, writer) = streams
        asyncio.get_running_loop().call_soon(writer.write, args["say"].encode() + b"\\n")
        return [(await reader.readline()).decode()]
    """
    project.tool("chat", body, top="import asyncio, socket\nstreams = []", is_async=True, more=more)
    runner = project.runner()

    assert call(runner, "chat", {"say": "one"}) == ["one\n"]
    assert call(runner, "chat", {"say": "fail"})["error_type"] == "exception"
    assert call(runner, "chat", {"say": "two"}) == ["two\n"]


def test_a_files_tools_and_checks_share_one_loop_whatever_others_do(project):
    source = """
        import asyncio
        loops = set()

        async def note(args=None):
            loops.add(asyncio.get_running_loop())
            return [len(loops)]

        async def nested(args):
            return registry.dispatch("other", {})

        async def other(args):
            return {"reached": True}

        registry.register("note", "test", {}, note, check_fn=note)
        registry.register("wrapped", "test", {}, lambda args: note(args))
        registry.register("own_loop", "test", {}, lambda args: asyncio.run(other(args)))
        registry.register("nested", "test", {}, nested)
        registry.register("other", "test", {}, other)
    """
    tool_file(project, source, "note", "wrapped", "own_loop", "nested", "other")
    runner = project.runner()

    results = [call(runner, name) for name in ("note", "own_loop", "wrapped", "nested", "note")]

    assert results == [[1], {"reached": True}, [1], {"reached": True}, [1]]


def test_async_tool_works_in_a_fresh_sandbox(project):
    top = "import asyncio\nasync def ready():\n    return True"
    project.tool("nap", "return await asyncio.to_thread(dict, args)", top=top, is_async=True, more="check_fn=ready")
    project.configure("[sandbox.nap]\nfresh = true")
    runner = project.runner()

    assert [call(runner, "nap", {"n": n}) for n in range(3)] == [{"n": n} for n in range(3)]


def test_multimodal_result_arrives_whole(project):
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 200_000}}
    result = {"_multimodal": True, "content": [{"type": "text", "text": "图"}, picture], "text_summary": "A chart"}
    project.tool("chart", f"return {result!r}")

    assert call(project.runner(), "chart") == result


HIDDEN = {
    "false": ("check_fn=lambda: None", "returned false"),
    "raises": ("check_fn=lambda: __import__('no_such_sdk')", "no_such_sdk"),
    "exits": ("check_fn=lambda: __import__('sys').exit('no licence')", "no licence"),
    "unset": ("requires_env=['UNSET_SETTING']", "UNSET_SETTING"),
    "empty": ("requires_env=['EMPTY_SETTING']", "EMPTY_SETTING"),
    "ungranted": ("requires_env=['UNGRANTED_SETTING'], check_fn=lambda: True", "env under [sandbox.subject]"),
}


@pytest.mark.slow
@pytest.mark.parametrize(("condition", "reason"), HIDDEN.values(), ids=HIDDEN)
def test_hidden_tool_is_not_offered_or_run_and_the_list_says_why(project, monkeypatch, condition, reason):
    monkeypatch.setenv("EMPTY_SETTING", "")
    monkeypatch.setenv("UNGRANTED_SETTING", "value")
    project.tool("subject", "open('out/ran', 'w').close()\nreturn {}", more=condition)
    project.configure("[sandbox.subject]\nenv = ['UNSET_SETTING', 'EMPTY_SETTING']\nwrite = ['out']")
    runner = project.runner()

    assert offered(runner) == []
    assert call(runner, "subject")["error_type"] == "unavailable"
    assert not (project.path / "out" / "ran").exists()
    rows = {row["name"]: row for row in json.loads(project.hermes("tools", "list", "--json").stdout)["tools"]}
    assert not rows["subject"]["available"]
    assert reason in rows["subject"]["reason"]


def test_tool_can_be_called_once_its_check_passes(project):
    project.tool("subject", top="import os", more="check_fn=lambda: os.path.exists('ready')")
    runner = project.runner()
    assert call(runner, "subject")["error_type"] == "unavailable"

    project.write("ready", "")

    assert call(runner, "subject") == {}


def test_granted_variable_makes_the_tool_available(project, monkeypatch):
    monkeypatch.setenv("SETTING", "value")
    project.tool("subject", more="requires_env=['SETTING']")
    project.configure("[sandbox.subject]\nenv = ['SETTING']")

    assert offered(project.runner()) == ["subject"]


def test_unknown_keyword_is_reported_and_the_tool_works(project):
    project.tool("subject", more="colour='red'")

    assert call(project.runner(), "subject") == {}
    assert any("colour" in warning for warning in project.warnings)


def test_model_is_offered_the_dynamic_schema_and_held_to_it(project):
    overrides = {"parameters": {"type": "object", "properties": {"day": {}}, "required": ["day"]}}
    project.tool("subject", more=f"dynamic_schema_overrides=lambda: {overrides!r}")
    runner = project.runner()

    assert runner.definitions()[0]["function"]["parameters"] == overrides["parameters"]
    assert call(runner, "subject")["error_type"] == "invalid_arguments"


@pytest.mark.parametrize(
    ("between", "keywords", "expected"),
    [("registry.deregister('x')", "", [2]), ("", ", override=True", [2]), ("", "", "load_failed")],
)
def test_name_is_taken_again_only_on_purpose(project, between, keywords, expected):
    source = f"""
        registry.register("x", "test", {{}}, lambda args: [1])
        {between}
        registry.register("x", "test", {{}}, lambda args: [2]{keywords})
    """
    tool_file(project, source, "x")

    result = call(project.runner(), "x")

    assert (result["error_type"] if isinstance(result, dict) else result) == expected


def test_deregistered_tool_is_not_offered(project):
    tool_file(project, "registry.register('x', 'test', {}, dict)\nregistry.deregister('x')", "x")

    assert offered(project.runner()) == []


def test_importing_another_tool_file_does_not_claim_its_tools(project):
    project.tool("first", "return [__name__]")
    project.tool(
        "second", "import tools.third\nreturn handle_first(args)", top="from tools.first import handle as handle_first"
    )
    project.tool("third")
    runner = project.runner()

    assert offered(runner) == ["first", "second", "third"]
    assert call(runner, "second") == ["tools.first"]
    assert project.warnings == []


@pytest.mark.parametrize("wrapper", ["{}", "exec({!r}, dict(registry=registry))"])
def test_registering_during_a_call_is_reported(project, wrapper):
    project.tool("subject", wrapper.format("registry.register('late', 'test', {}, dict)") + "\nreturn {}")

    assert call(project.runner(), "subject") == {}
    eventually(lambda: any("registered late after loading" in warning for warning in project.warnings))
