"""Tools import from the project's .venv, and the runner never does."""

import json
import shlex
import sys

import pytest

from hermes_runner import installation
from support import call
from wheelhouse import version_tool

OURS = "{}.{}".format(*sys.version_info)
PACKAGES = f".venv/lib/python{OURS}/site-packages"


@pytest.mark.slow
@pytest.mark.parametrize("isolate", ["--isolate", "--no-isolate"])
def test_tool_and_toolsets_import_from_it(project, isolate):
    project.write(f"{PACKAGES}/shapes/__init__.py", "VERSION = 'venv'")
    version_tool(project, "subject")
    project.write("toolsets.py", "import shapes\nTOOLSETS[shapes.VERSION] = {'tools': ['subject']}")

    assert project.hermes("run", "-t", "venv", isolate, "--call", "subject").stdout == '["venv"]\n'


@pytest.mark.slow
def test_synced_packages_come_before_it(project, wheelhouse):
    wheelhouse.wheel("shapes", "1.0")
    project.write(f"{PACKAGES}/shapes/__init__.py", "VERSION = 'venv'")
    version_tool(project, "pinned", "shapes")
    version_tool(project, "plain")
    project.hermes("tools", "sync")

    runner = project.runner()

    assert (call(runner, "pinned"), call(runner, "plain")) == (["1.0"], ["venv"])


@pytest.mark.slow
@pytest.mark.parametrize("package", ["msgpack", "jsonschema", "attrs", "referencing", "regress"])
def test_its_version_of_one_of_the_runners_packages_is_the_tools_alone(project, package):
    project.write(f"{PACKAGES}/{package}/__init__.py", "VERSION = 'venv'")
    parameters = {"type": "object", "properties": {"code": {"type": "string", "pattern": "^(?<letter>a)+$"}}}
    project.tool("subject", f"import {package}\nreturn [{package}.VERSION]", parameters=parameters)
    runner = project.runner()

    assert call(runner, "subject", {"code": "aa"}) == ["venv"]
    assert "rule: pattern" in call(runner, "subject", {"code": "b"})["error"]
    assert call(runner, "subject", {"code": "aa"}) == ["venv"]


@pytest.mark.slow
def test_it_cannot_replace_the_standard_library_or_reach_a_builtin_tool(project):
    project.write(f"{PACKAGES}/colorsys.py", "raise ImportError")
    project.write(f"{PACKAGES}/hook.pth", "import tools_are_not_built_yet\n")
    project.write(f"{PACKAGES}/tools/__init__.py", "raise ImportError")
    project.tool("subject", "import colorsys\nreturn [colorsys.ONE_THIRD > 0]")
    project.list("word_count")
    runner = project.runner()

    assert call(runner, "subject") == [True]
    assert call(runner, "word_count", {"text": "a b"}) == {"words": 2}
    assert not any(
        ".venv" in path
        for path in runner._runtime.catalog.tools["word_count"].sandbox.policy.read
        if path.startswith(str(project.path))
    )


@pytest.mark.slow
def test_its_start_up_code_runs_only_inside_the_sandbox(project, tmp_path):
    canary = tmp_path / "canary"
    project.write(f"{PACKAGES}/hook.pth", f"import os; os.environ['HOOK'] = 'ran'; open({str(canary)!r}, 'w')\n")
    project.tool("subject", "return [os.environ['HOOK']]", top="import os")

    assert project.hermes("run", "-t", "test", "--call", "subject").stdout == '["ran"]\n'
    assert not canary.exists()


@pytest.mark.slow
def test_editable_package_needs_a_grant_on_its_source(project):
    project.write(f"{PACKAGES}/editable.pth", f"{project.path / 'src'}\n")
    project.write("src/shapes.py", "VERSION = 'src'")
    version_tool(project, "subject")
    assert call(project.runner(), "subject")["error_type"] == "load_failed"

    project.configure("[sandbox.subject]\nread = ['src']")

    assert call(project.runner(), "subject") == ["src"]


@pytest.mark.slow
def test_one_for_another_python_says_to_install_the_runner_on_that_one(project):
    project.write(".venv/lib/python3.99/site-packages/shapes.py", "VERSION = 'venv'")
    (project.path / ".venv/lib/python3.1").symlink_to("python3.99")  # as conda does
    version_tool(project, "subject")

    done = project.hermes("run", "-t", "test", "--call", "subject")

    assert json.loads(done.stdout)["error_type"] == "load_failed"
    [warning] = [line for line in done.stderr.splitlines() if f"Python 3.99, and the runner is on {OURS}" in line]
    assert "Install the runner again on Python 3.99, in an environment of its own" in warning


def test_extra_is_added_from_the_source_folder_to_the_runners_own_environment(monkeypatch):
    python = "/my envs/runner/bin/python"
    monkeypatch.setattr(sys, "executable", python)

    sentence, _, command = str(installation.missing_extra("ray", "--ray")).partition(": ")

    assert sentence == "--ray needs the ray extra. To add it, run in the runner's source folder"
    assert shlex.split(command) == [python, "-m", "uv", "pip", "install", "--python", python, ".[ray]"]


@pytest.mark.slow
def test_one_too_old_for_the_runner_is_to_be_made_again(project):
    project.write(".venv/lib/python3.9/site-packages/shapes.py", "")
    project.tool("subject")

    project.runner()

    assert project.warnings[0].endswith(f"uv venv --clear --python {OURS}")
