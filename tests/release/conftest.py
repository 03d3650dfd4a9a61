"""The release and the current code, each run as a separate program.

Only the release may be looked into. The current code is used through its public surface alone.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent


class Installation:
    def __init__(self, python, folder):
        self.python = Path(python)
        self.folder = folder

    def run(self, *command, cwd=None, input="", status=0):
        """The state folder is beside `cwd`, so two installations share it when they share a project."""
        cwd = cwd or self.folder / "empty"
        cwd.mkdir(exist_ok=True)
        env = {
            "PATH": os.environ["PATH"],
            "HOME": str(cwd.parent / "user"),
            "HERMES_RUNNER_HOME": str(cwd.parent / "state"),
            "LANG": "C.UTF-8",
            "UV_OFFLINE": "1",
        }
        done = subprocess.run(command, cwd=cwd, env=env, input=input, capture_output=True, encoding="utf-8", timeout=90)
        assert done.returncode == status, f"{command}\n{done.stdout}{done.stderr}"
        return done

    def hermes(self, *arguments, **options):
        return self.run(self.python.with_name("hermes"), *arguments, **options)

    def program(self, name, given=None, **options):
        """Run a file of programs/, which reads and prints JSON."""
        done = self.run(self.python, "-I", HERE / "programs" / name, input=json.dumps(given), **options)
        return json.loads(done.stdout)

    def copy_project(self, name):
        return shutil.copytree(HERE / "project", self.folder / name / "project")


@pytest.fixture(scope="session")
def release_folder():
    if "HERMES_RELEASE" not in os.environ:
        pytest.skip("HERMES_RELEASE is not set; .ci/checks/release installs the release and sets it")
    return Path(os.environ["HERMES_RELEASE"])


@pytest.fixture(scope="session")
def release(release_folder, tmp_path_factory):
    return Installation(release_folder / "venv/bin/python", tmp_path_factory.mktemp("release"))


@pytest.fixture(scope="session")
def current(release_folder, tmp_path_factory):
    return Installation(sys.executable, tmp_path_factory.mktemp("current"))


@pytest.fixture(scope="session")
def release_docs(release_folder):
    return {page.name: page.read_text() for page in (release_folder / "source/docs").glob("*.md")}


@pytest.fixture(scope="session")
def surface(release, release_folder, release_docs):
    """The release's commands, configuration keys and error types, from its own tables."""
    page = release_docs["configuration.md"]
    values = re.findall(r"`([^`\n]+)`", page) + re.findall(r"^\w+ = (.*)", page, re.MULTILINE)
    found = release.program("inspect_release.py", list(dict.fromkeys(values)))
    assert Path(found["file"]).is_relative_to(release_folder)
    return found


@pytest.fixture(scope="session")
def release_run(release):
    """The project after the release has made every kind of call in it, and what those calls gave."""
    project = release.copy_project("calls")
    return project, release.program("make_calls.py", cwd=project)


@pytest.fixture(scope="session")
def current_run(current):
    project = current.copy_project("calls")
    return project, current.program("make_calls.py", cwd=project)
