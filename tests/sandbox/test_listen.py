"""`listen`, with real servers and clients on loopback."""

import contextlib
import ipaddress
import json
import os
import select
import shutil
import socket

import pytest

from hermes_runner import ConfigError
from hermes_sandbox.platform.linux import tcp_listeners
from machines import MACHINES, Site, add_executor, machine_rows
from support import call, eventually

LISTEN = "sys.kept = socket.create_server((host, port)); value = sys.kept.getsockname()"
CONNECT = "socket.create_connection(('127.0.0.1', port)).close()"

needs_node = pytest.mark.skipif(not shutil.which("node", path="/usr/local/bin:/usr/bin"), reason="node is missing")


def has_ipv6():
    with contextlib.suppress(OSError), socket.create_server(("::1", 0), family=socket.AF_INET6):
        return True
    return False


needs_ipv6 = pytest.mark.skipif(not has_ipv6(), reason="loopback has no IPv6 address")


def is_closed(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) != 0


def unused_ports(count):
    with contextlib.ExitStack() as cleanup:
        return [cleanup.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@pytest.fixture(scope="module", params=machine_rows(["root", "user", "no_namespaces", "user_no_namespaces_abi1"]))
def site(request):
    with contextlib.ExitStack() as cleanup:
        site = Site(MACHINES[request.param], cleanup)
        site.fixed, site.granted, site.model = unused_ports(3)
        for name in ("server", "neighbour", "narrow", "plain", "ungranted"):
            add_executor(site.project, name)
        site.project.configure(f"""
            [model]
            base_url = "http://localhost:{site.model}/v1"
            [sandbox.server]
            listen = [0]
            subprocess = true
            memory = "2GB"
            [sandbox.neighbour]
            listen = true
            [sandbox.narrow]
            listen = {site.fixed}
            [sandbox.plain]
            network = ["localhost:{site.granted}"]
        """)
        site.call = site.session()
        yield site


@pytest.mark.parametrize("host", ["", "0.0.0.0", "127.0.0.1", "localhost"])
def test_listener_is_on_loopback_and_the_user_reaches_it(site, host):
    address, port = site.call("server", code=LISTEN, host=host, port=0)["value"]

    with socket.create_connection(("127.0.0.1", port)) as client:
        assert site.call("server", code="sys.kept.accept()[0].sendall(b'hi')") == {"value": None}
        assert (address, client.recv(2)) == ("127.0.0.1", b"hi")


@needs_ipv6
@pytest.mark.parametrize(
    ("both", "bound", "clients"), [(True, "::ffff:127.0.0.1", ["127.0.0.1", "::1"]), (False, "::1", ["::1"])]
)
def test_every_ipv6_interface_gives_loopback(site, both, bound, clients):
    code = """
with socket.create_server(("::", 0), family=socket.AF_INET6, dualstack_ipv6=both) as server:
    value, port, *_ = server.getsockname()
    for host in clients:
        socket.create_connection((host, port)).close()
"""
    assert site.call("server", code=code, both=both, clients=clients) == {"value": bound}


def test_listening_without_a_bind_gives_loopback_or_is_refused(site):
    code = "s = socket.socket(); s.listen(); s.listen(); value = s.getsockname()[0]; s.close()"

    assert site.call("server", code=code) == {"value": "127.0.0.1"}
    assert "listen = [0]" in site.call("plain", code=code)["hint"]


def test_descriptor_swapped_during_a_listen_never_listens_elsewhere(site):
    code = """
value, stop, slot = set(), threading.Event(), os.dup(1)
pair = [socket.socket(), socket.socket()]
def swap():
    while not stop.is_set():
        for each in list(pair):
            os.dup2(each.fileno(), slot)
sys.setswitchinterval(1e-4)
(thread := threading.Thread(target=swap)).start()
made = []
for _ in range(40):
    made += (fresh := [socket.socket(), socket.socket()])
    fresh[0].bind(("127.0.0.1", 0))
    pair[:] = fresh
    ctypes.CDLL(None).listen(slot, 1)
stop.set(); thread.join(); os.close(slot)
value = [s.getsockname()[0] for s in made if s.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)]
for each in made:
    each.close()
"""
    assert set(site.call("server", code=code)["value"]) <= {"127.0.0.1"}


def test_only_its_own_listeners_are_reached(site):
    _, port = site.call("server", code=LISTEN, host="", port=0)["value"]

    assert site.call("server", code=CONNECT, port=port) == {"value": None}
    assert site.call("neighbour", code=CONNECT, port=port)["error_type"] == "denied"

    site.call("server", code="sys.kept.accept()[0].close(); sys.kept.close()")
    assert "ConnectionRefusedError" in site.call("server", code=CONNECT, port=port)["error"]
    with socket.create_server(("127.0.0.1", port)) as successor:
        successor.setblocking(False)
        assert site.call("server", code=CONNECT, port=port)["error_type"] == "denied"
        with pytest.raises(BlockingIOError):
            successor.accept()


def test_free_port_can_be_closed_and_bound_by_a_child(site):
    code = """
with socket.socket() as s:
    s.bind(("", 0))
    port = s.getsockname()[1]
Path(folder := tempfile.mkdtemp(), "page").write_text("hello")
child = subprocess.Popen([sys.executable, "-m", "http.server", str(port)], cwd=folder)
import urllib.request
for _ in range(400):
    try:
        value = urllib.request.urlopen(f"http://localhost:{port}/page").read().decode()
        break
    except OSError as error:
        assert isinstance(error.reason, ConnectionRefusedError), error
        time.sleep(0.05)
child.kill(); child.wait()
"""
    assert site.call("server", code=code) == {"value": "hello"}


def test_one_thread_can_be_its_own_server_and_many_clients(site):
    code = """
import asyncio
async def greet(_, writer):
    writer.write(b"x")
    writer.close()
async def fetch():
    reader, writer = await asyncio.open_connection("localhost", port)
    data = await reader.read()
    writer.close()
    return data.decode()
async def main():
    async with await asyncio.start_server(greet, port=port, backlog=2):
        return "".join(await asyncio.gather(*(fetch() for _ in range(20))))
value = asyncio.run(main())
"""
    assert site.call("narrow", code=code, port=site.fixed) == {"value": "x" * 20}


@needs_node
def test_node_serves_and_sees_loopback_alone(site):
    script = """
const server = require("http").createServer((_, reply) => reply.end("hello")).listen(0, () =>
    require("http").get(`http://localhost:${server.address().port}`, reply => reply.on("data", data => {
        console.log(JSON.stringify([`${data}`, require("os").networkInterfaces()]));
        process.exit();
    })));
"""
    result = site.call("server", code="value = subprocess.check_output(['node', '-e', js], text=True)", js=script)
    page, interfaces = json.loads(result["value"])

    assert page == "hello"
    assert {name: [each["cidr"] for each in found] for name, found in interfaces.items()} == {
        "lo": ["127.0.0.1/8", "::1/128"]
    }


def test_resolver_still_gives_addresses_of_a_chosen_version(site):
    code = "value = socket.getaddrinfo('localhost', 1, socket.AF_INET, flags=socket.AI_ADDRCONFIG)[0][4][0]"
    assert site.call("server", code=code) == {"value": "127.0.0.1"}


@pytest.mark.parametrize(
    "code",
    [
        "socket.socket().bind(('', port))",
        "socket.socket().bind(('localhost', port))",
        "socket.create_server(('127.0.0.1', port))",
        "import asyncio; asyncio.run(asyncio.start_server(print, '127.0.0.1', port))",
    ],
)
def test_refused_port_is_a_denial_with_its_hint(site, code):
    result = site.call("narrow", code=code, port=site.fixed - 1000)

    assert result["error_type"] == "denied"
    assert f"listen = [{site.fixed}, {site.fixed - 1000}]" in result["hint"]


def test_server_that_looks_up_localhost_first_is_told_to_listen(site):
    code = "import asyncio; asyncio.run(asyncio.start_server(print, 'localhost', 3000))"
    assert "listen = [3000]" in site.call("ungranted", code=code)["hint"]


def test_other_addresses_are_refused(site):
    result = site.call("neighbour", code=LISTEN, host="192.0.2.1", port=0)
    assert "only on loopback" in result["hint"]


@pytest.mark.parametrize("user", ["granted", "model"])
def test_port_that_a_grant_or_the_runner_uses_is_not_taken(site, user):
    port = getattr(site, user)
    for name in ("server", "neighbour"):
        assert f"uses localhost:{port}" in site.call(name, code=LISTEN, host="", port=port)["hint"]


@pytest.mark.parametrize("host", ["127.0.0.1", "127.0.0.2", pytest.param("::1", marks=needs_ipv6)])
def test_port_of_another_program_is_not_shared(site, host):
    code = "socket.create_server((host, port), family=10 if ':' in host else 2, reuse_port=True)"
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as other:
        assert "already in use" in site.call("server", code=code, host=host, port=other.getsockname()[1])["error"]


def test_reuse_port_has_no_effect(site):
    code = "sys.kept = socket.create_server(('', 0), reuse_port=True); value = sys.kept.getsockname()[1]"
    with pytest.raises(OSError, match="already in use"):
        socket.create_server(("127.0.0.1", site.call("server", code=code)["value"]), reuse_port=True)


def test_connections_that_wait_are_bounded(project):
    add_executor(project, "server")
    project.configure("[sandbox.server]\nlisten = 0\nmemory = '64MB'")
    code = "s = socket.create_server(('', 0))\nfor _ in range(500): socket.create_connection(s.getsockname()).close()"

    assert call(project.runner(), "server", {"code": code})["error_type"] == "memory_limit"


def test_sessions_do_not_reach_each_others_listeners(project):
    add_executor(project, "server")
    project.configure("[sandbox.server]\nlisten = 0")
    runner = project.runner()
    _, port = call(runner, "server", {"code": LISTEN, "host": "", "port": 0}, session_id="a")["value"]

    assert call(runner, "server", {"code": CONNECT, "port": port}, session_id="a") == {"value": None}
    assert call(runner, "server", {"code": CONNECT, "port": port}, session_id="b")["error_type"] == "denied"


def test_reload_that_grants_a_port_to_another_frees_it(project):
    add_executor(project, "server")
    project.configure("[sandbox.server]\nlisten = 0")
    runner = project.runner(reload=True)
    _, port = call(runner, "server", {"code": LISTEN, "host": "", "port": 0})["value"]

    project.configure(f"[sandbox.server]\nlisten = 0\n[sandbox.other]\nnetwork = 'localhost:{port}'")
    eventually(lambda: "hint" in call(runner, "server", {"code": LISTEN, "host": "", "port": port}))
    eventually(lambda: is_closed(port))


@pytest.mark.slow
def test_secret_for_every_port_of_loopback_leaves_none_to_listen_on(project):
    add_executor(project, "server")
    project.write(".env", "TOKEN=not-a-real-token\n")
    project.configure("[sandbox.server]\nlisten = true\nsecrets = { TOKEN = ['localhost'] }")

    assert "its port in secrets" in call(project.runner(), "server", {"code": LISTEN, "host": "", "port": 0})["hint"]


@pytest.mark.slow
def test_refusal_that_the_tool_catches_is_logged_but_a_probe_is_not(project):
    add_executor(project, "plain")
    code = "import urllib3\ntry: socket.socket().bind(('127.0.0.1', 3000))\nexcept OSError: pass"
    project.hermes("run", "-t", "test", "--call", "plain", "--args", json.dumps({"code": code}))

    denied = [record for record in project.log() if record["event"] == "denied"]
    assert [record["text"] for record in denied] == ["tried to listen on 127.0.0.1:3000"]
    assert "listen = [3000]" in denied[0]["hint"]


@pytest.mark.slow
def test_model_server_that_a_flag_names_is_reserved(project):
    [port] = unused_ports(1)
    project.tool("squatter", "return {}", top=f"import socket\nkept = socket.create_server(('', {port}))")
    project.configure("[sandbox.squatter]\nlisten = true")

    result = project.hermes("run", "-t", "test", "--model", "m", "--base-url", f"http://localhost:{port}", "hello")
    assert f"uses localhost:{port}" in result.stderr


def test_terminal_has_free_ports_by_default(project):
    script = "import socket; s = socket.create_server(('', 0)); socket.create_connection(s.getsockname()); print('ok')"
    assert (
        call(project.runner(["terminal"]), "terminal", {"command": f'python -c "{script}"'})["output"].strip() == "ok"
    )


@pytest.mark.parametrize("value", ["-1", "65536", "[true]", "'localhost:80'", "'3000-3010'", "1.5"])
def test_value_that_is_no_port_is_refused(project, value):
    project.configure(f"[sandbox.x]\nlisten = {value}")
    with pytest.raises(ConfigError, match="expected ports"):
        project.runner()


@pytest.mark.slow
def test_both_of_the_kernels_lists_have_a_listener_and_its_waiting_connection():
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()):
        select.select([server], [], [], 20)
        expected = (ipaddress.ip_address("127.0.0.1"), server.getsockname()[1], os.fstat(server.fileno()).st_ino, 1)

        assert expected in tcp_listeners.read()
        assert expected in tcp_listeners.from_proc("tcp")
