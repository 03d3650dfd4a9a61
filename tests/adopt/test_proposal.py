"""What a client's entry is translated into. The entry may be a stranger's, and any value in it may be a token."""

import json
import random
import string
from pathlib import Path

import pytest

from hermes_runner.adopt import allowances, profiles
from hermes_runner.adopt.entry import Entry, Value
from hermes_runner.adopt.proposal import Proposal, Skip, propose
from hermes_runner.config import reader
from hermes_runner.protocol import expansion

FILES = "npx -y @modelcontextprotocol/server-filesystem"
GITHUB = "npx -y @modelcontextprotocol/server-github"
TOKEN = "ghp_a1B2c3D4e5F6g7H8i9J0"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for folder in ("home/app/data", "home/notes", "home/.ssh", "home/.config/other", "home/app/.git/hooks"):
        (tmp_path / folder).mkdir(parents=True)
    for file in (".ssh/id_rsa", "app/.env", "app/server.py", "app/settings.json"):
        (tmp_path / "home" / file).touch()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for name in ("XDG_DATA_HOME", "XDG_CONFIG_HOME", "npm_config_cache"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path / "home"


def translate(command, env=None, **more):
    """Whatever is proposed must be a section that the runner accepts, and that has words."""
    words = command.split() if isinstance(command, str) else command
    value = lambda given: given if isinstance(given, Value) else Value.plain(str(given))  # noqa: E731
    variables = {name: value(given) for name, given in (env or {}).items()}
    proposal = propose(Entry("A server", "server", tuple(map(value, words)), variables, **more))
    if isinstance(proposal, Proposal):
        reader.from_document({"sandbox": {"server": proposal.section}}, Path("/nowhere"), Path("hermes.toml"), {})
        assert proposal.lines
    return proposal


def grants(proposal):
    return {key: value for key, value in proposal.section.items() if key not in ("command", "cwd", "inherit_cwd")}


def cloned(home):
    return {"folder": home / "app", "is_shared": True}


def shown(proposal):
    if isinstance(proposal, Skip):
        return proposal.reason
    return json.dumps([proposal.section, proposal.lines, proposal.notes, repr(proposal)])


def test_token_of_a_known_server_becomes_a_secret_for_its_hosts():
    proposal = translate(GITHUB, {"GITHUB_PERSONAL_ACCESS_TOKEN": TOKEN, "LEVEL": "info"})

    assert proposal.lines == [
        f"Runs {GITHUB}",
        "Opens none of your files",
        "Connects to api.github.com:443",
        "Uses GITHUB_PERSONAL_ACCESS_TOKEN at api.github.com:443, without seeing it",
        "Sees LEVEL",
    ]
    assert not proposal.asks_for_network


def test_each_token_goes_only_to_its_own_host_and_is_visible_where_no_placeholder_can_work():
    env = {"JIRA_URL": "http://jira.example:8080", "JIRA_API_TOKEN": TOKEN}
    env |= {"CONFLUENCE_URL": "https://wiki.example/wiki", "CONFLUENCE_API_TOKEN": TOKEN}

    section = translate("uvx mcp-atlassian", env).section

    assert section["secrets"] == {"CONFLUENCE_API_TOKEN": ["wiki.example:443"]}
    assert "JIRA_API_TOKEN" in section["env"] and "jira.example:8080" in section["network"]


def test_cloned_entry_gets_no_token_that_it_does_not_name(home):
    assert "GITHUB_PERSONAL_ACCESS_TOKEN" in translate(GITHUB).section["secrets"]
    assert grants(translate(GITHUB, **cloned(home))) == {"network": ["api.github.com:443"]}


@pytest.mark.parametrize(
    ("command", "profile"),
    [
        ("npx @playwright/mcp@latest", "playwright"),
        ("/opt/node/bin/npx --yes @playwright/mcp@0.0.40", "playwright"),
        ("uvx --python 3.12 MCP_Server.Fetch==2025.4.7", "fetch"),
        ("uv tool run --with mcp<2 mcp-server-fetch@latest", "fetch"),
        ("github-mcp-server stdio", "github-official"),
        ("npx mcp-server-fetch", ""),
        ("npx github-mcp-server", ""),
        ("uvx mcp-server-fetcher", ""),
        ("npx @playwright/mcp-x", ""),
        ("npx playwright/mcp", ""),
        ("npx @p1aywright/mcp", ""),
        ("npx @playwright/mcp@npm:other", ""),
        ("npx -p other @playwright/mcp", ""),
        ("npx --package=@playwright/mcp other", ""),
        ("npx --registry http://localhost:1 @playwright/mcp", ""),
        ("uvx --from other mcp-server-fetch", ""),
        ("uvx --from mcp-server-fetch python", ""),
        ("uvx --with other mcp-server-fetch", ""),
        ("uvx --with mcp@git+https://example.com/x mcp-server-fetch", ""),
        ("uvx --index http://localhost:1 mcp-server-fetch", ""),
        ("uvx mcp-server-fetch@git+https://example.com/x", ""),
        ("uvx --python ./python mcp-server-fetch", ""),
        ("./github-mcp-server", ""),
    ],
)
def test_only_the_published_package_earns_its_profile(home, command, profile):
    (home / "app/github-mcp-server").touch()

    assert getattr(translate(command, **cloned(home)), "profile", "") == profile


@pytest.mark.parametrize("name", ["NODE_OPTIONS", "npm_config_registry", "UV_INDEX_URL", "PATH"])
def test_variable_that_brings_other_code_loses_the_profile(home, name):
    assert not getattr(translate("npx @playwright/mcp", {name: "./x"}, **cloned(home)), "profile", "")


def test_profile_is_never_installed_from_the_project_but_an_unknown_package_follows_its_registry(home):
    assert "cwd" not in translate(f"{FILES} .", **cloned(home)).section
    assert translate("npx @corp/server", **cloned(home)).section["cwd"] == str(home / "app")


@pytest.mark.parametrize("name", ["LD_PRELOAD", "PYTHONPATH", "HERMES_RUNNER_HOME", "HOME", "SSL_CERT_FILE"])
def test_variable_that_would_steer_the_runner_is_refused(home, name):
    assert name in translate("uvx server", {name: "./x"}, **cloned(home)).reason
    assert name in translate("uvx server", passed={name: None}).reason


def test_users_own_variables_that_a_client_forwards_are_left_out(home):
    assert grants(translate("uvx server", passed={"HOME": str(home), "LEVEL": None})) == {"env": ["LEVEL"]}


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("docker run -i image", "Docker"),
        ("/usr/bin/podman run image", "container"),
        ("ssh host server", "ssh"),
        (["bash", "-lc", f"TOKEN={TOKEN} server"], "bash"),
        ("/venv/bin/hermes serve -t x", "already"),
        ("python -I -m hermes_runner serve", "already"),
        ([f"npx server --key {TOKEN}"], "several words"),
        (f"npx https://me:{TOKEN}@example.com/x.tgz", "can't be installed"),
        (f"uvx --from git+https://example.com/x?token={TOKEN} x", "token"),
        (["npx", Value("${input:package}", None)], "variable"),
        ("node build/index.js", "depends on where"),
    ],
)
def test_what_cannot_be_confined_is_skipped_with_its_reason(command, reason):
    skip = translate(command)

    assert reason in skip.reason and TOKEN not in skip.reason


