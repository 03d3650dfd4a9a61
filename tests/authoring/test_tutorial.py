"""Pages that say what to type are followed to the letter: files are written, commands run, and output compared."""

import os
import re
import socket
import subprocess
import sys
from importlib import metadata

import pytest

from support import REPOSITORY, eventually

# A sentence that ends "put this in `FILE`:" or "add this to `FILE`:", if there is one, and the block below it.
BLOCK = re.compile(
    r"(?:(put|add) this (?:in|to) `([^`]+)`[^:\n]*:\n\n)?```(\w+)\n(.*?)```\n", re.IGNORECASE | re.DOTALL
)
PORT_IN_THE_TEXT = "8750"


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def offer_installed_requests(wheelhouse):
    installed = metadata.distribution("requests")
    files = {str(file): file.read_text("utf-8") for file in installed.files if file.suffix == ".py"}
    wheelhouse.wheel("requests", installed.version, files=files)


@pytest.mark.slow
@pytest.mark.parametrize("page", ["tutorial.md", "writing-tools.md", "mcp-servers.md", "reference.md"])
def test_tutorial_does_what_it_says(page, project, wheelhouse):
    offer_installed_requests(wheelhouse)
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    text = (REPOSITORY / "docs" / page).read_text("utf-8").replace(PORT_IN_THE_TEXT, str(port))
    env = {name: value for name, value in os.environ.items() if not name.startswith(("PYTEST_", "TICKET_"))}
    env["PATH"] = f"{os.path.dirname(sys.executable)}:{env['PATH']}"
    (project.path / "tools").mkdir()
    ran = 0

    for verb, file, language, body in BLOCK.findall(text):
        if file:
            with open(project.path / file, "w" if verb.lower() == "put" else "a", encoding="utf-8") as written:
                written.write(body)
        for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", body * (language == "console"), re.MULTILINE):
            ran += 1
            if command.endswith("&"):
                project.start(command=["sh", "-c", f"exec {command[:-1]}"], env=env)
                eventually(lambda: is_listening(port))
                continue
            process = project.start(command=["sh", "-c", command], env=env, stderr=subprocess.STDOUT)
            printed, _ = process.communicate(timeout=100)
            pattern = ".*".join(map(re.escape, shown.strip().split("…")))
            assert re.fullmatch(pattern, printed.strip(), re.DOTALL), f"$ {command}\n{printed}"
            assert process.returncode == ('"error_type"' in shown or "\nerror: " in shown), f"$ {command}\n{printed}"

    assert ran == text.count("\n$ ") > 0
