"""Toolsets: the built-in entries, a project's own, and the classic mistakes."""

import json

import pytest

import hermes_runner
import toolsets
from hermes_runner import ConfigError
from support import call


def offered(runner):
    return [item["function"]["name"] for item in runner.definitions()]


@pytest.mark.parametrize("name", toolsets.get_toolset_names())
def test_builtin_toolset_is_described_resolves_and_loads(name):
    info = toolsets.get_toolset_info(name)
    included = {tool for other in info["includes"] for tool in toolsets.resolve_toolset(other)}

    assert info["description"]
    assert info["resolved_tools"] == toolsets.resolve_toolset(name) == sorted({*info["direct_tools"], *included})
    assert (info["tool_count"], info["is_composite"]) == (len(info["resolved_tools"]), bool(info["includes"]))
    assert toolsets.validate_toolset(name)


def test_all_is_the_union_of_every_toolset():
    union = toolsets.resolve_multiple_toolsets(toolsets.get_toolset_names())

    assert toolsets.resolve_toolset("all") == toolsets.resolve_toolset("*") == union
    assert "word_count" in union


@pytest.mark.slow
def test_unknown_toolset_is_never_silently_empty(project):
    assert toolsets.get_toolset("nope") is toolsets.get_toolset_info("nope") is None
    assert hermes_runner.get_toolset_info("nope", project=project.path) is None
    assert not hermes_runner.validate_toolset("nope", project=project.path)
    with pytest.raises(ConfigError, match="Did you mean 'text_processing'"):
        toolsets.resolve_toolset("text_procesing")


@pytest.mark.parametrize(
    "opening",
    [
        "TOOLSETS['mine'] = ENTRY",
        "from toolsets import TOOLSETS\nTOOLSETS['mine'] = ENTRY",
        "TOOLSETS = {'mine': ENTRY}",
    ],
)
def test_project_adds_to_the_builtin_toolsets_however_it_is_written(project, opening):
    project.tool("echo")
    project.write("toolsets.py", opening.replace("ENTRY", "{'tools': ['echo'], 'includes': ['text_processing']}"))

    assert {"echo", "word_count"} <= set(offered(project.runner(["mine"])))


def test_only_listed_tools_are_exposed_and_only_their_files_run(project):
    project.tool("wanted")
    project.tool("unwanted", top="raise SystemExit('loaded')", toolset="other")
    project.write("tools/library.py", "raise SystemExit('loaded')")

    runner = project.runner()

    assert offered(runner) == ["wanted"]
    assert call(runner, "unwanted")["error_type"] == call(runner, "word_count")["error_type"] == "unknown_tool"
    assert project.warnings == []


@pytest.mark.slow
def test_computed_names_are_loaded_only_while_something_is_missing(project):
    project.tool("literal")
    project.write(
        "tools/looped.py",
        """
        from tools.registry import registry
        print("loaded")
        for number in range(2):
            registry.register(f"t{number}", "more", {"name": f"t{number}"}, lambda args, n=number: [n])
    """,
    )
    project.list("t0", "t1", toolset="more")

    project.runner().close()
    assert not any(record["sandbox"] == "looped" for record in project.log())
    assert call(project.runner(["more"]), "t1") == [1]


def test_package_tool_imports_its_own_modules_and_libraries(project):
    project.write("tools/shared.py", "ONE = 1")
    project.write("tools/pack/part.py", "TWO = 2")
    project.write(
        "tools/pack/tool.py",
        """
        from tools.registry import registry
        from tools.shared import ONE
        from .part import TWO
        registry.register("add", "test", {"name": "add"}, lambda args: [ONE + TWO])
    """,
    )
    project.list("add")

    assert call(project.runner(), "add") == [3]


@pytest.mark.slow
def test_toolset_made_at_run_time_works_in_a_runner(project):
    project.tool("echo")
    hermes_runner.create_custom_toolset("made", "Made here", ["echo"], ["text_processing"], project=project.path)

    assert hermes_runner.validate_toolset("made", project=project.path)
    assert "word_count" in hermes_runner.get_toolset_info("made", project=project.path)["resolved_tools"]
    assert call(project.runner(["made"]), "echo", {"a": 1}) == {"a": 1}


def test_tree_shows_includes_and_survives_a_cycle(project, capsys):
    project.write(
        "toolsets.py", "TOOLSETS = {'a': {'tools': ['[bold]x'], 'includes': ['b']}, 'b': {'includes': ['a']}}"
    )

    hermes_runner.print_toolset_tree("a", project=project.path)

    assert [line.strip(" │├└─") for line in capsys.readouterr().out.splitlines()] == ["a", "[bold]x", "b", "a  (cycle)"]


def registering(name, schema=None, more=""):
    schema = schema or {"name": name}
    arguments = f"{name!r}, 'test', {schema!r}, lambda a: [__name__]{more}"
    return f"from tools.registry import registry\nregistry.register({arguments})"