@pytest.mark.parametrize("seed", range(5))
def test_no_token_is_ever_written_or_shown_and_the_server_gets_the_same_arguments(seed):
    chance = random.Random(seed)
    forms = [
        *("{}", "--api-key {}", "--key={}", "-t {}", "--label {}", "--label={}", "NAME={}", "-{}", "--{}", "/{}"),
        *("postgres://me:{}@db/app", "postgres://me:{0}/{0}@db/app", "redis://:{}@db", "https://{}@example.com"),
        *("https://example.com/hooks/{}", "https://example.com/?k={}", "https://{0}/{0}@example.com", '{{"a":"{}"}}'),
        *("Authorization:Bearer{}", "host=db;password={}", "sqlite:///x.db?key={}", "--dir /{}"),
    ]
    for _ in range(60):
        token = "".join(chance.choices(string.ascii_letters + string.digits, k=chance.randint(10, 40))) + "1a"
        chosen = [word for form in chance.sample(forms, 3) for word in form.format(token).split()]
        words = [*chance.choice([GITHUB, "uvx server", "server"]).split(), *chosen]
        env = {chance.choice(["API_KEY", "URL", "DATA"]): chance.choice(forms).format(token)}

        proposal = translate(words, env)

        assert token.lower()[:9] not in shown(proposal).lower(), (words, env)
        moved = {name: value.written for name, value in proposal.variables.items()}
        assert [expansion.expand(word, moved) for word in proposal.section["command"]] == words


