"""What the tests share: a project folder to fill, the real command, and waiting for a condition."""

import json
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import psutil

from hermes_runner import Runner

REPOSITORY = Path(__file__).resolve().parent.parent
HERMES = [str(Path(sys.executable).with_name("hermes"))]

_TOOL = """\
from tools.registry import registry
{top}

{define} handle(args):
{body}

registry.register(name={name!r}, toolset={toolset!r}, schema={schema!r}, handler=handle{more})
"""


class Project:
    """A user's folder. `tool` writes a tool file and lists it in the toolset `test`."""

    def __init__(self, path):
        self.path = path
        self.warnings = []
        self._listed = {}
        self._runners = []
        self._processes = []
        path.mkdir(parents=True, exist_ok=True)

    def write(self, name, text):
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).encode())
        return file

    def configure(self, text):
        return self.write("hermes.toml", text)

    def tool(self, name, body="return args", *, top="", parameters=None, toolset="test", is_async=False, more=""):
        """`body` is the handler's, `top` runs at import, and `more` is further arguments for `register`."""
        schema = {"name": name, "description": f"The {name} tool."}
        source = _TOOL.format(
            top=textwrap.dedent(top).strip("\n"),
            define="async def" if is_async else "def",
            body=textwrap.indent(textwrap.dedent(body).strip("\n"), "    "),
            name=name,
            toolset=toolset,
            schema=schema if parameters is None else {**schema, "parameters": parameters},
            more=more and f", {more}",
        )
        self.list(name, toolset=toolset)
        return self.write(f"tools/{name}.py", source)

    def list(self, *names, toolset="test"):
        self._listed.setdefault(toolset, {}).update(dict.fromkeys(names))
        entries = {key: {"description": "For a test", "tools": [*tools]} for key, tools in self._listed.items()}
        self.write("toolsets.py", f"TOOLSETS = {entries!r}\n")

    def runner(self, toolsets=("test",), **options):
        """Closed when the test ends. Its warnings gather in `warnings`."""
        self._runners.append(Runner(self.path, toolsets, on_warning=self.warnings.append, **options))
        return self._runners[-1]

    def hermes(self, *arguments, input="", env=None, timeout=100):
        """Run the command in the project's folder. With bytes for `input`, the output is bytes too."""
        return subprocess.run(
            [*HERMES, *map(str, arguments)],
            input=input,
            cwd=self.path,
            env={**os.environ, **(env or {})},
            capture_output=True,
            encoding=None if isinstance(input, bytes) else "utf-8",
            timeout=timeout,
        )

    def start(self, *arguments, command=HERMES, **options):
        """Start the command with pipes. It is killed when the test ends."""
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        options = {**pipes, "cwd": self.path, "encoding": "utf-8", **options}
        self._processes.append(subprocess.Popen([*command, *map(str, arguments)], **options))
        return self._processes[-1]

    def log(self):
        return [json.loads(line) for line in self.hermes("runner", "logs", "--json", "-n", 10**6).stdout.splitlines()]

    def close(self):
        for runner in self._runners:
            runner.close()
        for process in self._processes:
            process.kill()
            process.wait()
            for pipe in filter(None, (process.stdout, process.stderr)):
                pipe.close()


def call(runner, name, arguments=None, **context):
    """The result, parsed."""
    return json.loads(runner.call(name, arguments, **context))


def eventually(condition, seconds=20):
    """Wait until `condition()` gives something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return value


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
