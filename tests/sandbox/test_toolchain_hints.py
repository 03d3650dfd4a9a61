"""A toolchain that fails in a sandbox gets a hint, and works once that is followed."""

import os

import pytest

from machines import add_executor
from support import call

INSTALLED = {"cargo": os.path.expanduser("~/.rustup/toolchains"), "mvn": "/etc/maven/m2.conf"}


@pytest.mark.slow
@pytest.mark.parametrize("program", INSTALLED)
def test_following_the_hint_makes_it_work(project, program):
    if not os.path.exists(INSTALLED[program]):
        pytest.skip(f"there is no {INSTALLED[program]}")
    add_executor(project, "builder")
    arguments = {"code": f"value = subprocess.run('{program} --version', shell=True, check=True).returncode"}
    project.configure("[sandbox.builder]\nsubprocess = true")

    hint = call(project.runner(), "builder", arguments)["hint"]
    project.configure(hint.partition("\n")[2] + "\nsubprocess = true")

    assert call(project.runner(), "builder", arguments) == {"value": 0}


def test_terminal_gives_the_hint_with_a_failed_commands_output(project, tmp_path, monkeypatch):
    monkeypatch.setenv("RUSTUP_HOME", str(tmp_path))
    runner = project.runner("terminal")
    command = "echo 'error: rustup could not choose a version of cargo to run'; exit {}"

    assert f'RUSTUP_HOME = "{tmp_path}"' in call(runner, "terminal", {"command": command.format(1)})["hint"]
    assert "hint" not in call(runner, "terminal", {"command": command.format(0)})
