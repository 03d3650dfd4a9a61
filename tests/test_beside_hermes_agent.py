"""The runner and real Hermes Agent in one environment, whichever was installed first, and editable or not.

HERMES_AGENT_PYTHON names an environment that has Hermes Agent. Its files are installed again here, with no index.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from importlib.metadata import distributions
from pathlib import Path

import pytest

from support import REPOSITORY

PYTHON = os.environ.get("HERMES_AGENT_PYTHON")

pytestmark = pytest.mark.skipif(not PYTHON, reason="HERMES_AGENT_PYTHON names no environment with hermes-agent")

# As with setuptools, an editable Hermes Agent is found by a finder that comes after all of the path.
EDITABLE_FINDER = """
import sys
from importlib.machinery import PathFinder

class Finder:
    def find_spec(name, path=None, target=None):
        return None if path else PathFinder.find_spec(name, [{source!r}])

sys.meta_path.append(Finder)
"""


class Environment:
    def __init__(self, path):
        self.path = path
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", path], check=True)
        [self.packages] = path.glob("lib/*/site-packages")

    def uv(self, verb, *arguments):
        python = f"--python={self.path}/bin/python"
        uv = [sys.executable, "-m", "uv", "--offline", "--quiet", f"--cache-dir={self.path.parent}/cache"]
        subprocess.run([*uv, "pip", verb, python, *arguments], check=True)

    def run(self, name, *arguments, cwd=None, status=0):
        home = self.path / "home"
        home.mkdir(exist_ok=True)
        env = {"PATH": os.defpath, "HOME": str(home), "LANG": "C.UTF-8", "HERMES_DISABLE_LAZY_INSTALLS": "1"}
        command = [self.path / "bin" / name, *arguments]
        done = subprocess.run(command, cwd=cwd or home, env=env, input="", capture_output=True, text=True, timeout=100)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr


@pytest.fixture(scope="module")
def agent():
    [packages] = Path(PYTHON).parent.parent.glob("lib/*/site-packages")
    [found] = distributions(name="hermes-agent", path=[str(packages)])
    return found


@pytest.fixture(scope="module")
def agent_files(agent):
    """What Hermes Agent has in site-packages, less the installer's own notes."""
    own = (file for file in agent.files if file.parts[0] != ".." and file.suffix != ".pyc")
    return {str(file): file.read_binary() for file in own if file.name not in ("RECORD", "INSTALLER", "REQUESTED")}


