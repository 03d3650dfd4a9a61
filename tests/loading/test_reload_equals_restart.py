"""After any edit to hermes.toml or .env, a runner that reloaded does what a new one does."""

import contextlib
import random
import socket
import sys
from pathlib import Path

import pytest
import tomlkit
import trustme

from hermes_runner import Runner
from hermes_runner.config import reader
from support import call, eventually

SITE = ".venv/lib/python{}.{}/site-packages".format(*sys.version_info)
SERVER = Path(__file__).parents[1] / "sources/small_server.py"

PROBE = """
def works(action):
    try:
        action()
    except (OSError, ImportError, ToolError):
        return False
    return True

return {
    "variables": {name: os.environ.get(name) for name in ("ONE", "TWO", "MINE", "SET", "SECRET", "OWN_SECRET")},
    "trusts_more": "SSL_CERT_FILE" in os.environ,
    "home": os.environ["HOME"] if "/scratch/" not in os.environ["HOME"] else "temporary",
    "cwd": os.getcwd(),
    "reads": [name for name in ("a", "b") if works(lambda: os.listdir(f"{ROOT}/{name}"))],
    "writes": [name for name in ("a", "b") if works(lambda: open(f"{ROOT}/{name}/file", "w").close())],
    "imports": works(lambda: __import__("extra")),
    "starts": works(lambda: subprocess.run(["true"])),
    "connects": works(lambda: socket.socket(socket.AF_UNIX).connect(f"{ROOT}/sockets/s")),
    "listens": works(lambda: socket.create_server(("127.0.0.1", 0)).close()),
    "calls": [name for name in ("first", "second") if works(lambda: call_tool(name))],
    "open_files": resource.getrlimit(resource.RLIMIT_NOFILE),
    "count": args["count"],
}
"""

LIMITS = {
    **{key: ["41s", "42s"] for key in ("timeout", "cpu", "load_timeout")},
    **{key: ["300MB", "400MB"] for key in ("memory", "output", "input", "disk")},
    **{key: [70, 80] for key in ("processes", "open_files")},
}
SWITCH = [True, False]
VALUES = {
    ("limits",): LIMITS,
    ("sandbox", "probe"): {
        **LIMITS,
        "read": [["a"], ["a", "b"]],
        "write": [["a"], ["b"]],
        "hide": [["*.pem"], ["private/"]],
        "env": [["ONE"], ["ONE", "MINE"], ["MINE"], ["TWO", "MINE"]],
        "from_session": [["MINE"]],
        "set_env": [{"SET": "1"}, {"SET": "2"}],
        "python_path": [["lib"]],
        "network": [["localhost:1"], ["localhost:2"]],
        "sockets": [["sockets/s"]],
        "listen": [[0], [3000], True],
        "calls": [True, ["imported"], ["small"]],
        "workers": [1, 2],
        "concurrency": [1, 3],
        "idle_timeout": ["10m", "20m"],
        "home": ["h1", "h2"],
        "cwd": ["a", "b"],
        "secrets": [{"SECRET": ["localhost:3"]}, {"OWN_SECRET": ["localhost:3"]}, {"OWN_SECRET": ["localhost:4"]}],
        "http": [["GET http://localhost:3/a"], ["GET http://localhost:3/b"]],
        **dict.fromkeys(("subprocess", "fresh", "per_session", "approve", "workspace"), SWITCH),
    },
    ("sandbox", "small"): {
        "command": [["python", "server.py"], ["python", "server.py", "stateless"]],
        "prefix": ["s_"],
        "inherit_cwd": SWITCH,
    },
    ("sandbox", "imported"): {"import": [["functions:first"], ["functions:second"]], "python_path": [["lib"]]},
    ("tool", "probe"): {**{key: LIMITS[key] for key in ("timeout", "cpu", "output")}, "approve": SWITCH},
    ("client", "team"): {"token_env": ["ONE", "TWO"], "toolsets": [["test"], ["file"]]},
    ("runner",): {
        "confinement": ["strict", "best-effort"],
        "max_workers": [1, 50],
        "queue_timeout": ["1m", "2m"],
        "plugins": [["acme"]],
        "tool_dirs": [["more"]],
        "workspace": ["w1", "w2"],
        "approval_timeout": ["1m", "2m"],
        "cgroup": [False],  # A change to true is refused, which tests/guest shows.
        "proxy": ["http://localhost:5"],
        "no_proxy": [["localhost"]],
        "ca_bundle": ["ca.pem"],
        **dict.fromkeys(("coerce", "log_arguments"), SWITCH),
    },
    ("model",): {"name": ["a"], "base_url": ["http://localhost:6"], "api_key_env": ["ONE"], "options": [{"seed": 1}]},
    ("dotenv",): {name: ["first-value", "second-value"] for name in ("ONE", "TWO", "SECRET")},
}
ALWAYS_SET = ("token_env", "command", "import", "python_path")