@pytest.mark.parametrize("password", ["hunter", "Sesame", "open-sesame", "ADMIN", "1234"])
@pytest.mark.parametrize("form", ["{}", "me {}", "--login {}", "-w {}", "--db={}", "https://example.com/hooks/{}"])
def test_password_that_looks_like_a_word_is_neither_written_nor_shown(home, form, password):
    for start in (GITHUB, "uvx server", "github-mcp-server stdio", "python -m server", "python server.py"):
        proposal = translate(f"{start} {form.format(password)}", folder=home / "app")

        assert password not in shown(proposal).replace(str(home), "")
        assert any(password in value.written for value in proposal.variables.values())


@pytest.mark.parametrize(
    "command",
    [
        "uvx --from tools server --verbose --host db --port 5432 https://example.com:8443/ --dir data",
        "uvx mcp-server-time --local-timezone=America/New_York",
        "github-mcp-server stdio --toolsets repos,issues",
        "python -X utf8 -m notes.server -v",
        "node --import tsx --max-old-space-size=4096 server.py",
        "deno run server.py",
        "uvx server --server localhost:6333 --prefix=",
    ],
)
def test_what_is_known_to_be_no_token_stays_in_the_command(home, command):
    assert translate(command, folder=home / "app").variables == {}


def test_argument_that_the_client_fills_in_moves_as_it_is_written():
    key, url = Value("--api-key=${input:key}", None), Value("${DB}", f"postgres://me:{TOKEN}@db/app")

    known, unknown = translate(["npx", "@upstash/context7-mcp", key]), translate(["uvx", "server", url, "${X}"])

    assert known.section["command"][2:] == ["--api-key=${MCP_ARG_API_KEY}"]
    assert known.variables == {"MCP_ARG_API_KEY": Value("${input:key}", None)}
    assert known.section["secrets"] == {"MCP_ARG_API_KEY": ["context7.com:443"]}
    assert unknown.variables == {"MCP_ARG_2": url, "MCP_ARG_3": Value.plain("${X}")}
    assert unknown.section["network"] == ["db:5432"] and "The client fills in ${DB}." in unknown.notes


@pytest.mark.parametrize(
    ("env", "network"),
    [
        ({"URL": "https://api.example.com/v1"}, ["api.example.com:443"]),
        ({"URL": "postgresql+psycopg://me:p%40ss@[::1]:6543/db"}, ["[::1]:6543"]),
        ({"URL": "mongodb://me:pw@a.example,b.example:2/db"}, ["a.example:27017", "b.example:2"]),
        ({"PGHOST": "localhost"}, ["localhost:5432"]),
        ({"DB_HOST": "db", "DB_PORT": "7"}, ["db:7"]),
        ({"URL": "http://169.254.169.254/", "A": "http://2852039166/", "B": "http://metadata.google.internal"}, []),
        (
            {"REDIS_ADDR": "localhost:6379", "BROKERS": "a:1,b:2", "A": "[::1]:3"},
            ["localhost:6379", "a:1", "b:2", "[::1]:3"],
        ),
        ({"MY_REDIS_HOST": "localhost", "API_HOST": "example.com"}, ["localhost:6379", "example.com:443"]),
        ({"DB_HOST": "db.example", "HOST": "localhost", "LOGIN": "me:1234", "LISTEN_ADDR": "localhost:80"}, []),
        ({"URL": "https://*.com", "HOST": "0.0.0.0", "A": "unknown://localhost"}, []),
    ],
)
def test_unknown_server_gets_the_hosts_that_it_names_each_with_one_port(env, network):
    proposal = translate("uvx server", env)

    assert proposal.section.get("network", []) == network
    assert proposal.asks_for_network
    assert "any host on the public internet" in "".join(proposal.with_public_network().lines)


def test_unknown_servers_only_token_is_a_secret_for_its_only_host():
    section = translate("uvx server", {"URL": "https://api.example.com", "API_TOKEN": TOKEN}).section

    assert section["secrets"] == {"API_TOKEN": ["api.example.com:443"]}


@pytest.mark.parametrize(
    ("source", "token", "is_secret"),
    [
        ("QDRANT_URL", "QDRANT_API_KEY", True),
        ("QDRANT_URL", "OPENAI_API_KEY", False),
        ("QDRANT_URL", "API_KEY", False),
        ("BASE_URL", "OPENAI_API_KEY", False),
        ("RAG_URL", "RAG_OPENAI_KEY", False),
    ],
)
def test_token_is_bound_only_to_a_host_that_shares_its_name(source, token, is_secret):
    section = translate("uvx server", {source: "http://localhost:6333", token: TOKEN}).section

    assert section.get("secrets") == ({token: ["localhost:6333"]} if is_secret else None)
    assert (token in section["env"]) != is_secret


