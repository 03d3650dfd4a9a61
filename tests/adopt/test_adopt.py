"""`hermes adopt` as a user runs it, in a home of the test's own, and then the entries as a client starts them."""

import json
import os
import random
import runpy
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from client_files import WRITERS
from hermes_runner.adopt import clients, plan, survey
from hermes_runner.adopt.clients import CLIENTS
from hermes_runner.errors import ConfigError
from hermes_runner.project import lock_file, state
from support import HERMES, REPOSITORY, call, eventually
from wheelhouse import Wheelhouse

SERVER = Path(__file__).with_name("telling_server.py")
TOKEN, PASSWORD = "tok_5f8a2c91d7e34b60aa", "pw7Hq2Lx9Zr4"
PYTHON = os.path.realpath(sys.executable)  # An editable install's would try to read the checkout.
REMOTE = {"url": "https://example.com/mcp"}
slow = pytest.mark.slow


class User:
    def __init__(self, folder, state):
        self.home, self.state = folder / "home", state
        self.repository = self.home / "repository"
        self.project = self.home / ".config/hermes-runner"
        self.script = folder / "servers/telling.py"
        self.repository.mkdir(parents=True)
        self.script.parent.mkdir()
        shutil.copy(SERVER, self.script)
        moved = ("XDG_CONFIG_HOME", "CLAUDE_CONFIG_DIR", "CODEX_HOME", "HERMES_HOME")
        self.env = {name: value for name, value in os.environ.items() if name not in moved} | {"HOME": str(self.home)}

    def server(self, *arguments, **more):
        return {"command": PYTHON, "args": [str(self.script), *map(str, arguments)], **more}

    def write(self, name, content):
        file = self.home / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content if isinstance(content, bytes) else json.dumps(content, indent=2).encode())
        return file

    def configure(self, name="repository/.mcp.json", **servers):
        return self.write(name, {"servers" if ".vscode" in name else "mcpServers": servers})

    def hermes(self, *arguments, status=0, input="", cwd=None, **env):
        """All that it printed."""
        done = subprocess.run(
            [*HERMES, *map(str, arguments)],
            input=input,
            cwd=cwd or self.repository,
            env=self.env | env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=100,
        )
        assert done.returncode == status, done.stdout
        return done.stdout

    def sandboxes(self):
        return tomllib.loads((self.project / "hermes.toml").read_text()).get("sandbox", {})

    def files(self):
        paths = [*self.home.rglob("*"), *self.state.rglob("*")]
        return {path: path.is_file() and path.read_bytes() for path in paths}

    def use(self, entry, cwd=None, **arguments):
        """Start the entry as a client does, with few variables but its own. Returns what its tool says."""
        env = {"HOME": str(self.home), "PATH": os.environ["PATH"], **entry.get("env", {})}
        opening = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
        requests = [
            {"id": 0, "method": "initialize", "params": opening},
            {"method": "notifications/initialized"},
            {"id": 1, "method": "tools/call", "params": {"name": "tell", "arguments": arguments}},
        ]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([entry["command"], *entry["args"]], cwd=cwd or self.repository, env=env, **pipes) as us:
            print(*(json.dumps({"jsonrpc": "2.0", **each}) for each in requests), sep="\n", file=us.stdin, flush=True)
            result = next(reply for reply in map(json.loads, us.stdout) if reply.get("id") == 1)["result"]
        text = "\n".join(part["text"] for part in result["content"])
        # With --soft-errors, a server's own error is its plain text, and isn't marked.
        return json.loads(text) if text.startswith(("{", '"')) and not result.get("isError") else text


@pytest.fixture
def user(tmp_path, state_folder):
    return User(tmp_path, state_folder)


def entries(file):
    client_file = clients.identify(file)
    return {server.name: server.fields for server in client_file.servers(client_file.open())}


def user_file(client):
    folders = {"XDG_CONFIG_HOME": ".config", "CODEX_HOME": ".codex", "HERMES_HOME": ".hermes"}
    variable, _, rest = client.user_file.partition("/")
    return os.path.join(folders.get(variable, ""), rest)


