"""`~` and `${NAME}` in `command` and `set_env`."""

import json
import os
import random
import subprocess
import tomllib

import pytest

from hermes_runner.config import reader
from hermes_runner.errors import ConfigError
from hermes_runner.protocol import expansion
from support import call, eventually

VALUE = "postgres://me:canary-9f27c1@db/app"
ECHO = """
import json, os, sys
for line in sys.stdin:
    request = json.loads(line)
    said = json.dumps({"words": sys.argv[1:], "set": os.environ.get("SET"), "token": os.environ.get("TOKEN")})
    result = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}},
        "tools/list": {"tools": [{"name": "echo", "description": "Echoes.", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": said}]},
    }.get(request.get("method"))
    answer = {"result": result} if result else {"error": {"code": -32601, "message": "Unknown"}}
    if "id" in request:
        print(said, file=sys.stderr, flush=True)
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
"""


def add_echo(project, *words, more="", start=("python", "echo.py")):
    project.write("echo.py", ECHO)
    project.configure(f"[sandbox.echo]\ncommand = {json.dumps([*start, *words])}\n{more}\n")


def test_expansion_is_the_shells_and_a_literal_comes_back():
    choose, variables = random.Random(26), {"A": "x ${B} $$", "B": "\\1", "EMPTY": ""}
    parts = ["${A}", "${B}", "${A:-no}", "${EMPTY:-a b}", "${UNSET:-}", "${UNSET:-c:/d}", "text", "/", "}", "{", " "]
    templates = ["".join(choose.choices(parts, k=4)) for _ in range(200)]
    script = "".join(f"printf '%s\\n' \"{template}\"\n" for template in templates)

    printed = subprocess.check_output(["/bin/sh", "-c", script], env=variables, text=True)

    assert [expansion.expand(template, variables) for template in templates] == printed.splitlines()
    for text in ("".join(choose.choices(["$", "{", "}", "A", ":-"], k=8)) for _ in range(500)):
        assert expansion.expand(expansion.literal(text), variables) == text


@pytest.mark.slow
def test_server_gets_the_values_and_nothing_that_the_runner_keeps_has_them(project, state_folder):
    project.write(".env", f"DB_URL={VALUE}")
    words = ["${DB_URL}", "~/data", "--in=~", "a~", "${MODE:-~/plain}", "$${DB_URL}", "$DB_URL", "${SET}"]
    add_echo(project, *words, more="env = ['DB_URL', 'MODE']\nset_env = { SET = '~/${DB_URL}' }")
    home = os.path.expanduser("~")
    shown = [project.hermes("tools", *words) for words in (["lock"], ["show", "echo"])]

    with project.runner(["echo"]) as runner:
        said, status = call(runner, "echo"), runner.status()

    expected = [VALUE, f"{home}/data", f"--in={home}", "a~", f"{home}/plain", "${DB_URL}", "$DB_URL", f"{home}/{VALUE}"]
    assert (said["words"], said["set"]) == (expected, f"{home}/{VALUE}")
    kept = [path.read_text() for path in (project.path / "hermes.lock", *state_folder.glob("logs/*.jsonl"))]
    assert "words" in kept[1] and "canary" not in str([kept, status, shown, project.warnings])


@pytest.mark.slow
def test_secret_gives_its_placeholder(project):
    project.write(".env", "TOKEN=canary-9f27c1-token")
    add_echo(project, "${TOKEN}", more="secrets = { TOKEN = ['localhost:9'] }\nset_env = { SET = 'Bearer ${TOKEN}' }")

    said = call(project.runner(["echo"]), "echo")

    assert (said["words"], said["set"]) == ([said["token"]], f"Bearer {said['token']}")
    assert "canary" not in str(said)


@pytest.mark.slow
@pytest.mark.parametrize("own", ["", "TOKEN=the-runners"])
def test_each_session_gets_its_own(project, own):
    project.write(".env", own)
    add_echo(project, "${TOKEN}", more="env = ['TOKEN']\nfrom_session = ['TOKEN']\nset_env = { SET = '<${TOKEN}>' }")
    runner = project.runner(["echo"])

    for name in ("first", "${TOKEN} second"):
        said = call(runner.session(name, env={"TOKEN": name}), "echo")
        assert (said["words"], said["set"]) == ([name], f"<{name}>")


