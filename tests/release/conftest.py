"""Each release and the current code, each run as a separate program.

Only a release may be looked into. The current code is used through what that release's user docs show, and no more.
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
RELEASES = ("f2f0a1d", "32eec1f")


class Installation:
    def __init__(self, python, folder, release):
        self.python = Path(python)
        self.folder = folder
        self.release = release  # the one that is, or that is compared with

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
        project = shutil.copytree(HERE / "project", self.folder / name / "project")
        for release in RELEASES[1 : RELEASES.index(self.release) + 1]:
            shutil.copytree(HERE / f"added_in_{release}", project, dirs_exist_ok=True)
        return project


@pytest.fixture(scope="session", params=RELEASES)
def release_folder(request):
    if "HERMES_RELEASES" not in os.environ:
        pytest.skip("HERMES_RELEASES is not set; .ci/checks/release installs the releases and sets it")
    return Path(os.environ["HERMES_RELEASES"], request.param)


@pytest.fixture(scope="session")
def release(release_folder, tmp_path_factory):
    return Installation(release_folder / "venv/bin/python", tmp_path_factory.mktemp("release"), release_folder.name)


@pytest.fixture(scope="session")
def current(release_folder, tmp_path_factory):
    return Installation(sys.executable, tmp_path_factory.mktemp("current"), release_folder.name)


@pytest.fixture(scope="session")
def release_docs(release_folder):
    """The pages for users."""
    pages = (release_folder / "source/docs").glob("*.md")
    return {page.name: page.read_text() for page in pages if page.name not in ("architecture.md", "reliability.md")}


@pytest.fixture(scope="session")
def documented(release_docs):
    """Every word that those pages set as code."""
    code = re.findall(r"```.*?```|`[^`]+`", "\n".join(release_docs.values()), re.DOTALL)
    return set(re.findall(r"\w+", " ".join(code)))


@pytest.fixture(scope="session")
def surface(release, release_folder, release_docs):
    """The release's commands, configuration keys and error types, from its own tables."""
    page = release_docs["configuration.md"]
    examples = re.findall(r"```toml\n(.*?)```", "\n".join(release_docs.values()), re.DOTALL)
    values = re.findall(r"`([^`\n]+)`", page) + re.findall(r"^\w+ = (.*)", "".join(examples), re.MULTILINE)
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
