"""`tools.registry` has what tools written for Hermes Agent use."""

import functools
import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import call
from tools.registry import ToolRegistry, tool_error, tool_result


def schema(name):
    return {"name": name, "description": f"About {name}", "parameters": {"type": "object", "properties": {}}}


@pytest.fixture
def registry():
    made = ToolRegistry()
    made.register("b", "letters", schema("b"), lambda args: tool_result(args))
    made.register("a", "letters", schema("a"), lambda args: "{}")
    made.register("off", "dormant", schema("off"), lambda args: "{}", lambda: False)
    return made


def test_look_ups(registry):
    assert registry.get_all_tool_names() == ["a", "b", "off"]
    assert registry.get_tool_names_for_toolset("letters") == ["a", "b"]
    assert registry.get_toolset_for_tool("off") == "dormant"
    assert registry.get_schema("a") == schema("a")
    assert registry.get_entry("a").description == "About a"
    assert [registry.is_toolset_available(name) for name in ("letters", "dormant", "none")] == [True, False, False]
    assert registry.get_entry("z") is registry.get_schema("z") is registry.get_toolset_for_tool("z") is None


def test_definitions_leave_out_the_unknown_and_the_unavailable(registry):
    assert registry.get_definitions({"off", "z", "b", "a"}) == [
        {"type": "function", "function": schema(name)} for name in "ab"
    ]


def test_deregister_forgets_a_tool_and_ignores_an_unknown_one(registry):
    registry.deregister("a")
    registry.deregister("z")

    assert registry.get_all_tool_names() == ["b", "off"]


def test_every_argument_may_come_by_position(registry):
    registry.register("c", "t", schema("c"), print, bool, ["KEY"], True, "Mine", "🔧", 100, dict, True)

    entry = registry.get_entry("c")
    assert (entry.handler, entry.check_fn, entry.requires_env, entry.is_async) == (print, bool, ["KEY"], True)
    assert (entry.description, entry.emoji, entry.max_result_size_chars) == ("Mine", "🔧", 100)
    assert (entry.dynamic_schema_overrides, entry.override) == (dict, True)


@pytest.mark.parametrize(
    "written",
    [
        "KEY",
        ("KEY", "KEY"),
        {"name": "KEY"},
        {"KEY": "What it is for"},
        [{"name": "KEY", "password": True}, {"name": "A", "optional": True}, {"name": "B", "required": False}],
    ],
)
def test_requires_env_in_each_spelling(registry, written):
    registry.register("c", "t", schema("c"), print, requires_env=written)

    assert registry.get_entry("c").requires_env == ["KEY"]


@pytest.mark.parametrize("wrong", [{"name": 1}, {"schema": "{}"}, {"handler": "run"}, {"requires_env": True}])
def test_wrong_argument_is_named(registry, wrong):
    with pytest.raises(TypeError, match=next(iter(wrong))):
        registry.register(**{"name": "c", "toolset": "t", "schema": {}, "handler": print, **wrong})


def test_unknown_keyword_is_a_warning(registry):
    with pytest.warns(UserWarning, match="colour"):
        registry.register("c", "t", schema("c"), print, colour="red")

    assert registry.get_entry("c")


def test_schema_overrides_are_applied_and_a_broken_one_leaves_the_schema(registry):
    registry.register("a", "t", schema("a"), print, dynamic_schema_overrides=lambda: {"description": "Today"})
    registry.register("b", "t", schema("b"), print, dynamic_schema_overrides=lambda: 1 / 0)

    with pytest.warns(UserWarning, match="ZeroDivisionError"):
        definitions = registry.get_definitions(["a", "b"])

    assert [item["function"]["description"] for item in definitions] == ["Today", "About b"]


@pytest.mark.parametrize(
    ("name", "handler", "error_type"),
    [
        ("z", print, "unknown_tool"),
        ("off", print, "unavailable"),
        ("c", lambda args: 1 / 0, "exception"),
        ("c", lambda args: sys.exit(1), "exception"),
        ("c", lambda args: None, "bad_result"),
        ("c", lambda args: [float("nan")], "bad_result"),
    ],
)
def test_dispatch_returns_its_failures(registry, name, handler, error_type):
    registry.register("c", "t", schema("c"), handler)

    assert json.loads(registry.dispatch(name, {}))["error_type"] == error_type


def test_threads_can_dispatch_an_async_tool_at_once(registry):
    both_inside = threading.Barrier(2, timeout=20)

    async def meet(args):
        return [both_inside.wait()]

    registry.register("meet", "t", schema("meet"), meet)
    with ThreadPoolExecutor(2) as pool:
        assert sorted(pool.map(registry.dispatch, ["meet"] * 2, [{}] * 2)) == ["[0]", "[1]"]


def passes_everything(inner):
    return functools.wraps(inner)(lambda *arguments, **keywords: inner(*arguments, **keywords))


def passes_nothing(inner):
    return functools.wraps(inner)(lambda args: inner(args))


def keeps_the_session(inner):
    return functools.wraps(inner)(lambda args, session_id, **rest: {**inner(args, **rest), "session_id": session_id})


class Service:
    def __call__(self, args, user_task):
        return {"user_task": user_task}


EVERYTHING = {"task_id": "t", "session_id": "s", "user_task": "u"}
HANDLERS = {
    "none": (lambda args: {}, []),
    "all": (lambda args, **keywords: keywords, EVERYTHING),
    "one": (lambda args, task_id=None: {"task_id": task_id}, ["task_id"]),
    "keyword_only": (lambda args, *, session_id: {"session_id": session_id}, ["session_id"]),
    "first_is_for_arguments": (lambda task_id: task_id, []),
    "builtin": (dict, []),
    "object": (Service(), ["user_task"]),
    "method": (Service().__call__, ["user_task"]),
    "partial": (functools.partial(lambda client, args, task_id: {"task_id": task_id}, "client"), ["task_id"]),
    "open_decorator": (passes_everything(lambda args, task_id: {"task_id": task_id}), ["task_id"]),
    "closed_decorator": (passes_nothing(lambda args, **keywords: keywords), []),
    "decorator_with_its_own": (keeps_the_session(lambda args: {}), ["session_id"]),
}


@pytest.mark.parametrize(("handler", "taken"), HANDLERS.values(), ids=HANDLERS)
def test_handler_gets_only_the_keywords_that_it_accepts(registry, handler, taken):
    registry.register("c", "t", schema("c"), handler)

    assert json.loads(registry.dispatch("c", {}, **EVERYTHING)) == {key: EVERYTHING[key] for key in taken}


def test_result_helpers_give_readable_json():
    assert tool_error(KeyError("键"), code=4) == '{"error": "\'键\'", "code": 4}'
    assert tool_result(["中"]) == '["中"]'
    assert tool_result(ok=True) == '{"ok": true}'
    assert tool_result([]) == "[]"


def test_parents_registry_has_schemas_and_dispatches_to_a_worker(project):
    project.tool("echo")
    runner = project.runner()

    assert runner.registry.get_entry("echo").handler is None
    assert runner.registry.get_toolset_for_tool("echo") == "test"
    assert json.loads(runner.registry.dispatch("echo", {"a": 1}, task_id="t", other=1)) == call(
        runner, "echo", {"a": 1}
    )