def test_every_key_is_edited():
    edited = {(section[0], key) for section, keys in VALUES.items() for key in keys}
    assert edited >= {(kind, key) for kind, keys in reader.SECTIONS.items() for key in keys}


@pytest.fixture
def furnished(project):
    imports = "import os, resource, socket, subprocess\nfrom hermes_runner import ToolError, call_tool"
    top = f"{imports}\nROOT = {str(project.path)!r}"
    project.tool("probe", PROBE, top=top, parameters={"type": "object", "properties": {"count": {"type": "integer"}}})
    project.write("server.py", SERVER.read_text())
    project.write("lib/extra.py", "")
    project.write("lib/functions.py", "def first() -> int: return 1\ndef second() -> int: return 2")
    project.write("more/other.py", "from hermes_runner import tool\n@tool(toolset='x')\ndef other() -> int: return 1")
    project.write(f"{SITE}/acme-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: acme\nVersion: 1\n")
    project.write(f"{SITE}/acme-1.dist-info/entry_points.txt", "[hermes_agent.plugins]\nacme = acme\n")
    project.write(f"{SITE}/acme.py", "def register(ctx): ctx.register_tool('acme', 'acme', {}, lambda _: [])")
    project.write("ca.pem", trustme.CA().cert_pem.bytes())
    for folder in ("a", "b", "sockets"):
        (project.path / folder).mkdir()
    with socket.socket(socket.AF_UNIX) as listener:
        with contextlib.chdir(project.path):
            listener.bind("sockets/s")
        listener.listen(4096)
        yield project


def save(project, chosen):
    document = {}
    for (section, key), value in chosen.items():
        table = document
        for name in section:
            table = table.setdefault(name, {})
        table[key] = value
    variables = "".join(f"{name}={value}\n" for name, value in document.pop("dotenv", {}).items())
    for name, text in ((".env", variables), ("hermes.toml", tomlkit.dumps(document))):
        project.write("draft", text).replace(project.path / name)


def is_contradictory(chosen):
    section = {key: value for (names, key), value in chosen.items() if names == ("sandbox", "probe")}
    if section.get("fresh") and ("home" in section or section.get("concurrency", 1) > 1):
        return True
    return "from_session" in section and ("MINE" not in section.get("env", ()) or section.get("per_session") is False)


class Subject:
    def __init__(self, project, **options):
        self.asked = []
        self.runner = Runner(project.path, approve=lambda *call: self.asked.append(call) or True, **options)
        self.session = self.runner.session("alice", env={"MINE": "hers", "OWN_SECRET": "her-own-secret"})

    def behaviour(self):
        self.asked.clear()
        results = [call(caller, "probe", {"count": "3"}) for caller in (self.runner, self.session)]
        catalog, supervisor = self.runner.catalog, self.runner._runtime.backend.supervisor
        return {
            "results": [{key: value for key, value in each.items() if key != "session_notice"} for each in results],
            "asked": list(self.asked),
            "definitions": self.session.definitions(),
            "settings": self.runner.settings,
            "tools": {name: (tool.limits, tool.needs_approval) for name, tool in catalog.tools.items()},
            "sandboxes": {name: each.spec for name, each in catalog.sandboxes.items()},
            "queueing": (supervisor.queue_timeout, supervisor.scheduler._max_workers),
        }


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2))])
@pytest.mark.timeout(600)
def test_reload_gives_what_a_restart_gives(furnished, seed):
    """Every key is set in one round, and changed or removed in the next."""
    project, dice, said = furnished, random.Random(seed), []
    keys = [(section, key) for section, table in VALUES.items() for key in table]
    chosen = {(section, key): VALUES[section][key][0] for section, key in keys if key in ALWAYS_SET}
    save(project, chosen)
    reloading = Subject(project, reload=True, on_warning=said.append)
    edits, compared = dice.sample(keys, len(keys)) + dice.sample(keys, len(keys)), 0
    at_once = 24 if seed == 0 else 6
    with reloading.runner:
        for start in range(0, len(edits), at_once):
            for section, key in edits[start : start + at_once]:
                before = dict(chosen)
                if (section, key) in chosen and key not in ALWAYS_SET and dice.random() < 0.6:
                    del chosen[section, key]
                else:
                    chosen[section, key] = dice.choice(VALUES[section][key])
                if is_contradictory(chosen):
                    chosen = before  # A restart would refuse it.
            said.clear()
            save(project, chosen)
            restarted = Subject(project, on_warning=lambda _: None)
            with restarted.runner:
                eventually(lambda: any(text.startswith("Reloaded") for text in said), 100)
                eventually(lambda expected=restarted.runner.settings: reloading.runner.settings == expected)
                assert reloading.behaviour() == restarted.behaviour()
                compared += 1
    assert compared >= 6
