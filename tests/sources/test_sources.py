"""Which toolsets and names each kind of source can create and take."""

import pytest

from hermes_runner import ConfigError
from hermes_runner.project.scan import scan
from support import call


def function(name, define="def", decorator=""):
    return f'{decorator}\n{define} {name}() -> dict:\n    """Say where it is."""\n    return {{"in": __name__}}\n'


def typed(*functions):
    return "from hermes_runner import tool\n" + "".join(functions)


def imported(project, settings="", **modules):
    """A sandbox for each module, which has those functions."""
    sections = []
    for name, functions in modules.items():
        project.write(f"src/{name}.py", "".join(map(function, functions)))
        targets = [f"{name}:{each}" for each in functions]
        sections.append(f"[sandbox.{name}]\npython_path = 'src'\nimport = {targets}\n")
    project.configure("".join(sections) + settings)


def names(runner):
    return [definition["function"]["name"] for definition in runner.definitions()]


@pytest.mark.parametrize(
    ("source", "found", "computed"),
    [
        (typed(function("a", decorator="@tool")), [("a", "file", False)], False),
        (typed(function("a", "async def", "@tool(name='b', toolset='c')")), [("b", "c", True)], False),
        (
            "import hermes_runner as h\nT = 'c'" + "\n" + function("a", decorator="@h.tool(toolset=T)"),
            [("a", "c", False)],
            False,
        ),
        (typed(function("a", decorator="@tool(toolset='c'.upper())")), [], True),
        (typed(function("a"), "tool(a)"), [], True),
        (typed(function("a", decorator="@tool(toolset='c')"), "def ("), [("a", "c", False)], False),
    ],
)
def test_typed_functions_are_found_without_running_their_file(project, source, found, computed):
    claims = scan(project.write("file.py", source))

    assert (list(claims.typed), claims.typed_computed) == (found, computed)


def test_another_librarys_tool_decorator_leaves_a_file_a_library(project):
    source = "from hermes_runner import File\nfrom langchain_core.tools import tool\n" + function(
        "a", decorator="@tool"
    )

    assert scan(project.write("file.py", source)) is None


def test_typed_files_share_the_toolset_that_they_create_and_join_no_other(project):
    project.write("tools/one.py", typed(function("first", decorator="@tool(toolset='mine')")))
    project.write("tools/two.py", typed(function("second", "async def", "@tool(toolset='mi' + 'ne')")))
    project.write("tools/three.py", typed(function("third", decorator="@tool(toolset='text_processing')")))

    runner = project.runner(["mine", "text_processing"])

    assert {"first", "second", "third"} & set(names(runner)) == {"first", "second"}
    [warning] = project.warnings
    assert "registers third, but no toolset lists it" in warning
    assert [runner.catalog.sandboxes[name].policy.concurrency for name in ("one", "two")] == [1, 64]
    assert call(runner, "second") == {"in": "tools.two"}


def test_typed_file_with_a_syntax_error_keeps_its_toolset_and_says_why(project):
    project.write("tools/greeter.py", typed(function("greet", decorator="@tool"), "def ("))

    result = call(project.runner(["greeter"]), "greet")

    assert result["error_type"] == "load_failed"
    assert "SyntaxError" in result["error"]


@pytest.mark.slow
def test_own_toolset_means_its_own_tools_and_takes_no_name_in_another(project):
    imported(project, mine=["word_count", "extra"])
    project.list("word_count", "extra")

    assert call(project.runner(["mine"]), "word_count") == {"in": "mine"}
    listing = project.runner(["test"])
    assert call(listing, "word_count", {"text": "a b"}) == {"words": 2}
    assert call(listing, "extra") == {"in": "mine"}
    assert project.warnings == []
    with pytest.raises(ConfigError, match=r"""'test' and 'mine' can't be .* own word_count\. Set prefix = "mine_" """):
        project.runner(["test", "mine"])


@pytest.mark.slow
def test_prefix_mends_a_clash_between_two_sources(project):
    imported(project, left=["search"], right=["search"])
    project.list("search")
    with pytest.raises(ConfigError, match="prefix"):
        project.runner(["left", "right"])
    assert "neither gets it" in call(project.runner(), "search")["error"]

    imported(project, "prefix = 'right_'", left=["search"], right=["search"])
    runner = project.runner(["left", "right"])

    assert [call(runner, name) for name in names(runner)] == [{"in": "right"}, {"in": "left"}]


@pytest.mark.parametrize(
    ("name", "complaint"),
    [("text_processing", "exists already"), ("terminal", "would both be the sandbox"), ("'../up'", "can't name")],
)
def test_source_cannot_have_the_name_of_a_toolset_or_a_sandbox(project, name, complaint):
    project.configure(f"[sandbox.{name}]\nimport = 'json:dumps'")

    with pytest.raises(ConfigError, match=complaint):
        project.runner(["text_processing"])