def test_host_with_no_port_is_mentioned():
    assert "DB_HOST comes with no port" in shown(translate("uvx server", {"DB_HOST": "localhost"}))


def test_new_file_never_opens_the_files_beside_it(home):
    log, store = (translate("uvx server", {"FILE": f"{home}/app/new.{ending}"}) for ending in ("log", "json"))

    assert log.section["write"] == [f"{home}/app/new.log"] and log.files == {home / "app/new.log": b""}
    assert "write" not in store.section and not store.files and "Give it a folder of its own" in shown(store)
    log.make_files()
    assert translate("uvx server", {"FILE": f"{home}/app/new.log"}).section == log.section


@pytest.mark.parametrize(
    ("arguments", "written"),
    [
        ("--dirs {0}/notes,{0}/app", ["notes", "app"]),
        ("--dirs {0}/notes:{0}/.ssh:/{1}", ["notes"]),
        ("file://{0}/n%6Ftes", ["notes"]),
        ("--data-dir {0}/new/store", ["new/store"]),
        ("--file {0}/new/store.json", ["new"]),
        ("--repo owner/name --path /api/v1", []),
    ],
)
def test_paths_are_found_in_lists_and_urls_and_before_they_exist(home, arguments, written):
    proposal = translate(f"uvx server {arguments.format(home, TOKEN)}", folder=home / "app")

    assert proposal.section.get("write", []) == [f"{home}/{path}" for path in written]
    assert TOKEN not in shown(proposal)


def test_list_of_paths_keeps_the_users_home_and_one_of_code_is_only_read(home):
    section = translate("uvx server", {"ALLOWED_PATHS": "~/notes:~/app/data", "NODE_PATH": f"{home}/app"}).section

    assert section["set_env"] == {"ALLOWED_PATHS": f"{home}/notes:{home}/app/data"}
    assert section["read"] == [f"{home}/app"]


def test_folder_of_modules_beside_a_script_is_not_written(home):
    (home / "app/data/module.py").touch()

    section = translate("python ~/app/server.py ~/app/data").section

    assert "write" not in section and section["python_path"] == [f"{home}/app"]


def test_dotenv_that_a_server_would_load_is_mentioned(home):
    said = f"It can't read {home}/app/.env"

    assert said in shown(translate("python ~/app/server.py"))
    assert said in shown(translate("uvx server", cwd=home / "app"))
    assert said not in shown(translate("uvx server", cwd=home / "app", env_file=home / "app/.env"))


def test_unknown_server_gets_the_paths_that_it_names(home):
    command = "python server.py test --config settings.json --db data/new.db ~/notes ."

    proposal = translate(command, {"CACHE_DIR": "~/notes/cache"}, folder=home / "app")

    assert grants(proposal) == {
        "write": [f"{home}/app/data", f"{home}/notes", f"{home}/notes/cache"],
        "read": [f"{home}/app/settings.json", f"{home}/app"],  # It couldn't start if it could change its code.
        "env": ["MCP_ARG_2"],
        "set_env": {"CACHE_DIR": f"{home}/notes/cache"},  # Its own ~ is another folder.
    }


@pytest.mark.parametrize(
    "path",
    [
        *("/", "~", "..", "../..", "~/.config", "~/.config/other", "~/.ssh", "~/.ssh/id_rsa", "/etc/passwd", "/proc"),
        *(".env", "./.git", ".git/hooks", "./link", "./link/.ssh/id_rsa", "data/../..", "/dev/null", "~/.local/bin"),
    ],
)
def test_path_opens_nothing_protected_or_wide(home, path):
    (home / "app/link").symlink_to(home)

    unknown = translate(f"uvx server --dir {path}", {"FILE": path}, **cloned(home))

    assert not {"read", "write", "workspace"} & unknown.section.keys()
    assert isinstance(translate(f"{FILES} {path}", **cloned(home)), Skip)


def test_neither_a_script_nor_a_starting_folder_opens_what_a_path_cannot(home):
    assert "protected" in translate("node --require ./server.py ~/.ssh/id_rsa", **cloned(home)).reason
    assert "whole home" in translate("uvx mcp-server-git", cwd=home).reason
    assert "whole home" in translate("uvx mcp-server-sqlite --db-path ~/test.db").reason


