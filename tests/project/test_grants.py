"""Which grants are refused, and that a denial's hint is one that works."""

import os
import socket
import tempfile
import tomllib

import pytest

from hermes_runner import ConfigError
from hermes_runner.project.layout import PYTHON_VERSION
from machines import add_executor
from support import call, eventually

pytestmark = pytest.mark.core


@pytest.fixture(autouse=True)
def executor(project):
    add_executor(project, "subject")
    project.write("data/notes.txt", "notes")


def run(runner, code, **names):
    return call(runner, "subject", {"code": code, **names})


@pytest.mark.parametrize(
    ("lines", "exposed"),
    [
        *((f"write = [{path!r}]", "covers") for path in ("/", "tools", "tools/x", "plugins", "toolsets.py")),
        *((f"write = [{path!r}]", path) for path in ("hermes.toml", ".env", ".venv", ".git")),
        ("home = 'tools'", "tools/"),
        ("home = '.'", "covers"),
        ("read = ['.env']", ".env"),
        ("read = ['data/../.env']", ".env"),
        ("write = ['.']\npython_path = ['.']", "python_path"),
        ("read = ['STATE']", "state"),
        ("write = ['STATE/homes']", "state"),
        ("[runner]\nworkspace = 'tools'", "workspace"),
    ],
)
def test_grant_that_would_undo_the_sandbox_is_refused(project, state_folder, lines, exposed):
    project.configure("[sandbox.subject]\n" + lines.replace("STATE", str(state_folder)))

    with pytest.raises(ConfigError, match="is refused") as refusal:
        project.runner()

    assert exposed in str(refusal.value)


def test_grant_through_a_link_that_a_sandbox_can_write_is_refused(project):
    add_executor(project, "writer")
    (project.path / "out").mkdir()
    (project.path / "out/link").symlink_to("../data")
    project.configure("[sandbox.subject]\nread = ['out/link']")
    assert run(project.runner(), "value = open('out/link/notes.txt').read()") == {"value": "notes"}

    project.configure("[sandbox.subject]\nread = ['out/link']\n[sandbox.writer]\nwrite = ['out']")
    with pytest.raises(ConfigError, match="which the sandbox writer can change"):
        project.runner()


def test_link_planted_after_the_start_grants_nothing(project):
    (project.path / "out/inner").mkdir(parents=True)
    project.configure("[sandbox.subject]\nread = ['out/inner']")
    runner = project.runner()
    (project.path / "out/inner").rmdir()
    (project.path / "out/inner").symlink_to("../data")
    run(runner, "os._exit(0)")

    assert "has become a link" in run(runner, "value = open('data/notes.txt').read()")["error"]


def test_link_planted_before_a_sandbox_first_loads_grants_nothing(project):
    project.tool("planter", top="import os; os.symlink('../data', 'out/inner')")
    project.list("late")
    project.write(  # a computed name, so that it loads after the others
        "tools/late.py",
        """
        from tools.registry import registry
        name = "".join("late")
        registry.register(name, "test", {"name": name}, lambda args: open("data/notes.txt").read())
        """,
    )
    project.configure("[sandbox.planter]\nwrite = ['out']\n[sandbox.late]\nread = ['out/inner']")

    assert "has become a link" in call(project.runner(), "late")["error"]


def test_code_of_a_linked_package_is_protected(project):
    project.write("out/package/tool.py", (project.path / "tools/subject.py").read_text().replace("subject", "package"))
    (project.path / "tools/package").symlink_to("../out/package")
    project.configure("[sandbox.subject]\nwrite = ['out']")

    runner = project.runner()

    assert run(runner, "value = open('out/notes', 'w').write('a')") == {"value": 1}
    for change in (
        "open('out/package/tool.py', 'a')",
        "open('out/package/b.py', 'w')",
        "os.rename('out/package', 'out/b')",
    ):
        assert "protected path" in run(runner, change)["error"]


