"""The kinds of machine on which the guards are tried, and a runner on each."""

import contextlib
import importlib.util
import json
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from support import REPOSITORY, Project

NOBODY = 65534
DOCKER = "unshare,setns,mount,pidfd_getfd"
NO_LANDLOCK = "landlock_create_ruleset"
_NEEDED = ("click", "msgpack", "psutil", "pyseccomp", "dotenv", "rich", "pygments", "markdown_it", "mdurl")


@dataclass(frozen=True)
class Machine:
    user: str = "any"
    refused: str = ""
    landlock_abi: str = ""
    confinement: str = "strict"

    @property
    def has_landlock(self):
        return NO_LANDLOCK not in self.refused


MACHINES = {
    "root": Machine(user="root"),
    "user": Machine(user="ordinary"),
    "no_namespaces": Machine(refused=DOCKER),
    "user_no_namespaces_abi1": Machine(user="ordinary", refused=DOCKER, landlock_abi="1"),
    "abi1": Machine(refused=DOCKER, landlock_abi="1"),
    "abi3": Machine(refused=DOCKER, landlock_abi="3"),
    "abi4": Machine(refused=DOCKER, landlock_abi="4"),
    "no_landlock": Machine(refused=f"{DOCKER},{NO_LANDLOCK}", confinement="best-effort"),
}
NOTHING_OF_LINUX = Machine(
    refused=f"{DOCKER},{NO_LANDLOCK},seccomp,prctl,capset,pidfd_open,pidfd_send_signal", confinement="best-effort"
)

# It is the current user's, since another user may get another Python.
_USUAL = "root" if os.geteuid() == 0 else "no_namespaces"


def machine_rows(names=MACHINES, usual=()):
    """Parameters for a fixture. `make test` has two unlike machines, and the usual one gets the marks in `usual`."""
    marks = {_USUAL: usual, "user_no_namespaces_abi1": ()}
    return [pytest.param(name, marks=marks.get(name, pytest.mark.slow)) for name in names]


class Site:
    """A project on one machine, in a folder that its user can enter."""

    def __init__(self, machine, cleanup):
        if machine.user == "root" and os.geteuid():
            pytest.skip("the tests are not running as root")
        self.machine = machine
        self.uid = NOBODY if machine.user == "ordinary" and not os.geteuid() else os.geteuid()
        self.folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="guards-"))).resolve()
        self.project = cleanup.enter_context(contextlib.closing(Project(self.folder / "project")))
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.folder),
            "HERMES_RUNNER_HOME": str(self.folder / "state"),
            "HERMES_RUNNER_LANDLOCK_ABI": machine.landlock_abi,
        }
        self._python = sys.executable if self.uid == os.geteuid() else self._install_for_nobody()

    def _install_for_nobody(self):
        """Root's Python and packages are often in a folder that only root can enter."""
        for python in filter(os.path.exists, (os.path.realpath(sys.executable), "/usr/bin/python3")):
            with contextlib.suppress(PermissionError):
                if not subprocess.call([python, "-Ic", "import tomllib"], user=NOBODY, cwd="/"):
                    break
        else:
            pytest.skip("there is no Python 3.11 or later that an ordinary user can run")
        packages = self.folder / "site-packages"
        packages.mkdir()
        origins = (Path(importlib.util.find_spec(name).origin) for name in _NEEDED)
        own = (REPOSITORY / name for name in ("hermes_runner", "sandbox/hermes_sandbox", "tools", "toolsets.py"))
        for path in (*own, *(origin.parent if origin.stem == "__init__" else origin for origin in origins)):
            (shutil.copytree if path.is_dir() else shutil.copy)(path, packages / path.name)
        self.env["PYTHONPATH"] = str(packages)
        return python

    def hand_over(self, folder):
        """So that only the sandbox stands between the user and these files."""
        os.lchown(folder, self.uid, -1)
        for parent, folders, files in os.walk(folder):
            for name in (*folders, *files):
                with contextlib.suppress(FileNotFoundError):  # a live runner's own, and so the user's already
                    os.lchown(os.path.join(parent, name), self.uid, -1)

    def start(self, *arguments):
        self.hand_over(self.folder)
        as_host = [sys.executable, str(Path(__file__).with_name("as_host.py")), str(self.uid), self.machine.refused]
        command = [*as_host, self._python, "-Pm", "hermes_runner"]
        with open(self.folder / "stderr", "a") as stderr:
            return self.project.start(*arguments, command=command, env=self.env, stderr=stderr)

    def hermes(self, *arguments):
        return self.start(*arguments).communicate()[0]

    def session(self, *flags):
        """Returns a function that calls a tool, through `--jsonl`."""
        process = self.start("run", "-t", "test", "--jsonl", "--confinement", self.machine.confinement, *flags)

        def call(name, **arguments):
            print(json.dumps({"name": name, "arguments": arguments}), file=process.stdin, flush=True)
            line = process.stdout.readline()
            assert line, (self.folder / "stderr").read_text()
            return json.loads(line)["result"]

        call.pid = process.pid
        return call


EXECUTE = """
names = dict(globals(), **args)
exec(args["code"], names)
return {"value": names.get("value")}
"""
IMPORTS = """
import ctypes, fcntl, os, resource, shutil, signal, socket, subprocess, sys, tempfile, threading, time
from pathlib import Path

def libc(name, *arguments):
    if (result := getattr(ctypes.CDLL(None, use_errno=True), name)(*arguments)) == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
"""


def add_executor(project, name):
    """A tool that runs the test's `code`, with its other arguments as variables, and returns `value`."""
    project.tool(name, EXECUTE, top=IMPORTS)
