"""In a worker, `registry.dispatch` treats arguments as a call from outside does."""

import json

import pytest

from hermes_runner.registry import ToolRegistry
from support import call

PARAMETERS = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
TOOLS = f"""
from tools.registry import registry

def add(name, parameters={PARAMETERS!r}):
    registry.register(name, "test", {{"name": name, "parameters": parameters}}, lambda args: [repr(args)])

def late(args):
    add("added_late", args["parameters"])
    return registry.dispatch("added_late", {{"n": "five"}})

add("echo")
at_load = registry.dispatch("echo", {{}})
registry.register("relay", "test", {{}}, lambda args: registry.dispatch("echo", eval(args["source"])))
registry.register("at_load", "test", {{}}, lambda args: at_load)
registry.register("late", "test", {{}}, late)
"""
SOURCES = ["{'n': 1}", "{'n': '2'}", "{'n': 3.0}", "{'n': 'x'}", "None", "[1]", "'{\"n\": 4}'", "{'n': 1, 'set': {1}}"]


@pytest.fixture
def project(project):
    project.write("tools/pair.py", TOOLS)
    project.list("echo", "relay", "at_load", "late")
    return project


@pytest.mark.parametrize("coerce", [True, False])
def test_dispatch_gives_what_a_call_from_outside_gives(project, coerce):
    project.configure(f"[runner]\ncoerce = {json.dumps(coerce)}")
    runner = project.runner()

    relayed = [call(runner, "relay", {"source": source}) for source in SOURCES]

    assert relayed == [call(runner, "echo", eval(source)) for source in SOURCES]
    accepted = [result[0] for result in relayed if isinstance(result, list)]
    assert accepted == [repr({"n": n}) for n in ([1, 2, 3, 4] if coerce else [1, 3, 4])]


def test_dispatch_validates_during_loading_and_tools_that_came_after_it(project):
    runner = project.runner()

    assert call(runner, "at_load")["error_type"] == "invalid_arguments"
    assert call(runner, "late", {"parameters": PARAMETERS})["error_type"] == "invalid_arguments"
    assert call(runner, "late", {"parameters": {}}) == ["{'n': 'five'}"]
    assert call(runner, "late", {"parameters": {"type": "whole"}})["error_type"] == "load_failed"


def test_a_registry_on_its_own_hands_arguments_over_as_they_are():
    registry, arguments = ToolRegistry(), {"n": object()}
    registry.register("same", "test", {"parameters": PARAMETERS}, lambda args: [args is arguments])

    assert registry.dispatch("same", arguments) == "[true]"


@pytest.mark.slow
def test_a_plugins_dispatch_tool_validates_and_repairs(project):
    source = f"""
        def register(ctx):
            ctx.register_tool("inner", "kit", {{"parameters": {PARAMETERS!r}}}, lambda args: args)
            ctx.register_tool("outer", "kit", {{}}, lambda args: ctx.dispatch_tool("inner", args))
    """
    project.write("plugins/kit/__init__.py", source)
    project.write("plugins/kit/plugin.yaml", "name: kit")
    runner = project.runner(["kit"])

    assert call(runner, "outer", {"n": "5"}) == {"n": 5}
    assert call(runner, "outer", {"n": "five"})["error_type"] == "invalid_arguments"