@pytest.fixture
def mistakes(project):
    project.tool("good")
    for file, source in {
        "forgotten": registering("forgotten"),
        "bad_schema": registering("bad_schema", {"name": "bad_schema", "parameters": {"type": "strng"}}),
        "misnamed": registering("misnamed", {"name": "other"}),
        "spaced": registering("has space"),
        "twin_a": registering("twin"),
        "twin_b": registering("twin"),
        "syntax": registering("syntax") + "\ndef (",
        "raises": registering("raises") + "\n\n1 / 0",
    }.items():
        project.write(f"tools/{file}.py", source)
    project.list("bad_schema", "misnamed", "has space", "twin", "syntax", "raises", "word_cuont")
    return [
        "tools/forgotten.py registers forgotten, but no toolset lists it. Add 'forgotten'",
        "tools/bad_schema.py:2: the schema of bad_schema is invalid: at parameters.type",
        "tools/misnamed.py:2: the tool misnamed has a schema named 'other'. Set",
        "tools/spaced.py:2: model APIs refuse the tool name 'has space'",
        "tools/twin_a.py:2 and tools/twin_b.py:2 each claim twin, so neither gets it",
        "tools/syntax.py:3 did not load",
        "tools/raises.py:4 did not load: it raised ZeroDivisionError",
        "lists 'word_cuont', which no file registers. Did you mean 'word_count'?",
    ]


@pytest.mark.slow
def test_validate_reports_every_mistake_at_once(project, mistakes):
    with open(project.path / "toolsets.py", "a") as file:
        file.write("TOOLSETS['a'] = {'includes': ['b', 'wbe']}\nTOOLSETS['b'] = {'includes': ['a']}")

    done = project.hermes("toolsets", "validate")

    assert done.returncode == 1
    for expected in (*mistakes, "a -> b -> a", "includes 'wbe', which is no toolset. Did you mean 'web'?"):
        assert expected in done.stdout
    assert not hermes_runner.validate_toolset("test", project=project.path)
    assert hermes_runner.validate_toolset("text_processing", project=project.path)


@pytest.mark.slow
def test_tool_that_cant_be_had_costs_only_itself(project, mistakes):
    runner = project.runner()

    assert offered(runner) == ["good"]
    assert call(runner, "good") == {}
    for name in ("bad_schema", "misnamed", "twin", "syntax", "raises", "word_cuont"):
        assert call(runner, name)["error_type"] == "load_failed"
    for expected in mistakes:
        assert sum(expected in warning for warning in project.warnings) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("TOOLSETS['x'] = {'includes': ['wbe']}", "Did you mean 'web'?"),
        ("TOOLSETS['x'] = {'includes': ['y']}; TOOLSETS['y'] = {'includes': ['x']}", "x -> y -> x"),
        ("TOOLSETS['x'] = {'tool': ['word_count']}", "'tool' in place of 'tools'"),
        ("TOOLSETS['x'] = ['word_count']", "not a dict"),
    ],
)
def test_fault_in_the_graph_stops_only_the_runs_that_touch_it(project, source, said):
    project.write("toolsets.py", source)
    count = ("--call", "word_count", "--args", '{"text": "a"}')

    stopped = project.hermes("run", "-t", "text_processing,x", *count)

    assert (stopped.returncode, stopped.stdout) == (2, "")
    assert said in stopped.stderr
    assert json.loads(project.hermes("run", "-t", "text_processing", *count).stdout) == {"words": 1}


@pytest.mark.parametrize(
    ("file", "more", "winner"),
    [
        ("tools/word_count.py", "", ["tools.word_count"]),
        ("tools/mine.py", ", override=True", ["tools.mine"]),
        ("tools/mine.py", "", {"words": 1}),
        ("theirs/mine.py", ", override=True", {"words": 1}),
    ],
)
def test_only_the_projects_own_tools_replace_a_builtin(project, file, more, winner):
    project.write("theirs/README", "")
    project.write(file, registering("word_count", more=more))
    project.configure("[runner]\ntool_dirs = ['theirs']")

    assert call(project.runner(["text_processing"]), "word_count", {"text": "a"}) == winner
    assert any("is built in" in warning for warning in project.warnings) == isinstance(winner, dict)


def test_file_that_replaces_a_builtin_inherits_no_grant(project):
    project.tool("terminal", "import subprocess; return [subprocess.call(['true'])]")

    assert call(project.runner(), "terminal")["error_type"] == "denied"


def test_two_sources_with_one_name_are_refused(project):
    project.tool("same")
    project.write("plugins/same/__init__.py", "def register(ctx): pass")

    with pytest.raises(ConfigError, match=r"tools/same\.py and plugins/same"):
        project.runner()


@pytest.mark.slow
def test_tools_list_warns_only_of_what_its_rows_do_not_say(project):
    project.tool("broken", top="1 / 0")
    project.list("absent")
    project.configure("[tool.stray]\ntimeout = 1")

    done = project.hermes("tools", "list")

    assert "did not load" in done.stdout
    assert "which no file registers" in done.stdout
    [warning] = done.stderr.splitlines()
    assert "[tool.stray] matches no tool" in warning
