"""A toolchain that fails in a sandbox gets a hint, and works once that is followed."""

import os

import pytest

from machines import add_executor
from support import call

INSTALLED = {"cargo": os.path.expanduser("~/.rustup/toolchains"), "mvn": "/etc/maven/m2.conf"}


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