@pytest.fixture(scope="module")
def wheels(agent, agent_files, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shared")
    for kind, target in (("wheel", "wheel:standard"), ("editable", "wheel:editable")):
        build = [sys.executable, "-m", "hatchling", "build", "-t", target, "-d", folder / kind]
        subprocess.run(build, cwd=REPOSITORY, check=True)
    with zipfile.ZipFile(folder / f"hermes_agent-{agent.version}-py3-none-any.whl", "w") as wheel:
        for name, content in agent_files.items():
            wheel.writestr(name, content)
        wheel.writestr(f"hermes_agent-{agent.version}.dist-info/RECORD", "".join(f"{n},,\n" for n in agent_files))
    return {"agent": next(folder.glob("*.whl")), **{path.parent.name: path for path in folder.glob("*/*.whl")}}


def install(wheels, agent, name, *order):
    environment = Environment(wheels["agent"].parent / name)
    for each in order:
        environment.uv("install", "--no-deps", "--link-mode=copy", wheels[each])
    # The dependencies are borrowed through links, so that the environment has one Hermes Agent and one runner.
    taken = set(agent.read_text("top_level.txt").split())
    for lender in (Path(agent.locate_file("")), Path(sysconfig.get_path("purelib"))):
        offered = {path: re.split("[-.]", path.name)[0] for path in lender.iterdir()}
        for path, name in offered.items():
            if name not in taken and "hermes" not in name and name != "__pycache__" and path.suffix != ".pth":
                (environment.packages / path.name).symlink_to(path)
        taken.update(offered.values())
    return environment


@pytest.fixture(scope="module", params=["agent wheel", "wheel agent", "agent editable"])
def shared(request, wheels, agent):
    return install(wheels, agent, request.param.replace(" ", "-"), *request.param.split())


def changed_files(environment, agent_files):
    return [name for name, content in agent_files.items() if (environment.packages / name).read_bytes() != content]


def test_hermes_agent_keeps_its_files_and_its_modules(shared, agent_files):
    script = "import tools.registry, toolsets; print(tools.registry.__file__, toolsets.__file__)"

    assert changed_files(shared, agent_files) == []
    assert shared.run("python", "-c", script) == f"{shared.packages}/tools/registry.py {shared.packages}/toolsets.py\n"


def test_hermes_is_hermes_agents_but_for_run_and_runner(shared, project):
    count = ["run", "-t", "text_processing", "--call", "word_count", "--args", '{"text": "a b"}']

    assert "Built-in toolsets" in shared.run("hermes", "tools", "list")
    assert "hermes-runner" not in shared.run("hermes", "--help")
    assert shared.run("hermes", *count) == shared.run("hermes", "--project", project.path, *count) == '{"words": 2}\n'
    assert json.loads(shared.run("hermes", "runner", "status", "--json"))["runners"] == []
    assert "word_count" in shared.run("hermes-runner", "tools", "list")


def test_workers_get_our_registry_and_no_tool_of_hermes_agent(shared, project):
    body = "return [type(registry).__module__, importlib.util.find_spec('tools.file_tools')]"
    project.tool("subject", body, top="import importlib.util")

    said = shared.run("hermes", "run", "-t", "test", "--call", "subject", cwd=project.path)

    assert json.loads(said) == ["hermes_runner.registry", None]


def test_advice_names_the_command_that_works(shared, project):
    project.tool("subject", top="import absent")

    assert "`hermes-runner toolsets list`" in shared.run("hermes", "run", status=2)
    assert "hermes-runner tools sync" in shared.run("hermes-runner", "tools", "sync", "--help").partition("Example")[2]
    script = "import hermes_runner; print(hermes_runner.Runner('.').call('subject', {}))"
    assert "`hermes-runner tools sync`" in shared.run("python", "-c", script, cwd=project.path)
    assert shared.run("hermes-runner", "serve", "-t", "web") == ""  # Only HTTP needs the SDK.
    assert "an environment of its own" in shared.run("hermes-runner", "serve", "-t", "web", "--http", "0", status=2)


@pytest.mark.parametrize("ours", ["wheel", "editable"])
def test_editable_hermes_agent_keeps_its_modules(wheels, agent, tmp_path, ours):
    environment = install(wheels, agent, f"source-{ours}", ours)
    shutil.unpack_archive(wheels["agent"], tmp_path / "source", "zip")
    (environment.packages / "agent_finder.py").write_text(EDITABLE_FINDER.format(source=str(tmp_path / "source")))
    script = "import tools, toolsets; print(tools.__file__, toolsets.__file__)"
    alone = environment.run("python", "-c", script).split()

    (environment.packages / "__editable__.hermes_agent.pth").write_text("import agent_finder")

    assert [Path(file).is_relative_to(REPOSITORY) or "hermes_runner" in file for file in alone] == [True, True]
    assert (
        environment.run("python", "-c", script)
        == f"{tmp_path}/source/tools/__init__.py {tmp_path}/source/toolsets.py\n"
    )


def test_uninstalling_takes_only_the_launcher_from_hermes_agent(wheels, agent, agent_files):
    environment = install(wheels, agent, "uninstalled", "agent", "wheel")

    environment.uv("uninstall", "hermes-runner")

    assert changed_files(environment, agent_files) == []
    assert not (environment.path / "bin/hermes").exists()
    environment.uv("install", "--no-deps", "--reinstall", wheels["agent"])
    assert "Built-in toolsets" in environment.run("hermes", "tools", "list")