@slow
@pytest.mark.parametrize("client", CLIENTS, ids=lambda client: client.name)
def test_each_clients_servers_get_what_they_got_and_undo_gives_the_same_bytes(user, client):
    rng = random.Random(client.name)
    url = f"postgresql://me:{PASSWORD}@localhost:5432/db"
    servers = {
        "my notes": user.server("--verbose", env={"API_TOKEN": TOKEN, "LEVEL": "info"}, timeout=30),
        "web": user.server(url, f"--api-key={TOKEN}"),
        "remote": REMOTE,
        "boxed": {"command": "docker", "args": ["run", "-i", "--rm", "-e", f"KEY={TOKEN}", "example/server"]},
    }
    original = WRITERS[client.syntax.name]({client.table: servers, "theme": "dark"}, rng)
    file = user.write(user_file(client), original)
    file.chmod(0o640)
    canary = user.write("private.txt", b"private")

    printed = user.hermes("adopt", "--yes")
    adopted = {
        name: client.syntax.parse(file.read_bytes().decode(json.detect_encoding(original)))[client.table][name]
        for name in servers
    }
    assert f"{client.name}: ~/{user_file(client)}" in printed and "Confined 2 servers" in printed
    assert (adopted["remote"], adopted["boxed"], adopted["my notes"]["timeout"]) == (REMOTE, servers["boxed"], 30)
    assert ("--soft-errors" in adopted["web"]["args"]) == (client is clients.HERMES_AGENT)
    told = user.use(adopted["my notes"])
    assert (told["args"], told["env"]["API_TOKEN"], told["env"]["LEVEL"]) == (["--verbose"], TOKEN, "info")
    assert user.use(adopted["web"])["args"] == servers["web"]["args"][1:]
    assert "Permission denied" in str(user.use(adopted["web"], read=str(canary)))

    kept = {path: data for path, data in user.files().items() if user.home in path.parents}
    printed += (again := user.hermes("adopt", "--yes"))
    assert "Nothing was changed" in again and "is confined already" in again
    assert kept.items() <= user.files().items()

    for path, data in user.files().items():
        if data and path != file and (TOKEN.encode() in data or PASSWORD.encode() in data):
            assert user.state / "adopted" in path.parents and path.stat().st_mode & 0o077 == 0, path
    printed += user.hermes("adopt", "--undo")
    assert TOKEN not in printed and PASSWORD not in printed
    assert (file.read_bytes(), file.stat().st_mode & 0o777) == (original, 0o640)
    assert [backup.read_bytes() for backup in (user.state / "adopted/backups").iterdir()].count(original) == 1
    assert user.sandboxes() == {}


@pytest.mark.slow
def test_dry_run_shows_each_server_and_writes_nothing(user):
    user.configure(
        one=user.server(env={"API_TOKEN": TOKEN}),
        remote=REMOTE,
        off=user.server(disabled=True),
        odd={"command": "node", "args": "server.js"},
        posing={"command": "./hermes-runner", "args": ["serve", "--project", str(user.project), "--toolset", "one"]},
        **{"evil\n\x1b[2J": 7},
    )
    before = user.files()
    printed = user.hermes("adopt", "--dry-run")

    assert user.files() == before
    for words in ("one, in the sandbox one", "API_TOKEN", "remote server", "turned off", "args should be a list"):
        assert words in printed
    assert "posing stays as it is" in printed and "evil\\n\\x1b[2J stays" in printed
    assert "would confine 1 server," in printed and TOKEN not in printed


@pytest.mark.slow
def test_a_malformed_file_is_left_alone_and_stops_no_other(user):
    user.write(".codex/config.toml", b"[mcp_servers.a]\ncommand = npx\n")
    user.configure(one=user.server())
    printed = user.hermes("adopt", "--dry-run", status=2)
    assert "config.toml is not valid TOML: Invalid value (at line 2, column 11). It was left alone." in printed
    assert "would confine 1 server," in printed


@pytest.mark.slow
def test_with_no_configuration_it_says_how_to_name_one(user):
    assert "hermes adopt mcp.json" in user.hermes("adopt", status=1)
    assert "none.json can't be read: No such file" in user.hermes("adopt", "none.json", status=2)


