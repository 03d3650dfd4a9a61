"""What must hold of the built-in tools and toolsets, however many there are."""

import json
import subprocess
import sys

import jsonschema
import pytest

import toolsets
from hermes_runner import ConfigError, validate_toolset
from hermes_runner.config.settings import _BUILTIN_SECTIONS
from hermes_runner.in_worker.arguments.quick_check import compile_check
from hermes_runner.project.layout import BUILTIN_TOOLS
from hermes_runner.project.scan import scan
from support import REPOSITORY, call

CLAIMS = {path.stem: claims for path in BUILTIN_TOOLS.glob("*.py") if (claims := scan(path))}


def test_every_tool_is_listed_once_by_the_toolset_that_it_names(project):
    registry = project.runner("all").registry
    listed = sorted((tool, name) for name, entry in toolsets.TOOLSETS.items() for tool in entry["tools"])

    assert listed == [(tool, registry.get_toolset_for_tool(tool)) for tool in registry.get_all_tool_names()]
    assert [tool for tool, _ in listed] == sorted(tool for claims in CLAIMS.values() for tool in claims.tools)
    assert not any(claims.computed for claims in CLAIMS.values())
    assert project.warnings == []


def test_every_schema_is_valid_described_and_needs_no_jsonschema(project):
    schemas = [item["function"] for item in project.runner("all").definitions()]

    assert [schema["name"] for schema in schemas] == toolsets.resolve_toolset("all")
    for schema in schemas:
        parameters = schema["parameters"]
        jsonschema.Draft202012Validator.check_schema(parameters)
        assert schema["description"]
        assert compile_check(parameters)
        assert set(parameters["required"]) <= parameters["properties"].keys()
        for parameter in parameters["properties"].values():
            if "default" in parameter:
                jsonschema.validate(parameter["default"], parameter)


@pytest.mark.parametrize("name", toolsets.TOOLSETS)
def test_every_toolset_validates(project, name):
    assert validate_toolset(name, project=project.path)


def test_text_processing_includes_web():
    info = toolsets.get_toolset_info("text_processing")

    assert {"word_count", "clean_text"} <= set(info["direct_tools"])
    assert {"web_search", "web_extract"} <= set(toolsets.resolve_toolset("web")) < set(info["resolved_tools"])
    assert info["is_composite"]
    assert info["tool_count"] == len(info["resolved_tools"])


@pytest.mark.slow
def test_toolset_functions_agree_with_each_other(monkeypatch):
    monkeypatch.setattr(toolsets, "TOOLSETS", dict(toolsets.TOOLSETS))

    toolsets.create_custom_toolset("mine", "Mine", tools=["word_count"], includes=["file"])

    names = toolsets.get_toolset_names()
    assert names == sorted(toolsets.get_all_toolsets())
    assert toolsets.resolve_toolset("mine") == sorted(["word_count", *toolsets.get_toolset("file")["tools"]])
    assert toolsets.resolve_toolset("*") == toolsets.resolve_multiple_toolsets(names)
    assert toolsets.validate_toolset("mine")
    assert toolsets.get_toolset("none") is toolsets.get_toolset_info("none") is None
    toolsets.create_custom_toolset("mine", "Mine", includes=["mine"])
    assert not toolsets.validate_toolset("mine")
    with pytest.raises(ConfigError, match="cycle"):
        toolsets.resolve_toolset("mine")


def test_every_default_grant_belongs_to_a_built_in_file():
    assert _BUILTIN_SECTIONS.keys() <= CLAIMS.keys()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tool", "section", "default", "changed"),
    [
        (
            "web_extract",
            "[sandbox.web]\nnetwork = ['wiki.example']",
            "connect to public hosts",
            "connect to wiki.example",
        ),
        ("terminal", "[sandbox.terminal]\nnetwork = 'public'", "no network", "connect to public hosts"),
        ("read_file", "[runner]\nworkspace = 'desk'", "/workspace", "/desk"),
    ],
)
def test_default_grants_are_shown_and_can_be_changed(project, tool, section, default, changed):
    def shown():
        return project.hermes("tools", "show", tool, env={"COLUMNS": "1000"}).stdout.partition("Grants")[2]

    assert default in shown()
    project.configure(section)
    after = shown()
    assert changed in after
    assert default not in after


def test_loading_imports_no_third_party_package():
    code = f"""
import json, sys
before = set(sys.modules)
import {", ".join(f"tools.{name}" for name in CLAIMS)}
from tools.registry import registry
registry.get_definitions(registry.get_all_tool_names())
print(json.dumps(sorted({{name.partition(".")[0] for name in sys.modules.keys() - before}})))
"""
    imported = set(json.loads(subprocess.check_output([sys.executable, "-c", code], cwd=REPOSITORY)))

    assert imported - sys.stdlib_module_names <= {"tools", "hermes_runner", "hermes_sandbox"}
    assert imported.isdisjoint({"asyncio", "ssl", "subprocess"})


def test_offering_tools_leaves_nothing_in_the_project(project):
    project.runner("all").definitions()

    assert list(project.path.iterdir()) == []


def test_users_word_count_replaces_only_that_tool(project):
    project.tool("word_count", "return {'mine': True}")
    runner = project.runner("text_processing")

    assert call(runner, "word_count") == {"mine": True}
    assert call(runner, "clean_text", {"text": " a "}) == {"text": "a"}


@pytest.mark.slow
def test_every_tool_refuses_an_argument_that_it_lacks_by_name(project):
    file = project.write("workspace/a", "a")
    runner = project.runner("all")

    for schema in (item["function"] for item in runner.definitions()):
        arguments = {
            name: "b" if name in ("new_string", "content") else "a" for name in schema["parameters"]["required"]
        }
        result = call(runner, schema["name"], {**arguments, "dry_run": True})

        assert result["error_type"] == "invalid_arguments"
        assert "dry_run" in result["error"]
    assert file.read_text() == "a"