def test_packages_that_lead_to_the_dotenv_are_refused(project):
    project.write(".env", "CANARY_KEY=canary-value")
    (folder := project.path / f".venv/lib/python{PYTHON_VERSION}").mkdir(parents=True)
    (folder / "site-packages").symlink_to(project.path)

    with pytest.raises(ConfigError, match=r"\.env, but tools can read"):
        project.runner()


def test_private_shared_memory_is_not_mistaken_for_the_hosts(project):
    project.configure("[sandbox.subject]\nsubprocess = true")
    runner = project.runner()
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as canary:
        if run(runner, "value = os.path.exists(path)", path=canary.name)["value"]:
            pytest.skip("workers get no private /dev/shm here")
        through_link = "os.symlink(path, link := tempfile.mktemp()); os.chmod(link, 0o666)"

        assert "not permitted" in run(runner, through_link, path=canary.name)["error"]
        assert run(runner, "open(path, 'x').close(); os.chmod(path, 0o666)", path=canary.name) == {"value": None}
        assert os.stat(canary.name).st_mode & 0o777 == 0o600


def test_hint_for_a_failed_import_holds_no_granted_value(project):
    project.write(".env", "CANARY_KEY=canary-value")
    project.write("data/canary-value/notes.txt", "notes")
    project.tool("leaky", top="import os; open(f'data/{os.environ[\"CANARY_KEY\"]}/notes.txt')")
    project.configure("[sandbox.leaky]\nenv = ['CANARY_KEY']")
    project.runner()

    [warning] = project.warnings
    assert "data/***/notes.txt" in warning
    assert "canary-value" not in warning


@pytest.mark.slow
def test_confinement_holds_from_the_first_line_of_import(project):
    canary = project.path / "canary"
    project.tool("eager", top=f"open({str(canary)!r}, 'w')")
    runner = project.runner()

    assert call(runner, "eager")["error_type"] == "load_failed"
    assert not canary.exists()

    project.write("toolsets.py", f"open({str(canary)!r}, 'w')")
    with pytest.raises(ConfigError, match=r"toolsets\.py:1 did not load"):
        project.runner()
    assert not canary.exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "tried"),
    [
        ("open('data/notes.txt').read()", "read"),
        ("open('data/new.txt', 'w').close()", "write"),
        ("open('report.txt', 'w').close()", "write"),
        ("os.makedirs('cache/deep', exist_ok=True)", "write"),
        ("import sqlite3; sqlite3.connect('data/db').execute('create table t(a)')", "write"),
        ("subprocess.run(['true'], check=True)", "start a process"),
        ("socket.create_connection(('localhost', port)).close()", "connect to localhost:"),
        ("socket.create_connection(('127.0.0.1', port)).close()", "connect to 127.0.0.1:"),
    ],
)
def test_pasting_the_hint_allows_what_was_denied(project, code, tried):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        denial = run(project.runner(), code, port=port)
        assert denial["error_type"] == "denied"
        assert f"tried to {tried}" in denial["error"]

        project.configure(denial["hint"].partition("\n")[2])

        assert run(project.runner(), code, port=port) == {"value": None}


def test_hint_for_a_bare_socket_has_the_host_that_it_connects_to(project):
    assert 'network = ["localhost:9"]' in run(project.runner(), "socket.socket().connect(('localhost', 9))")["hint"]


def test_hint_keeps_the_grants_that_are_there(project):
    project.write("other/file", "")
    project.configure("[sandbox.subject]\nread = 'other'")

    hint = run(project.runner(), "open('data/notes.txt')")["hint"]

    assert tomllib.loads(hint.partition("\n")[2]) == {"sandbox": {"subject": {"read": ["other", "data/notes.txt"]}}}


@pytest.mark.parametrize("name", [".env", "home/.ssh/id_ed25519", "home/.config/app/state", "data/api_token.txt"])
def test_hint_never_offers_credentials(project, monkeypatch, name):
    monkeypatch.setenv("HOME", str(project.path.parent / "home"))
    canary = project.write(f"../{name}" if name.startswith("home") else name, "canary").resolve()

    denial = run(project.runner(), "open(path)", path=str(canary))

    assert denial["error_type"] == "denied"
    assert denial["hint"].startswith("No grant")