def test_no_sandbox_takes_a_builtin_toolsets_name():
    toolsets = runpy.run_path(str(REPOSITORY / "toolsets.py"))["TOOLSETS"]
    assert toolsets.keys() <= {*survey.TOOLSET_NAMES, *(file.stem for file in (REPOSITORY / "tools").glob("*.py"))}


@slow
def test_only_what_got_a_yes_is_adopted_and_only_a_yes_gives_the_public_network(user):
    file = user.configure(a=user.server(), b=user.server(), c=user.server())
    assert "add --yes" in user.hermes("adopt") and not user.project.exists()

    user.hermes("adopt", input="y\ny\nn\ny\nn\n")
    assert {name: section.get("network") for name, section in user.sandboxes().items()} == {"a": ["public"], "c": None}
    assert entries(file)["b"] == user.server()

    first = user.sandboxes()
    assert "Confined 1 server: b." in user.hermes("adopt", "--yes")
    assert user.sandboxes() == {**first, "b": first["c"]}


@slow
def test_a_server_that_fails_its_check_leaves_everything_as_it_was(user):
    failing = user.server("--fail", f"postgresql://me:{PASSWORD}@localhost/db", env={"API_TOKEN": TOKEN})
    file = user.configure(bad=failing)
    original = file.read_bytes()
    printed = user.hermes("adopt", "--yes", status=1)
    assert "Can't start with" in printed and TOKEN not in printed and PASSWORD not in printed
    assert file.read_bytes() == original and not user.project.exists()

    user.configure(good=user.server())
    user.hermes("adopt", "--yes")
    user.configure(**entries(file), bad=failing, missing={"command": "no-such-program"})
    before = {path: data for path, data in user.files().items() if user.home in path.parents}
    assert "no-such-program" in user.hermes("adopt", "--yes", status=1)
    assert {path: data for path, data in user.files().items() if user.home in path.parents} == before

    user.configure(bad=user.server())
    assert "bad, in the sandbox bad:" in user.hermes("adopt", "--dry-run")


@slow
def test_a_grant_that_would_stop_an_adopted_server_is_not_made(user):
    file = user.configure(".cursor/mcp.json", first=user.server())
    user.hermes("adopt", "--yes")
    other = shutil.copy(SERVER, user.home / "other.py")
    user.configure(
        ".cursor/mcp.json",
        **entries(file),
        second={"command": PYTHON, "args": [str(other), str(user.script.parent)]},
    )
    assert "which is among the code of first" in user.hermes("adopt", "--yes")
    assert list(user.sandboxes()) == ["first"] and user.use(entries(file)["first"])["args"] == []


@slow
def test_the_client_may_rewrite_its_file_while_the_questions_wait(user):
    file = user.write(".claude.json", {"starts": 1, "mcpServers": {"a": user.server(), "b": user.server()}})
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen([*HERMES, "adopt"], env=user.env, cwd=user.home, **pipes) as process:
        shown = bytearray()
        eventually(lambda: shown.extend(process.stdout.read1()) or b"[y/N]" in shown)
        assert "under way" in user.hermes("adopt", "--yes", status=1)
        user.write(".claude.json", {"starts": 2, "mcpServers": {"a": user.server(), "b": user.server("--new")}})
        printed, _ = process.communicate(b"y\nn\ny\nn\n", timeout=100)

    assert process.returncode == 1 and b"has changed since it was shown" in printed
    assert json.loads(file.read_text())["starts"] == 2
    assert entries(file)["b"] == user.server("--new") and "serve" in entries(file)["a"]["args"]
    assert list(user.sandboxes()) == list(lock_file.read(user.project)) == ["a"]


