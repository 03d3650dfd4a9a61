"""Shell completion under both command names, and an example in every `--help`."""

import os
import re
import shlex
import shutil
import subprocess
import sys

import click
import pytest

from hermes_runner.cli.main import root
from terminal import TAB

BIN = os.path.dirname(sys.executable)
NAMES = {"hermes": "_HERMES_COMPLETE", "hermes-runner": "_HERMES_RUNNER_COMPLETE"}


def commands(command, path=()):
    yield path, command
    if isinstance(command, click.Group):
        for name in command.list_commands(context := click.Context(command)):
            yield from commands(command.get_command(context, name), (*path, name))


COMMANDS = dict(commands(root()))


def complete(project, line):
    words = ["hermes", *line.split(" ")]
    env = {"_HERMES_COMPLETE": "bash_complete", "COMP_WORDS": " ".join(words), "COMP_CWORD": str(len(words) - 1)}
    done = project.hermes(env=env)
    assert (done.returncode, done.stderr) == (0, "")
    return [item.removeprefix("plain,") for item in done.stdout.split()]


def start_up_line(name, shell):
    """As `--help` gives it."""
    shown = subprocess.check_output([os.path.join(BIN, name), "--help"], text=True)
    return next(line.strip() for line in shown.splitlines() if f"{NAMES[name]}={shell}_source {name}" in line)


@pytest.mark.slow
@pytest.mark.parametrize("path", COMMANDS, ids=lambda path: "-".join(("hermes", *path)))
def test_help_has_an_example_that_uses_real_options(project, path):
    shown = project.hermes(*path, "--help").stdout

    examples = re.findall(r"^ +(?:\S+=\S+ )*hermes (.*)", re.split(r"Examples?:\n", shown)[1], re.MULTILINE)
    assert examples
    for words in map(shlex.split, examples):
        used = max((known for known in COMMANDS if tuple(words[: len(known)]) == known), key=len)
        options = {
            option for parameter in COMMANDS[used].params for option in parameter.opts + parameter.secondary_opts
        }
        assert used[: len(path)] == path
        assert {word for word in words if word.startswith("--") and word != "--"} <= options


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("to", ["tools", "toolsets"]),
        ("tools s", ["show", "sync"]),
        ("run --rel", ["--reload"]),
        ("run --toolset su", ["support"]),
        ("serve -t web,su", ["web,support"]),
        ("tools new x -t su", ["support"]),
        ("toolsets tree su", ["support"]),
        ("toolsets validate su", ["support"]),
        ("tools show tick", ["ticket_close", "ticket_search"]),
        ("run --call tick", ["ticket_close", "ticket_search"]),
        ("run -t support --call ", ["ticket_search"]),
        ("--project elsewhere run -t o", ["other"]),
        ("run --project elsewhere -t o", ["other"]),
        ("run --project missing -t ", ["all"]),
    ],
)
def test_names_complete(project, line, expected):
    project.tool("ticket_search", toolset="support")
    project.tool("ticket_close", toolset="admin")
    project.write("elsewhere/toolsets.py", "TOOLSETS['other'] = {}")

    assert complete(project, line) == expected


@pytest.mark.slow
def test_completion_runs_no_user_code_unconfined_and_offers_nothing_a_shell_would_run(project, tmp_path):
    canary = tmp_path / "canary"
    names = ["x_fine", "x$(id)", "x;id", "x\x1b[2J", "x\nplain,y"]
    attempt = f"import contextlib\nwith contextlib.suppress(OSError): open({str(canary)!r}, 'w')"
    project.write("toolsets.py", f"{attempt}\nprint('noise')\nTOOLSETS = dict.fromkeys({names!r}, {{}})")

    assert complete(project, "run -t x") == ["x_fine"]
    assert not canary.exists()


@pytest.mark.slow
@pytest.mark.parametrize(("name", "text"), [("toolsets.py", "TOOLSETS = {"), ("hermes.toml", "memory = 512")])
def test_broken_project_completes_quietly(project, name, text):
    project.write(name, text)

    assert complete(project, "run --call ") == []


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_real_shell_completes_after_the_line_from_help(project, terminal, tmp_path, shell, name):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    project.tool("ticket_search", "return ['completed']", toolset="support")
    env = {"PATH": f"{BIN}:{os.environ['PATH']}", "HOME": str(tmp_path), "TERM": "dumb"}
    screen = terminal(shell, *{"bash": ["--norc"], "zsh": ["-f"], "fish": ["--no-config"]}[shell], env=env)
    screen.type("autoload -U compinit; compinit -u; setopt zle\n" * (shell == "zsh"))
    screen.type(f"{start_up_line(name, shell)}; echo re''ady\n")
    screen.expect("ready")

    screen.type(f"{name} ru{TAB}")
    screen.type(f" --toolset sup{TAB}--call tick{TAB}\n")

    screen.expect('["completed"]')
