"""An error blames the sandbox or a limit only on evidence, and always keeps the tool's own message."""

import contextlib
import http.server
import shutil
import socket
import ssl
import threading
import tomllib

import pytest
import trustme

from machines import add_executor
from support import Project, call, eventually

PROBES = """
for probe in (lambda: open("data/notes.txt"), lambda: socket.create_connection(("127.0.0.1", closed)), os.fork,
              lambda: socket.socket(type=socket.SOCK_DGRAM), lambda: libc("inotify_init")):
    try: probe()
    except OSError: pass
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("blame")
    with contextlib.ExitStack() as cleanup:
        patch = cleanup.enter_context(pytest.MonkeyPatch.context())
        patch.setenv("HERMES_RUNNER_HOME", str(folder / "state"))
        project = cleanup.enter_context(contextlib.closing(Project(folder / "project")))
        server = cleanup.enter_context(http.server.HTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler))
        authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert("localhost").configure_cert(context)
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        cleanup.callback(server.shutdown)
        closed = cleanup.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
        project.write("ca.pem", authority.cert_pem.bytes())
        project.write("server.pem", authority.issue_cert("localhost").private_key_and_cert_chain_pem.bytes())
        project.write("data/notes.txt", "canary")
        project.write(".env", "TICKET_TOKEN=canary-value\nEARLY_TOKEN=canary-value\nOPENAI_API_KEY=canary-value")
        for name in ("subject", "starter"):
            add_executor(project, name)
        project.tool(
            "early", "return {'error': 'no token'} if args else 1 / 0", top="import os; os.getenv('EARLY_TOKEN')"
        )
        project.configure(f"""
            [sandbox.subject]
            network = ["localhost:{server.server_port}"]
            [sandbox.starter]
            subprocess = true
        """)
        runner = project.runner()

        def run(code, sandbox="subject"):
            return call(runner, sandbox, {"code": code, "tls": server.server_port, "closed": closed} if code else {})

        run.project, run.closed, run.state = project, closed, folder / "state"
        yield run


def grants(result):
    [section] = tomllib.loads(result["hint"].partition("\n")[2])["sandbox"].values()
    return section


def logged(run):
    return "".join(file.read_text() for file in run.state.glob("logs/*"))


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("import urllib.request as u; u.urlopen(f'https://localhost:{tls}/')", "CERTIFICATE_VERIFY_FAILED"),
        ("raise PermissionError(13, 'may not view ticket 7')", "may not view ticket 7"),
        ("raise PermissionError(1, 'only an admin may', 'ticket-7')", "only an admin may"),
        ("raise OSError(27, 'the attachment is too large')", "the attachment is too large"),
        ("raise OSError(24, 'too many tickets are open')", "too many tickets are open"),
        ("raise MemoryError('the cache is full')", "the cache is full"),
        ("raise OSError(27, 'File too large for an upload')", "for an upload"),
        ("raise OSError(12, 'Cannot allocate memory')", "Cannot allocate memory"),
        ("raise ValueError('no such ticket')", "no such ticket"),
        ("raise RuntimeError('ticket 7 is resolved, and its broker unavailable')", "ticket 7"),
        ("{}['connection_id']", "connection_id"),
        ("try: open('data/notes.txt')\nexcept OSError: int('fallback')", "fallback"),
        ("import ctypes.util; ctypes.util.find_library('absent'); {}['key']", "KeyError"),
    ],
)
def test_tools_own_error_is_not_blamed_on_the_sandbox_even_after_probes(run, code, said):
    result = run(PROBES + code)

    assert result["error_type"] == "exception"
    assert said in result["error"]
    assert "hint" not in result


@pytest.mark.parametrize(
    "code",
    ["raise PermissionError(13, 'Permission denied')", "os.close(os.open(tempfile.mktemp(), os.O_CREAT, 0)); 1 / 0"],
)
def test_refusal_with_no_evidence_offers_no_grant(run, code):
    result = run(PROBES + code)

    assert result["error_type"] == "exception"
    assert "hermes.toml" not in result.get("hint", "")


def test_denial_keeps_the_tools_own_message(run):
    result = run("try: open('data/notes.txt')\nexcept OSError: raise RuntimeError('the notes are needed')")

    assert result["error_type"] == "denied"
    assert "the notes are needed" in result["error"]
    assert grants(result) == {"read": ["data/notes.txt"]}


def test_refused_connection_is_not_blamed_for_a_call_that_was_not_permitted(run):
    result = run("socket.socket().connect_ex(('127.0.0.1', closed))\nos.setuid(12345)")

    assert "not permitted" in result["error"] and "connect" not in result["error"]


def test_refused_connection_is_blamed_where_any_exception_says_that_it_could_not_connect(run):
    result = run("socket.socket().connect_ex(('127.0.0.1', closed))\nraise ValueError('Could not connect to it')")

    assert result["error_type"] == "denied"


def test_limit_that_a_pools_child_meets_is_named(project):
    top = """
        import concurrent.futures, multiprocessing, tempfile
        def grow(): tempfile.TemporaryFile().truncate(16 << 20)
    """
    body = "concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context('fork')).submit(grow).result()"
    project.tool("subject", body, top=top)
    project.configure("[sandbox.subject]\nsubprocess = true\ndisk = '8MB'")

    result = call(project.runner(), "subject")

    if "/dev/shm" in result["error"]:
        pytest.skip("a pool needs a private /dev/shm, and this machine allows no user namespaces")
    assert result["error_type"] == "disk_limit"


def test_refused_pseudo_terminal_is_named(run):
    result = run("import pty; pty.openpty()")

    assert "tried to open a pseudo-terminal" in result["error"] and "subprocess = true" in result["hint"]


def test_raising_a_limit_points_to_its_key(run):
    assert "open_files" in run("import resource as r; r.setrlimit(r.RLIMIT_NOFILE, (1 << 19, 1 << 19))")["hint"]


def test_childs_refusal_points_to_learn_even_if_its_words_were_not_captured(run):
    assert "tools learn" in run("subprocess.check_output(['cat', 'data/notes.txt'])", "starter")["hint"]


def test_refused_system_call_is_named(run):
    result = run("libc('inotify_init')")

    assert "call inotify_init" in result["error"]
    assert result["hint"] == "No grant allows this."


@pytest.mark.parametrize(
    "code", ["ssl.create_default_context(cafile='ca.pem')", "ssl.SSLContext(16).load_verify_locations('ca.pem')"]
)
def test_unreadable_certificate_authority_gets_its_grant(run, code):
    assert grants(run(f"import ssl; {code}")) == {"read": ["ca.pem"]}


def test_private_key_gets_none(run):
    result = run("import ssl; ssl.SSLContext(17).load_cert_chain('server.pem')")

    assert "server.pem" in result["error"]
    assert result["hint"].startswith("No grant is suggested")


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "tickets.invalid"])
def test_childs_refused_connection_is_seen_with_its_host_and_port(run, host):
    if not shutil.which("curl"):
        pytest.skip("curl is not installed")

    result = run(f"subprocess.run(['curl', '-4sS', f'http://{host}:{{closed}}/'], check=True)", "starter")

    target = f"{'127.0.0.1' if host == 'localhost' else host}:{run.closed}"  # curl never looks localhost up
    assert result["error_type"] == "denied"
    assert grants(result) == {"network": [target]}
    eventually(lambda: f"tried to connect to {target}" in logged(run))


def test_name_that_is_not_granted_does_not_resolve(run):
    assert run("socket.gethostbyname('tickets.invalid')")["error_type"] == "denied"


def test_unseen_refusal_points_to_learn(run):
    result = run("subprocess.run(['cat', 'data/notes.txt'], check=True, capture_output=True)", "starter")

    assert result["error_type"] == "exception"
    assert "Permission denied" in result["error"]
    assert "tools learn" in result["hint"]


@pytest.mark.parametrize("code", ["os.environ['TICKET_TOKEN']", "os.getenv('TICKET_TOKEN').strip()"])
def test_variable_that_is_set_but_not_granted_is_named_without_its_value(run, code):
    result = run(code)

    assert grants(result) == {"env": ["TICKET_TOKEN"]}
    assert "canary-value" not in str(result) + logged(run)


def test_variable_that_was_looked_for_at_import_is_named(run):
    assert grants(run("", "early")) == {"env": ["EARLY_TOKEN"]}


def test_tools_own_error_result_is_unchanged_and_the_log_names_the_variable(run):
    before = logged(run).count("read the variable EARLY_TOKEN")

    assert run("pass", "early") == {"error": "no token"}
    eventually(lambda: logged(run).count("read the variable EARLY_TOKEN") > before)


def test_variable_that_the_runner_lacks_or_keeps_gets_no_grant(run):
    assert "hint" not in run("os.environ['ABSENT_TOKEN']")
    assert "no grant is suggested" in run("os.environ['OPENAI_API_KEY']")["hint"]


def test_file_with_computed_names_that_does_not_load_gives_its_own_error(project):
    source = """
        from tools.registry import registry
        import absent
        for letter in "ab":
            registry.register(f"do_{letter}", "test", {}, dict)
    """
    project.write("tools/several.py", source)
    project.list("do_a")

    assert "No module named 'absent'" in call(project.runner(), "do_a")["error"]


@pytest.mark.slow
def test_hint_for_a_rotated_file_names_its_folder(project):
    add_executor(project, "subject")
    volume = project.path / "volume"

    def rotate(version):
        project.write(f"volume/..{version}/token", version)
        (volume / "..new").symlink_to(f"..{version}")
        (volume / "..new").rename(volume / "..data")

    rotate("first")
    (volume / "token").symlink_to("..data/token")
    project.configure("[sandbox.subject]\nread = ['volume/token']")
    runner, read = project.runner(), {"code": "value = open('volume/token').read()"}
    assert call(runner, "subject", read) == {"value": "first"}
    rotate("second")

    project.configure(call(runner, "subject", read)["hint"].partition("\n")[2])

    runner = project.runner()
    rotate("third")
    assert call(runner, "subject", read) == {"value": "third"}