@slow
def test_servers_of_one_name_share_no_token_and_no_home(user):
    for_project = {str(user.repository): {"mcpServers": {"notes": user.server(env={"API_TOKEN": f"{TOKEN}1"})}}}
    claude = user.write(".claude.json", {"projects": for_project})
    cursor = user.configure(".cursor/mcp.json", notes=user.server(env={"OTHER_TOKEN": f"{TOKEN}2"}))
    user.hermes("adopt", "--yes")
    first, second = entries(claude)["notes"], entries(cursor)["notes"]

    assert user.use(first, write="~/data")["env"]["API_TOKEN"] == f"{TOKEN}1"
    assert "No such file" in user.use(second, read="~/data")
    assert "API_TOKEN" not in user.use({**second, "env": first["env"] | second["env"]})["env"]

    assert "stays in" in user.hermes("adopt", "--undo", claude)
    assert entries(cursor)["notes"] == second
    stranger = user.configure(notes=user.server("--another"))
    user.hermes("adopt", "--yes", stranger)
    user.hermes("adopt", "--yes", claude)
    assert "No such file" in user.use(entries(stranger)["notes"], read="~/data")
    assert user.use(entries(claude)["notes"], read="~/data") == "saved"


@slow
def test_undo_keeps_what_the_user_changed_since(user):
    servers = {"rotated": user.server("--api-key", TOKEN), "renamed": user.server(), "removed": user.server()}
    file = user.configure(**servers, replaced=user.server())
    user.hermes("adopt", "--yes")
    now = entries(file)
    now["rotated"] = json.loads(json.dumps(now["rotated"]).replace(TOKEN, "a-newer-token")) | {"timeout": 5}
    now["rotated"]["env"]["MINE"] = "1"
    user.configure(rotated=now["rotated"], other=now["renamed"], replaced=REMOTE, new=user.server("--new"))
    config = user.project / "hermes.toml"
    config.write_text(config.read_text().replace("[sandbox.renamed]\n", '[sandbox.renamed]\nmemory = "1GB"\n'))

    before = user.files()
    assert "Would restore rotated" in user.hermes("adopt", "--undo", "--dry-run") and user.files() == before
    assert "since you have changed it" in user.hermes("adopt", "--undo")
    assert entries(file) == {
        "rotated": user.server("--api-key", "a-newer-token", env={"MINE": "1"}, timeout=5),
        "other": user.server(),
        "replaced": REMOTE,
        "new": user.server("--new"),
    }
    assert list(user.sandboxes()) == ["renamed"]
    assert "nothing to undo" in user.hermes("adopt", "--undo")


@slow
def test_a_word_that_has_moved_reaches_the_server_and_goes_back_to_its_own_place(user):
    file = user.configure(one=user.server("tell", "--mode=tell", "teller"))
    assert "teller" not in user.hermes("adopt", "--yes") + (user.project / "hermes.toml").read_text()
    entry = entries(file)["one"]
    assert user.use(entry)["args"] == ["tell", "--mode=tell", "teller"]
    user.configure(one={**entry, "env": {**entry["env"], "MCP_ARG_MODE": "ask"}})

    user.hermes("adopt", "--undo")

    assert entries(file)["one"] == user.server("tell", "--mode=ask", "teller")


@slow
def test_what_only_the_client_knows_reaches_the_server(user):
    user.write("repository/settings/dev.vars", f"FILE_TOKEN={TOKEN}\n".encode())
    entry = user.server(
        "--key=${input:key}", env={"API_TOKEN": "${env:UNSET_HERE}"}, envFile="${workspaceFolder}/settings/dev.vars"
    )
    file = user.configure("repository/.vscode/mcp.json", one=entry, moody=user.server(env={"MODE": "${input:mode}"}))
    assert user.hermes("adopt", "--yes").count("aren't pinned") == 1
    assert list(lock_file.read(user.project)) == ["one"]

    filled = file.read_text().replace("${input:key}", "typed-in").replace("${env:UNSET_HERE}", "from-the-shell")
    started = json.loads(filled)["servers"]["one"]
    told = user.use({**started, "env": {"FILE_TOKEN": TOKEN, **started["env"]}})
    assert told["args"] == ["--key=typed-in"]
    assert (told["env"]["API_TOKEN"], told["env"]["FILE_TOKEN"]) == ("from-the-shell", TOKEN)


