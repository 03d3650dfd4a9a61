"""docs/architecture.md lists the modules that each trusted process loads. Run this file as a script to update it."""

import contextlib
import os
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import pytest

from support import REPOSITORY, Project

DOC = REPOSITORY / "docs/architecture.md"
TABLE = re.compile(r"^\| Process \| Folder \| Modules \|\n(\|.*\n)*", re.MULTILINE)
PACKAGES = {"hermes_sandbox": REPOSITORY / "sandbox", "hermes_runner": REPOSITORY}

# This runs first in the launcher and in the gateway. Forks inherit it, and take the next of `names`.
RECORDER = """
import os, sys, traceback

names = {names!r}

def record(modules):
    with open({log!r}, "a") as log:
        log.write("".join(f"{{names[0]}} {{name}}\\n" for name in modules if name.startswith("hermes_")))

def is_locking_down():
    return any(frame.f_globals["__name__"].endswith(".lockdown") for frame, _ in traceback.walk_stack(sys._getframe()))

class Finder:
    def find_spec(self, name, *_):
        if names and (names[0] != "worker" or is_locking_down()):
            record([name])

def forked():
    del names[:1]
    if names:
        record(sys.modules)

sys.meta_path.insert(0, Finder())
os.register_at_fork(after_in_child=forked)
"""

HOST = """
import json, sys
from hermes_runner import Runner
from hermes_sandbox.parent import gateway_link, launcher

project, for_launcher, for_gateway = sys.argv[1:]
launcher._BOOTSTRAP = for_launcher + launcher._BOOTSTRAP
gateway_link._BOOTSTRAP = for_gateway + gateway_link._BOOTSTRAP
with Runner(project, ["test"]) as runner:
    # The schema needs jsonschema, so the launcher preloads that for the worker that follows the crash.
    assert "error" in json.loads(runner.call("crasher", {"crash": True}))
    for name in ("crasher", "with_secret"):
        assert json.loads(runner.call(name, {})) == {}
print(*(name for name in sys.modules if name.startswith("hermes_")))
"""


def measure(project):
    """For each process, the modules that it has loaded or inherited."""
    parameters = {"type": "object", "properties": {"crash": {"not": {"type": "string"}}}}
    project.tool("crasher", "return os._exit(1) if args else {}", top="import os", parameters=parameters)
    project.tool("with_secret")
    project.configure('[sandbox.with_secret]\nsubprocess = true\nsecrets = { TOKEN = ["localhost:443"] }')
    log = project.path.parent / "modules.log"
    recorders = [
        RECORDER.format(names=names, log=str(log)) for names in (["launcher", "keeper", "worker"], ["gateway"])
    ]
    host = subprocess.run(
        [sys.executable, "-c", HOST, project.path, *recorders],
        env={**os.environ, "TOKEN": "a-token-for-this-test"},
        stdout=subprocess.PIPE,
        text=True,
        check=True,
        timeout=60,
    )
    loaded = defaultdict(set, runner=set(host.stdout.split()))
    for process, name in map(str.split, log.read_text().splitlines()):
        loaded[process].add(name)
    assert loaded.keys() == {"runner", "launcher", "keeper", "worker", "gateway"}
    return loaded


def file_of(module):
    path = PACKAGES[module.partition(".")[0]].joinpath(*module.split("."))
    return path / "__init__.py" if path.is_dir() else path.with_suffix(".py")


def listed(files):
    return ", ".join(f"`{file.stem}`" for file in sorted(files))


def rows(process, modules):
    folders = defaultdict(set)
    for module in modules:
        file = file_of(module)
        # Whether the portable fallbacks load depends on the kernel's build options.
        if file.stem != "__init__" and ".portable" not in module:
            folders[file.parent, "/".join(module.split(".")[:-1])].add(file)
    whole = []
    for (folder, name), files in sorted(folders.items(), key=lambda item: item[0][1]):
        others = set(folder.glob("*.py")) - files - {folder / "__init__.py"}
        if not others:
            whole.append(f"`{name}/`")
        else:
            shown = f"All but {listed(others)}" if len(others) < len(files) else listed(files)
            yield f"| {process} | `{name}/` | {shown} |\n"
            process = ""
    if whole:
        yield f"| {process} | {', '.join(whole)} | All |\n"
    if not folders:
        yield f"| {process} | | None |\n"


def table(loaded):
    processes = {
        "Launcher": loaded["launcher"],
        "A keeper adds": loaded["keeper"] - loaded["launcher"],
        "A new worker adds, before lock-down": loaded["worker"] - loaded["keeper"],
        "Gateway": loaded["gateway"],
        "Runner": loaded["runner"],
    }
    lines = [row for process, modules in processes.items() for row in rows(process, modules)]
    return "".join(["| Process | Folder | Modules |\n|---|---|---|\n", *lines])


@pytest.mark.slow
@pytest.mark.core
@pytest.mark.skipif(sys.platform != "linux", reason="The list is of the modules that Linux needs.")
def test_architecture_lists_the_modules_that_trusted_processes_load(project):
    documented = TABLE.search(DOC.read_text())[0]
    assert documented == table(measure(project)), (
        "If these processes should load this code, run `python tests/test_trusted_modules.py` to update the list."
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, contextlib.closing(Project(Path(scratch, "project"))) as made:
        os.environ["HERMES_RUNNER_HOME"] = f"{scratch}/state"
        DOC.write_text(TABLE.sub(table(measure(made)), DOC.read_text()))
