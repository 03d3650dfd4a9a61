"""The package as users get it: built, installed elsewhere, and run from their own folder."""

import json
import subprocess
import sys
import sysconfig
import zipfile

import pytest

from support import REPOSITORY


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    tmp_path = tmp_path_factory.mktemp("wheel")
    environment, uv = tmp_path / "environment", [sys.executable, "-m", "uv", "--offline", "--no-cache", "--quiet"]
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=REPOSITORY, check=True
    )
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", environment], check=True)
    python, [wheel] = environment / "bin/python", tmp_path.glob("*.whl")
    subprocess.run([*uv, "pip", "install", "--no-deps", "--python", python, wheel], check=True)
    # Tests reach no index, so the dependencies are borrowed. The checkout's own .pth isn't read this way.
    [packages] = environment.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    return environment


def python(environment, folder, script):
    """What the script prints."""
    done = subprocess.run([environment / "bin/python", "-c", script], cwd=folder, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_installed_wheel_runs_the_main_job_in_a_users_folder(project, environment):
    [packages] = environment.glob("lib/*/site-packages")

    def run(*command):
        return json.loads(subprocess.run(command, cwd=project.path, capture_output=True, check=True).stdout)

    job = ["run", "--toolset", "text_processing", "--isolate", "--call", "word_count", "--args", '{"text": "a b c d"}']
    assert run(environment / "bin/hermes", *job) == {"words": 4}

    top = "import hermes_runner"
    project.tool("word_count", "return [args['text'], hermes_runner.__file__]", top=top, toolset="text_processing")
    own = ["a b c d", str(packages / "hermes_runner/__init__.py")]
    assert run(environment / "bin/hermes", *job) == run(environment / "bin/hermes-runner", *job) == own
    script = "import hermes_runner; print(hermes_runner.Runner('.').call('word_count', {'text': 'a b c d'}))"
    assert run(environment / "bin/python", "-c", script) == own


SHARED_FUNCTIONS = """
assert api.__file__.startswith(sys.prefix)
assert api.validate_toolset("web") and not api.validate_toolset("mine")
api.create_custom_toolset("mine", "Mine", tools=["word_count"], includes=["terminal"])
api.create_custom_toolset("broken", "Broken", tools=["absent"])
assert api.validate_toolset("mine") and not api.validate_toolset("broken")
assert api.get_toolset_info("mine")["resolved_tools"] == ["process", "terminal", "word_count"]
api.print_toolset_tree("mine")
"""


@pytest.mark.slow
@pytest.mark.parametrize("module", ["toolsets", "hermes_runner"])
def test_toolset_functions_work_in_an_empty_folder_and_leave_it_empty(environment, tmp_path, module):
    empty = tmp_path / "empty"
    empty.mkdir()

    tree = python(environment, empty, f"import sys, {module} as api{SHARED_FUNCTIONS}")

    assert "word_count" in tree and "Run shell commands" in tree
    assert not list(empty.iterdir())


def test_toolsets_module_resolves_the_built_in_toolsets(environment, tmp_path):
    script = """
from toolsets import *
assert get_toolset_names() == sorted(get_all_toolsets()) == sorted(TOOLSETS)
assert resolve_toolset("web") == sorted(get_toolset("web")["tools"])
print(*resolve_multiple_toolsets(["web", "terminal"]))
"""
    assert python(environment, tmp_path, script) == "process terminal web_extract web_search\n"


@pytest.mark.slow
def test_toolsets_module_validates_with_the_current_projects_tools(project, environment):
    project.tool("own")
    (project.path / "toolsets.py").unlink()
    script = "from toolsets import *; create_custom_toolset('mine', 'Mine', ['own']); print(validate_toolset('mine'))"
    assert python(environment, project.path, script) == "True\n"


def test_wheel_takes_no_top_level_name_but_its_own(environment):
    [wheel] = environment.parent.glob("*.whl")

    names = zipfile.ZipFile(wheel).namelist()

    assert [name for name in names if not name.startswith(("hermes_runner", "_hermes_runner", "hermes_sandbox/"))] == []
    assert [name for name in names if name.endswith(".pyc")] == []


def test_registry_can_be_imported_beside_a_projects_own_tools_folder(project, environment):
    project.tool("own")
    script = (
        "import hermes_runner.registry as ours; from tools.registry import registry; print(registry is ours.registry)"
    )

    assert python(environment, project.path, script) == "True\n"


@pytest.mark.slow
def test_tool_can_import_toolsets(project, environment):
    project.tool("subject", "return toolsets.resolve_toolset('terminal')", top="import toolsets")
    script = "import hermes_runner; print(hermes_runner.Runner('.').call('subject', {}))"

    assert python(environment, project.path, script) == '["process", "terminal"]\n'
