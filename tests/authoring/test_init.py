"""`hermes init` leaves a project that works, and touches nothing that was there."""

import json
import re
import shlex
import subprocess
import sys

import pytest

from hermes_runner.config import reader
from hermes_sandbox.policy import Limits

FILES = ["hermes.toml", "tools/greet.py", "tests/test_greet.py", ".gitignore"]


@pytest.mark.slow
def test_new_project_validates_and_passes_its_test_with_no_warning(project, run_pytest):
    made = project.hermes("init")

    assert (made.returncode, made.stderr) == (0, "")
    assert re.findall(r"^created +(.*)", made.stdout, re.MULTILINE) == FILES
    assert "hermes-runner in pytest's environment" in made.stdout
    validated = project.hermes("toolsets", "validate")
    assert (validated.returncode, validated.stderr) == (0, "")
    assert re.fullmatch(r"OK: \d+ tools\.\n", validated.stdout)
    tested = run_pytest()
    assert re.search(r"= 1 passed in ", tested.stdout), tested.stdout


@pytest.mark.slow
def test_commands_that_it_suggests_work(project):
    suggested = re.findall(r"^  hermes (.*)", project.hermes("init").stdout, re.MULTILINE)

    called, added = (project.hermes(*shlex.split(command)) for command in suggested)

    assert (json.loads(called.stdout), called.stderr) == ({"greeting": "Hello, world!"}, "")
    assert added.returncode == 0


@pytest.mark.slow
def test_pytest_commands_name_the_runners_python_when_it_is_not_on_the_path(project, tmp_path):
    shown = project.hermes("init", env={"PATH": str(tmp_path)}).stdout

    run, install = map(shlex.split, re.findall(r"^  (.*pytest)$", shown, re.MULTILINE))

    assert run[0] == install[0] == sys.executable
    assert "1 passed" in subprocess.check_output(run, cwd=project.path, text=True, timeout=100)


@pytest.mark.slow
def test_every_commented_setting_is_valid_and_the_limits_are_the_defaults(project):
    project.hermes("init")
    text = (project.path / "hermes.toml").read_text()

    project.configure(re.sub(r"^# (?=\[|\w+ = )", "", text, flags=re.MULTILINE))

    settings = reader.load(project.path)
    assert settings.limits == vars(Limits())
    assert settings.config_for("greet", builtin=False).subprocess


@pytest.mark.slow
@pytest.mark.parametrize("path", [*FILES, "toolsets.py"])
def test_existing_file_is_kept_and_the_project_still_validates(project, path):
    file = project.write(path, b"# mine\r\n")

    made = project.hermes("init")

    assert made.returncode == 0
    assert re.search(rf"kept +{path}", made.stdout)
    assert file.read_bytes() == b"# mine\r\n"
    assert project.hermes("toolsets", "validate").returncode == 0


@pytest.mark.slow
def test_link_that_leads_nowhere_is_not_written_through(project, tmp_path):
    (project.path / "hermes.toml").symlink_to(tmp_path / "elsewhere")

    assert project.hermes("init").returncode == 0
    assert not (tmp_path / "elsewhere").exists()


@pytest.mark.slow
@pytest.mark.parametrize("before", [["init"], ["init", "--project"]])
def test_folder_is_made_if_need_be(project, before):
    made = project.hermes(*before, "我的 项目/tools one")

    assert "cd '我的 项目/tools one'" in made.stdout
    assert all((project.path / "我的 项目/tools one" / path).is_file() for path in FILES)


@pytest.mark.slow
def test_failure_names_the_file_and_leaves_nothing(project):
    project.write("tests", "a file, not a folder")

    made = project.hermes("init")

    assert made.returncode == 2
    assert "tests/test_greet.py can't be written" in made.stderr
    assert [path.name for path in project.path.iterdir()] == ["tests"]