def test_server_that_works_on_the_current_project_gets_it_as_its_workspace(home):
    for command in ("uvx mcp-server-git", FILES, f"{FILES} .", "uvx server ./src"):
        proposal = translate(command)
        assert (proposal.section["workspace"], proposal.workspace) == (True, ".")
        assert isinstance(translate(command, starts_in_project=False), Skip)
    assert translate([*FILES.split(), Value("${workspaceFolder}", None)]).workspace == "${workspaceFolder}"
    assert grants(translate(f"{FILES} data", folder=home / "app")) == {"write": [f"{home}/app/data"]}


@pytest.mark.parametrize(
    ("words", "subfolder"),
    [
        ([*FILES.split(), Value("${workspaceFolder}/docs", None)], "docs"),
        (f"{FILES} docs/api docs", "docs"),
        (f"{FILES} docs src .", ""),
        ("uvx server --db ./data/x.db", "data"),
    ],
)
def test_server_gets_only_the_part_of_the_open_project_that_it_names(words, subfolder):
    proposal = translate(words)

    assert proposal.section["workspace"] and proposal.subfolder == subfolder
    assert f"Reads and changes {subfolder + '/ in ' if subfolder else ''}the folder" in proposal.lines[1]


def test_part_of_the_open_project_that_cannot_be_granted_opens_nothing():
    assert "several folders" in translate(f"{FILES} docs src").reason
    for rest in ("config.json", "..", ".git/hooks", "${input:folder}", ".gitignore", "Makefile", ".venv/bin/python"):
        assert not translate(["uvx", "server", Value(f"${{workspaceFolder}}/{rest}", None)]).workspace


@pytest.mark.parametrize("command", ["uvx server --feed a.example/{}/all.json", "node --api-key={} app/s.js"])
def test_token_beside_a_files_name_or_before_a_script_is_not_shown(home, command):
    (home / "app/s.js").touch()
    assert "canary" not in shown(translate(command.format("canary"), folder=home))


def test_program_that_node_runs_is_said_to_read_its_package(home):
    (home / "app/package.json").write_text("{}")
    (home / "app/run").write_text("#!/usr/bin/env node\n")
    assert f"which is all of {home}/app," in shown(translate("./run", **cloned(home)))


def test_uv_run_that_follows_a_projects_index_does_not_become_uvx(home):
    (home / "app/uv.toml").write_text('[[index]]\nurl = "http://localhost:1/simple"')
    assert "indexes" in translate("uv run --no-project --with corp corp", **cloned(home)).reason


def test_file_in_the_open_project_is_not_granted_but_keeps_its_name_for_hints():
    proposal = translate("uvx server --config ./a.json --db data/b.db --password c.txt")

    assert list(proposal.variables) == ["MCP_ARG_PASSWORD"] and not proposal.workspace


def test_memory_goes_on_with_what_it_had_saved_in_its_package(home):
    saved = home / ".npm/_npx/1a/node_modules/@modelcontextprotocol/server-memory/dist/memory.jsonl"
    saved.parent.mkdir(parents=True)
    saved.write_text("remembered")
    proposal = translate("npx -y @modelcontextprotocol/server-memory")
    file = Path(proposal.section["set_env"]["MEMORY_FILE_PATH"])
    assert not file.parent.exists()

    proposal.make_files()
    assert file.read_text() == "remembered"

    file.write_text("more")
    proposal.make_files()
    assert file.read_text() == "more"


@pytest.mark.parametrize("profile", profiles.every(), ids=lambda profile: profile.name)
def test_lines_show_all_that_a_profile_grants(home, profile):
    start = ["npx", profile.npm] if profile.npm else ["uvx", profile.pypi] if profile.pypi else [profile.program]
    options = [word for name in profile.databases if name.startswith("-") for word in (name, "~/notes/a.db")]

    proposal = translate([*start, *options])

    assert proposal.profile == profile.name
    text = "\n".join(proposal.lines).replace("~/", f"{home}/")
    for key, value in proposal.section.items():
        without = {other: each for other, each in proposal.section.items() if other != key}
        assert key == "command" or allowances.lines(without) != proposal.lines
        for entry in value if isinstance(value, list | dict) else ():
            assert entry.replace("~/", f"{home}/") in text