@pytest.mark.slow
def test_swallowed_denials_are_logged(project):
    runner = project.runner()

    assert run(runner, "import requests") == {"value": None}  # its probe for IPv6 is no news
    assert run(runner, "try: open('data/notes.txt')\nexcept OSError: pass") == {"value": None}
    assert run(runner, "try: os.chmod('data', 0o755)\nexcept OSError: pass") == {"value": None}

    def denials():
        return {record["text"] for record in project.log() if record["event"] == "denied"}

    expected = {f"tried to read {project.path}/data/notes.txt", f"tried to write {project.path}/data"}
    eventually(lambda: denials() == expected)


def test_requires_env_asks_and_only_the_operator_grants(project, monkeypatch):
    monkeypatch.setenv("CANARY_TOKEN", "canary-value")
    project.tool("asker", "return [os.environ['CANARY_TOKEN']]", top="import os", more="requires_env=['CANARY_TOKEN']")
    assert call(project.runner(), "asker")["error_type"] == "unavailable"

    project.configure("[sandbox.asker]\nenv = ['CANARY_TOKEN']")
    assert call(project.runner(), "asker") == ["canary-value"]


def test_home_lasts_and_scratch_goes_with_the_worker(project):
    runner = project.runner()
    scratch = run(runner, "(Path.home() / 'kept').write_text('yes'); value = tempfile.mkdtemp()")["value"]
    assert os.path.isdir(scratch)

    run(runner, "os._exit(0)")

    eventually(lambda: not os.path.exists(scratch))
    assert run(project.runner(), "value = (Path.home() / 'kept').read_text()") == {"value": "yes"}


@pytest.mark.parametrize(
    "code",
    [
        "open(tempfile.mktemp(), 'wb').write(bytes(8 << 20))",
        "[open(tempfile.mktemp(), 'wb').write(bytes(1 << 20)) for _ in range(8)]",
        "held = [tempfile.TemporaryFile() for _ in range(8)]; [f.write(bytes(1 << 20)) for f in held]; time.sleep(10)",
        "open('out/big', 'wb').write(bytes(8 << 20))",
    ],
)
def test_disk_is_limited(project, code):
    project.configure("[sandbox.subject]\ndisk = '4MB'\nwrite = ['out']")
    runner = project.runner()

    assert run(runner, code)["error_type"] == "disk_limit"
    assert run(runner, "open(tempfile.mktemp(), 'wb').write(bytes(2 << 20))") == {"value": None}


def test_threads_are_limited(project):
    project.configure("[sandbox.subject]\nprocesses = 8")
    runner = project.runner()
    code = "[threading.Thread(target=time.sleep, args=[10], daemon=True).start() for _ in range(count)]"

    assert run(runner, code, count=20)["error_type"] == "process_limit"
    assert run(runner, code, count=7) == {"value": None}


@pytest.mark.slow
def test_childrens_cpu_time_counts(project):
    project.configure("[sandbox.subject]\nsubprocess = true\ncpu = '500ms'")
    short_spin = ["python", "-ISc", "import time\nwhile time.process_time() < 0.1: pass"]

    result = run(project.runner(), "[subprocess.run(spin) for _ in range(50)]", spin=short_spin)

    assert result["error_type"] == "cpu_limit"


def test_show_prints_grants_in_plain_words(project):
    project.configure("[sandbox.subject]\nread = ['data']\nenv = ['CANARY_TOKEN']\nnetwork = ['example.com:443']")

    shown = project.hermes("tools", "show", "subject", env={"CANARY_TOKEN": "canary-value"}).stdout

    for words in (f"{project.path}/data", "CANARY_TOKEN", "connect to example.com:443", "can't start processes"):
        assert words in shown
    assert "canary-value" not in shown