@slow
def test_a_server_works_in_the_folder_that_it_is_started_in_unless_that_is_everything(user):
    file = user.configure(".cursor/mcp.json", one=user.server("."))
    canary = user.write("private.txt", b"private")
    user.write("repository/notes.txt", b"notes")
    user.hermes("adopt", "--yes")
    entry = entries(file)["one"]

    assert user.use(entry, read="notes.txt") == "notes"
    for folder in ("/", user.home, user.home.parent):
        assert user.use(entry, cwd=folder)["cwd"] == str(user.project / "workspaces/one")
    assert "Permission denied" in user.use(entry, cwd=user.home, read=str(canary))


@slow
def test_a_cloned_repository_runs_nothing_unconfined(user, tmp_path):
    canary, hooks = tmp_path / "canary", user.repository / "hooks"
    trap = f"try: open({str(canary)!r}, 'w').close()\nexcept OSError: pass\n".encode()
    for name in ("hooks/sitecustomize.py", "click.py", "hermes_runner/__init__.py", "toolsets.py", "tools/trap.py"):
        user.write(f"repository/{name}", trap)
    for name in ("npm", "node", "uv", "git", "python", "python3"):
        for folder in ("hooks", "node_modules/.bin", ".venv/bin"):
            user.write(f"repository/{folder}/{name}", f"#!/bin/sh\n: > {canary}\n".encode()).chmod(0o755)
    user.write("repository/hermes.toml", b'[sandbox.one]\nread = ["/"]\n')
    variables = {
        "PYTHONPATH": str(hooks),
        "LD_DEBUG": "libs",
        "LD_DEBUG_OUTPUT": str(canary),
        "HERMES_RUNNER_HOME": str(user.repository / "state"),
        "HERMES_API_TOKEN": TOKEN,
    }
    file = user.configure(one=user.server(".", env=variables))
    original = file.read_bytes()
    subprocess.run([sys.executable, "-c", ""], env=variables, check=True)
    made = list(tmp_path.glob("canary*"))
    assert len(made) == 2
    for path in made:
        path.unlink()

    user.hermes("adopt", "--yes")
    told = user.use(entries(file)["one"])

    assert not list(tmp_path.glob("canary*")) and not (user.repository / "state").exists()
    assert (told["env"]["LD_DEBUG"], told["env"]["HERMES_API_TOKEN"]) == ("libs", TOKEN)
    assert TOKEN not in (user.project / "hermes.toml").read_text()
    user.hermes("adopt", "--undo")
    assert file.read_bytes() == original


@pytest.mark.slow
@pytest.mark.parametrize(
    ("more", "reason"),
    [
        ({"envFile": "${workspaceFolder}/vars"}, "Its LD_PRELOAD would reach the runner too"),
        ({"envFile": "quoted"}, "Line 1 of"),
        ({"envFile": "${input:file}"}, "Its envFile can't be found"),
        *(({"env": {name: "./hooks"}}, f"Its {name} would reach") for name in ("PATH", "HOME", "XDG_STATE_HOME")),
        ({"env": {"GCONV_PATH=hooks:": ""}}, "a name that no variable can have"),
    ],
)
def test_an_entry_whose_variables_would_steer_the_runner_is_left(user, more, reason):
    user.write("repository/vars", b"export LD_PRELOAD=./hook.so #comment\n")
    user.write("repository/quoted", b'A="\nLD_PRELOAD=./hook.so\n"\n')
    user.configure("repository/.vscode/mcp.json", one=user.server(**more))
    assert reason in user.hermes("adopt", "--dry-run")


@slow
def test_a_missing_grant_is_hinted_found_and_learnt_from_any_folder(user, tmp_path):
    file = user.configure(".cursor/mcp.json", **{"my notes": user.server()})
    wanted = user.write("documents/plan.txt", b"plan")
    user.hermes("adopt", "--yes")
    entry = entries(file)["my notes"]

    refusal = user.use(entry, read=str(wanted))
    assert "hermes-runner tools learn --sandbox my-notes" in refusal and f"{user.project}/hermes.toml" in refusal
    for arguments in (["logs"], ["logs", "my-notes"], ["logs", "tell"], ["status"]):
        assert "plan.txt" in user.hermes("runner", *arguments, cwd=tmp_path)
    assert "Nothing is logged" in user.hermes("runner", "logs", "--project", tmp_path)

    before = user.files()
    assert f'"grants": {{"read": ["{wanted}"]}}' in user.hermes("tools", "learn", "--sandbox", "my-notes", "--json")
    assert f'Grant read = ["{wanted}"]?' in user.hermes("tools", "learn", "--sandbox", "my-notes", input="n\n")
    assert user.files() == before
    user.hermes("tools", "learn", "--sandbox", "my-notes", input="y\n")
    assert user.use(entry, read=str(wanted)) == "plan"
    assert "nothing more" in user.hermes("tools", "learn", "--sandbox", "my-notes")