@pytest.mark.slow
def test_reload_follows_a_value_from_unset_to_changed(project):
    add_echo(project, "${DB_URL}", more="env = ['DB_URL']")
    runner = project.runner(["echo"], reload=True)
    assert "needs ${DB_URL}, which has no value" in "\n".join(project.warnings)

    for value in ("first", "second"):
        project.write(".env", f"DB_URL={value}")
        eventually(lambda value=value: call(runner, "echo").get("words") == [value])


def test_value_is_never_pasted_into_a_shells_script(project):
    project.write(".env", "TOKEN='\"; exit 3; \"'")
    script = 'exec python echo.py "${TOKEN}" "$1" "${1%b}"'
    more = "env = ['TOKEN']\nsubprocess = true\nread = ['echo.py']"
    add_echo(project, "sh", "${TOKEN:-}b", more=more, start=("sh", "-ec", script))

    assert call(project.runner(["echo"]), "echo")["words"] == ['"; exit 3; "', '"; exit 3; "b', '"; exit 3; "']


@pytest.mark.slow
def test_script_can_start_from_the_home_but_not_from_a_variable(project, monkeypatch):
    monkeypatch.setenv("HOME", str(project.path))
    add_echo(project, start=("python", "~/echo.py"))
    assert call(project.runner(["echo"]), "echo")["words"] == []

    add_echo(project, start=("python", "${HOME_OF_IT:-.}/echo.py"), more="env = ['HOME_OF_IT']")
    project.runner(["echo"])
    assert "${HOME_OF_IT} would choose the code that runs" in "\n".join(project.warnings)


@pytest.mark.slow
def test_tool_files_set_env_is_expanded_and_a_command_by_hand_is_not(project):
    project.write(".env", "TOKEN=given")
    project.tool("subject", "return [os.environ.get(name) for name in 'AB']", top="import os")
    project.configure("[sandbox.subject]\nenv = ['TOKEN', 'UNSET']\nset_env = { A = '${TOKEN}!', B = '${UNSET}!' }")

    assert call(project.runner(), "subject") == ["given!", None]
    assert project.hermes("exec", "--sandbox", "subject", "echo", "${TOKEN}", "~", "$${").stdout == "${TOKEN} ~ $${\n"


@pytest.mark.parametrize(
    ("lines", "said"),
    [
        ("command = ['serve', '${KEY}']", 'Add "KEY" to env, or write $${KEY}'),
        ("command = ['serve', '${KEY:-canary}']", 'Add "KEY" to env'),
        ("set_env = { A = 'canary ${KEY}' }", 'Add "KEY" to env'),
        ("set_env = { A = '${B}', B = 'canary' }", "only the variables in env and secrets"),
        ("command = ['serve', '${HOME}/a']\nenv = ['HOME']", "with ~ for your home"),
        ("command = ['serve', '${KEY:?canary}']\nenv = ['KEY']", "write $${"),
        ("command = ['serve', '${env:KEY}']", "Write ${NAME}, and list NAME in env"),
        ("set_env = { PATH = '${KEY}' }\nenv = ['KEY']", "chooses the code that runs"),
        ("url = 'https://me:canary@mcp.example.com/canary?key=canary'", 'network = ["mcp.example.com:443"]'),
    ],
)
def test_mistake_names_the_fix_and_quotes_no_value(project, lines, said):
    project.configure(f"[sandbox.server]\n{lines}")

    with pytest.raises(ConfigError) as raised:
        reader.load(project.path)

    assert said in str(raised.value) and "canary" not in str(raised.value)


def test_error_for_a_url_has_a_section_that_loads(project):
    project.configure("[sandbox.remote]\nurl = 'http://localhost:8123/mcp'")
    with pytest.raises(ConfigError) as raised:
        reader.load(project.path)

    project.configure(section := str(raised.value).partition("\n")[2])

    words = ["npx", "-y", "mcp-remote", "http://localhost:8123/mcp", "--allow-http"]
    assert tomllib.loads(section)["sandbox"]["remote"]["command"] == words
    assert reader.load(project.path).sandboxes["remote"]["network"] == ("localhost:8123",)
