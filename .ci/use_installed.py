"""Uses the installed package as a new user would: the README's call, a granted connection, and copying a file.

Run it with the Python of an environment that has the wheel and nothing else.
"""

import json
import os
import re
import shlex
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

README = Path(__file__).resolve().parent.parent / "README.md"
HERMES = Path(sys.executable).with_name("hermes")

TOOLS = """
import shutil
import socket

from tools.registry import registry


def send(args):
    with socket.create_connection(("127.0.0.1", args["port"]), timeout=10) as connection:
        connection.sendall(b"hello")
    return {"sent": True}


def copy(args):
    return {"copy": shutil.copy2("files/original", "files/copy")}


for handler in (send, copy):
    name = handler.__name__
    registry.register(name=name, toolset="chores", schema={"name": name, "description": name}, handler=handler)
"""


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, ""), f"{command} gave {done.returncode}:\n{done.stdout}{done.stderr}"
    return done.stdout


def call(name, **arguments):
    return json.loads(run(HERMES, "run", "--toolset", "chores", "--call", name, "--args", json.dumps(arguments)))


def follow_the_readme():
    readme = README.read_text()
    tool, program = re.findall(r"```python\n(.*?)```", readme, re.DOTALL)
    examples = re.findall(r"```console\n\$ hermes (.*)\n(.*\n)", readme)
    [configuration] = re.findall(r"```toml\n(.*?)```", readme, re.DOTALL)
    Path("tools/word_count.py").write_text(tool)

    assert [run(HERMES, *shlex.split(command)) for command, _ in examples] == [shown for _, shown in examples] != []
    assert run(sys.executable, "-c", program).endswith('{"words": 2}\n')

    Path("hermes.toml").write_text(configuration)
    Path("tools/tickets.py").write_text(tool.replace("word_count", "ticket_words"))
    subprocess.run([HERMES, "toolsets", "validate"], check=True, timeout=60)


def add_tools(grant):
    Path("tools/chores.py").write_text(TOOLS)
    Path("toolsets.py").write_text('TOOLSETS["chores"] = {"description": "Chores", "tools": ["send", "copy"]}\n')
    Path("hermes.toml").write_text(f"[sandbox.chores]\n{grant}\n")


def connect_to_a_granted_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(10)
        port = server.getsockname()[1]
        add_tools(f'network = ["127.0.0.1:{port}"]')

        assert call("send", port=port) == {"sent": True}
        with server.accept()[0] as connection:
            assert connection.recv(5, socket.MSG_WAITALL) == b"hello"


def copy_a_file():
    add_tools('write = ["files"]')
    original, copy = Path("files/original"), Path("files/copy")
    original.parent.mkdir()
    original.write_text("contents")
    original.chmod(0o640)
    os.utime(original, (1_000_000, 1_000_000))

    assert call("copy") == {"copy": "files/copy"}
    assert (copy.read_text(), copy.stat().st_mode & 0o777, copy.stat().st_mtime) == ("contents", 0o640, 1_000_000)


if __name__ == "__main__":
    os.environ.pop("HERMES_PROJECT", None)
    for step in (follow_the_readme, connect_to_a_granted_port, copy_a_file):
        with tempfile.TemporaryDirectory() as folder:
            os.environ["HERMES_RUNNER_HOME"] = f"{folder}/state"
            os.makedirs(f"{folder}/project/tools")
            os.chdir(f"{folder}/project")
            step()
        print(f"ok: {step.__name__}")