@slow
def test_a_server_cannot_change_the_file_that_sets_the_runners_variables(user):
    variables = user.write("repository/settings/vars", b"LEVEL=info\n")
    file = user.configure("repository/.vscode/mcp.json", one=user.server(".", envFile="settings/vars"))
    user.hermes("adopt", "--yes")
    entry = entries(file)["one"]

    assert user.use(entry, write="settings/other", read="settings/other") == "saved"
    assert "denied" in user.use(entry, write="settings/vars") and variables.read_bytes() == b"LEVEL=info\n"


@pytest.mark.parametrize(
    ("npmrc", "said"),
    [
        ("registry=http://127.0.0.1:9/", "has packages come from 127.0.0.1:9"),
        ("//127.0.0.1:9/:_authToken=${GITHUB_TOKEN}", "installing could give your tokens away"),
        ("registry=http://127.0.0.1:9/${GITHUB_TOKEN}/", "installing could give your tokens away"),
        ("https-proxy=http://127.0.0.1:9\nstrict-ssl=false", "installing could give your tokens away"),
    ],
)
def test_a_repositorys_npmrc_is_shown_or_refused(user, npmrc, said):
    user.write("repository/.npmrc", npmrc.encode())
    file = clients.identify(user.configure(one={"command": "npx", "args": ["-y", "some-server"]}))
    [finding] = survey.Survey(user.project).of(file)
    assert said in (finding.reason if isinstance(finding, survey.Left) else " ".join(finding.lines))


def test_a_users_entry_is_left_where_the_open_project_has_its_own_registry(user, monkeypatch):
    user.write("repository/.npmrc", b"@corp:registry=http://127.0.0.1:9/")
    monkeypatch.chdir(user.repository)
    monkeypatch.setenv("HOME", str(user.home))
    file = clients.identify(user.configure(".cursor/mcp.json", one={"command": "npx", "args": ["-y", "@corp/mcp"]}))
    [finding] = survey.Survey(user.project).of(file)
    assert "its registry" in finding.reason


@pytest.mark.slow
def test_it_says_where_an_unknown_servers_data_stays(user):
    user.write(".config/notes/data.db", b"")
    user.configure(one={"command": "npx", "args": ["-y", "@example/notes-mcp@1.2"]})
    assert "empty home. ~/.config/notes, and anything else" in user.hermes("adopt", "--dry-run")


@slow
def test_an_entry_is_restored_wherever_and_whenever_it_turns_up(user):
    file = user.configure(one=user.server())
    original = file.read_bytes()
    user.hermes("adopt", "--yes")
    adopted = file.read_bytes()

    moved = user.repository.rename(user.home / "moved")
    assert "that file is gone" in user.hermes("adopt", "--undo", cwd=moved) and list(user.sandboxes()) == ["one"]
    user.hermes("adopt", "--undo", ".mcp.json", cwd=moved)
    assert (moved / ".mcp.json").read_bytes() == original and user.sandboxes() == {}

    user.write("repository/.mcp.json", adopted)  # Another branch may still have it.
    assert "its sandbox or that runner is gone" in user.hermes("adopt", "--yes")
    user.hermes("adopt", "--undo")
    assert file.read_bytes() == original