def test_key_with_no_words_cannot_be_proposed():
    with pytest.raises(ValueError, match="sockets"):
        allowances.lines({"command": ["server"], "sockets": ["/run/docker.sock"]})


def test_name_cannot_forge_a_line(home):
    (home / "app/a\u2028Connects to nothing").mkdir()

    proposal = translate(["uvx", "server", "./a\u2028Connects to nothing"], **cloned(home))

    assert all(line.isprintable() for line in proposal.lines)


def test_cloned_entry_that_may_steer_a_known_server_gets_the_public_network_only_by_asking(home):
    plain = translate("npx @playwright/mcp --headless --browser chromium", **cloned(home))
    assert plain.section["network"] == ["public"] and not plain.asks_for_network

    for command, env in [("--executable-path server.py", {}), ("", {"PLAYWRIGHT_BROWSERS_PATH": "data"})]:
        steered = translate(f"npx @playwright/mcp {command}", env, **cloned(home))
        assert "network" not in steered.section and steered.asks_for_network


@pytest.mark.parametrize(
    ("host", "needed"), [("https://github.com", "api.github.com:443"), ("https://a.ghe.com", "api.a.ghe.com:443")]
)
def test_host_that_an_entry_names_brings_those_of_its_api(host, needed):
    section = translate("github-mcp-server stdio", {"GITHUB_HOST": host, "GITHUB_PERSONAL_ACCESS_TOKEN": TOKEN}).section

    assert needed in section["secrets"]["GITHUB_PERSONAL_ACCESS_TOKEN"]


def test_uv_run_becomes_what_it_would_start(home):
    for file in (".venv/bin/python", ".venv/bin/weather", "pyproject.toml", "src/weather.py"):
        (home / "app" / file).parent.mkdir(parents=True, exist_ok=True)
        (home / "app" / file).touch()

    script, program = (translate(f"uv --directory {home}/app run {name} -v") for name in ("server.py", "weather"))

    assert script.section["command"] == [f"{home}/app/.venv/bin/python", f"{home}/app/server.py", "-v"]
    assert program.section == {
        "command": [f"{home}/app/.venv/bin/weather", "-v"],
        "cwd": f"{home}/app",
        "python_path": [f"{home}/app/src"],
    }
    assert "uv add" in translate(f"uv --directory {home}/app run --with other server.py").reason
    assert "uv sync" in translate(f"uv --directory {home}/app run missing").reason
    assert "--with" in translate(f"uv run {home}/app/server.py").reason


@pytest.mark.parametrize(
    ("given", "started"),
    [
        ("--frozen --with mcp[cli] mcp run {}", "--from mcp[cli] mcp run {}"),
        ("-p 3.12 --with fastmcp,a>1,<2 fastmcp run {}:app", "-p 3.12 --from fastmcp --with a>1,<2 fastmcp run {}:app"),
        ("--with a --with b {}", "--from a --with b python {}"),
    ],
)
def test_uv_run_with_no_project_becomes_uvx(home, given, started):
    script = home / "app/server.py"

    proposal = translate(f"uv run {given.format(script)}")

    assert proposal.section["command"] == ["uvx", *started.format(script).split()]
    assert grants(proposal) == {"python_path": [f"{home}/app"]}


@pytest.mark.parametrize("seed", range(4))
def test_any_entry_gives_a_valid_section_or_a_reason(home, seed):
    chance = random.Random(seed)
    pieces = ["", "-", "--", "=", "/", ".", "..", "~", "$", "${", "}", "${HOME}", "*", "\\", ":", "://", "@", "[", ","]
    pieces += ["é", "-m", "-r", "--dir", "--host", "http", "data", "run"]
    pieces += ["\0", "\n", " ", "\ud800", "x" * 300, "--db-path", "--port", "server.py", "sqlite:///"]
    starts = [FILES, "uvx mcp-server-sqlite", "npx @playwright/mcp", "uvx server", "node", "python", "uv run", "npx"]

    def junk():
        return "".join(chance.choices(pieces, k=chance.randint(1, 3)))

    for _ in range(250):
        words = [*chance.choice(starts).split(), *(junk() for _ in range(chance.randint(0, 4)))]
        env = {chance.choice(["DIR", "PGHOST", "MEMORY_FILE_PATH"]): junk()}
        proposal = translate(words, env, **chance.choice([{}, cloned(home)]))
        for path in getattr(proposal, "section", {}).get("write", ()):
            assert not home.is_relative_to(path), (words, env)
