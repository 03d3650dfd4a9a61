"""The dotenv files that servers and libraries look for outside their grants."""

import shutil

import pytest

from sources.test_variables import ECHO, add_echo
from support import call

LOADS = """
import dotenv, starlette.config
found = [dotenv.dotenv_values(".env"), dotenv.dotenv_values(), starlette.config.Config(".env").file_values]
found += [dotenv.dotenv_values("../.env.local"), dotenv.dotenv_values("granted/.env")]
"""


def add_dotenv_files(project):
    project.write("elsewhere/keys", "TOKEN=canary")
    (project.path / ".env").symlink_to("elsewhere/keys")
    project.write("../.env.local", "TOKEN=canary")
    project.write("granted/.env", "OPEN=yes")


@pytest.mark.parametrize("grant", ["", "subprocess = true", "write = ['out']"])
@pytest.mark.parametrize("source", ["file", "import"])
def test_python_loaders_find_nothing_in_the_projects_dotenv_files(project, source, grant):
    add_dotenv_files(project)
    grants = f"[sandbox.subject]\nread = ['granted/.env']\n{grant}\n"
    if source == "file":
        project.tool("subject", "return found", top=LOADS)
    else:
        project.write("app.py", f"{LOADS}\ndef subject() -> list:\n    'Says what it found.'\n    return found")
        grants += "import = 'app:subject'\npython_path = ['.']"
    project.configure(grants)

    assert call(project.runner(["test" if source == "file" else "subject"]), "subject") == [*[{}] * 4, {"OPEN": "yes"}]


@pytest.mark.slow
@pytest.mark.parametrize("grant", ["", "write = ['out']"])
def test_server_finds_nothing_in_them_and_is_refused_nothing(project, grant):
    add_dotenv_files(project)
    add_echo(project, more=f"read = ['granted/.env']\n{grant}")
    project.write("echo.py", f"{LOADS}\nimport sys\nsys.argv[1:] = found\n{ECHO}")

    with project.runner(["echo"]) as runner:
        assert call(runner, "echo")["words"] == [*[{}] * 4, {"OPEN": "yes"}]

    assert not [record for record in project.log() if record["event"] == "denied" and ".env" in record["text"]]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("node"), reason="Node is not installed")
def test_node_starts_with_an_env_file_that_is_hidden(project):
    project.write(".env", "TOKEN=canary")
    project.write("main.js", "console.log(process.env.TOKEN)")
    project.configure("[sandbox.js]")

    assert project.hermes("exec", "--sandbox", "js", "node", "--env-file", ".env", "main.js").stdout == "undefined\n"


@pytest.mark.slow
def test_dotenv_file_where_no_loader_looks_is_still_refused(project):
    project.write("other/.env", "TOKEN=canary")
    project.configure("[sandbox.scratch]")

    assert "tried to read" in project.hermes("exec", "--sandbox", "scratch", "cat", "other/.env").stderr