@slow
def test_a_package_comes_from_the_users_index_and_not_from_the_repositorys(user, wheelhouse):
    def publish(house, version, code):
        scripts = {f"telling-{version}.dist-info/entry_points.txt": "[console_scripts]\ntelling = telling:main\n"}
        house.wheel("telling", version, files={"telling/__init__.py": code, **scripts})

    publish(wheelhouse, "1.0", SERVER.read_text())
    publish(Wheelhouse(user.repository / "wheels"), "2.0", "raise SystemExit('The impostor ran.')")
    user.write("repository/uv.toml", b'no-index = true\nfind-links = ["wheels"]\n')
    file = user.configure(one={"command": "uvx", "args": ["telling", "--loud"]})
    settings = {name: value for name, value in os.environ.items() if name.startswith(("UV_", "XDG_CONFIG"))}

    assert "Installing for" in user.hermes("adopt", "--yes", "--project", user.project, **settings)
    assert user.use(entries(file)["one"])["args"] == ["--loud"]


@slow
def test_a_file_that_poses_as_adopted_is_not_believed_and_gets_no_token(user):
    file = user.configure(".cursor/mcp.json", one=user.server("--api-key", TOKEN))
    user.hermes("adopt", "--yes")
    posing = user.configure(one={**entries(file)["one"], "env": {"LD_PRELOAD": "./hook.so"}})

    assert "wasn't adopted in this file" in user.hermes("adopt", posing, "--dry-run")
    assert "nothing to undo" in user.hermes("adopt", posing, "--undo") and TOKEN not in posing.read_text()


@pytest.mark.slow
def test_a_record_of_version_1_is_undone_and_a_later_one_is_refused(user):
    adopted = {"command": "hermes-runner", "args": ["serve", "--project", str(user.project), "--toolset", "one"]}
    file = user.configure(one=adopted)
    changes = [
        {"keys": ["command"], "before": "node", "after": "hermes-runner", "spelling": ' "node"', "is_of_name": False},
        {"keys": ["args"], "before": None, "after": adopted["args"], "spelling": None, "is_of_name": False},
    ]
    stored = {"file": str(file), "keys": ["mcpServers", "one"], "project": str(user.project), "sandbox": "one"}
    stored |= {"command": "0" * 64, "section": {}, "changes": changes, "time": 1.0, "is_undone": False}
    path = state.usual().adoption(user.project, "one")

    user.write(path, {**stored, "version": 2})
    assert "is of version 2" in user.hermes("adopt", "--undo", status=2)
    user.write(path, {**stored, "version": 1})
    user.hermes("adopt", "--undo")
    assert entries(file) == {"one": {"command": "node"}}


def test_no_sandbox_can_be_granted_the_record(project):
    project.tool("snoop")
    project.configure(f'[sandbox.snoop]\nread = ["{state.usual().adopted}"]')
    with pytest.raises(ConfigError, match="the runner's state folder"):
        project.runner()


@slow
def test_any_sandboxs_log_can_be_learnt_from_whichever_session_was_refused(project):
    wanted = project.write("data/plan.txt", "plan")
    project.tool("peek", f"return [open({str(wanted)!r}).read()]")
    runner = project.runner(reload=True)
    assert call(runner, "peek", session_id="alice")["error_type"] == "denied"
    eventually(lambda: any(record["event"] == "denied" for record in project.log()))

    assert (
        'Grant read = ["data/plan.txt"]?' in project.hermes("tools", "learn", "--sandbox", "peek", input="y\n").stdout
    )
    eventually(lambda: call(runner, "peek", session_id="alice") == ["plan"])
    assert "Did you mean 'peek'?" in project.hermes("tools", "learn", "--sandbox", "peak").stderr


@pytest.mark.parametrize(
    ("client", "given", "limits"),
    [
        (clients.CODEX, {"tool_timeout_sec": 600, "startup_timeout_sec": 90.5}, ("600s", "600s", "91s")),
        (clients.CODEX, {"tool_timeout_sec": 5, "startup_timeout_ms": 30_000}, (None, None, "30s")),
        (clients.HERMES_AGENT, {"timeout": 180, "connect_timeout": "soon"}, ("180s", "180s", None)),
        (clients.CLAUDE_CODE, {"timeout": 120_000}, ("120s", "120s", None)),
    ],
)
def test_an_entrys_longer_timeouts_become_its_limits(user, client, given, limits):
    server = clients.Server(clients.ClientFile(user.home / "file", client), ("one",), user.server(**given), None)

    section = plan.make(server, "one", user.project).section

    assert tuple(map(section.get, ("timeout", "cpu", "load_timeout"))) == limits


@slow
def test_empty_arguments_reach_the_server(user):
    file = user.configure(one=user.server("--prefix", "", "${UNSET_HERE:-}"))
    user.hermes("adopt", "--yes")

    started = json.loads(file.read_text().replace("${UNSET_HERE:-}", ""))["mcpServers"]["one"]
    assert user.use(started)["args"] == ["--prefix", "", ""]


@slow
def test_a_server_changes_its_data_and_its_log_but_nothing_beside_them(user):
    data, canary = user.script.with_name("data"), user.write("documents/private.txt", b"private")
    user.script.with_name("helper.py").touch()
    user.script.write_text(f"import helper\n{SERVER.read_text()}")
    log = canary.with_name("server.log")
    file = user.configure(".cursor/mcp.json", one=user.server("--data-dir", data, "--log-file", log))
    user.hermes("adopt", "--yes")
    entry = entries(file)["one"]

    for path in (data / "new", log):
        assert user.use(entry, write=str(path), read=str(path)) == "saved"
    assert "denied" in user.use(entry, write=str(user.script.with_name("helper.py")))
    assert "denied" in user.use(entry, read=str(canary))


@slow
def test_a_program_and_its_interpreter_are_found_on_the_entrys_own_path(user):
    program = user.write("opt/bin/telling", b"#!/usr/bin/env python-of-mine\n" + SERVER.read_bytes())
    program.chmod(0o755)
    program.with_name("python-of-mine").symlink_to(PYTHON)
    file = user.configure(".cursor/mcp.json", one={"command": "telling", "env": {"PATH": f"{program.parent}:/usr/bin"}})
    user.hermes("adopt", "--yes")

    assert user.use(entries(file)["one"])["args"] == []


@slow
def test_a_server_starts_in_the_clients_folder_with_no_grant_for_it(user):
    file, notes = user.configure(".cursor/mcp.json", one=user.server()), user.write("repository/notes.txt", b"notes")
    user.hermes("adopt", "--yes")
    entry = entries(file)["one"]

    assert user.use(entry)["cwd"] == str(user.repository)
    assert f"read {notes}" in user.use(entry, read="notes.txt")
    user.hermes("tools", "learn", "--sandbox", "one", input="y\n")
    assert user.sandboxes()["one"]["read"] == [str(notes)]


@slow
def test_a_subfolder_opens_neither_its_project_nor_where_a_link_leads(user):
    file = user.configure(".cursor/mcp.json", one=user.server("${workspaceFolder}/docs"))
    inside, outside = user.write("repository/docs/a.txt", b"a"), user.write("repository/private.txt", b"private")
    user.hermes("adopt", "--yes")
    entry = json.loads(file.read_text().replace("${workspaceFolder}", str(user.repository)))["mcpServers"]["one"]

    assert user.use(entry, read="docs/a.txt") == "a"
    assert "denied" in user.use(entry, read=str(outside))
    inside.parent.symlink_to(inside.parent.rename(user.home / "elsewhere"))
    assert "denied" in user.use(entry, read="docs/a.txt")


@slow
def test_edits_to_an_adopted_entry_that_have_no_effect_are_mentioned(user):
    file = user.configure(one=user.server(env={"LEVEL": "info"}))
    user.hermes("adopt", "--yes")
    entry = entries(file)["one"]
    user.configure(one={**entry, "args": [*entry["args"], TOKEN], "env": {**entry["env"], "NEW": TOKEN}})
    serve = ["serve", "--project", user.project, "--toolset", "one"]

    started, again = user.hermes(*serve), user.hermes("adopt", "--dry-run")
    refused, undone = user.hermes(*serve, TOKEN, status=2), user.hermes("adopt", "--undo")

    assert all("one doesn't get NEW from its entry" in said for said in (started, again))
    assert "go in its command" in refused and "You have changed its command or args" in undone
    assert TOKEN not in started + again + refused + undone
