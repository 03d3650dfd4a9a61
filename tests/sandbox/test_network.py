"""The host allow-list, against loopback servers. Addresses elsewhere are only classified, and never connected to."""

import contextlib
import http.server
import ipaddress
import shutil
import socket
import ssl
import threading

import pytest
import trustme

from hermes_sandbox.network import dns, hosts
from machines import MACHINES, Site, add_executor, machine_rows
from support import call

CLIENTS = {
    "urllib": (
        "import ssl, urllib.request as u\n"
        "value = u.urlopen(url, context=ssl.create_default_context(cafile=ca)).read().decode()"
    ),
    "requests": "import requests; value = requests.get(url, verify=ca).text",
    "httpx": (
        "import httpx, ssl\n"
        "value = httpx.get(url, verify=ssl.create_default_context(cafile=ca), follow_redirects=True).text"
    ),
    "asyncio": (
        "import asyncio, httpx, ssl\n"
        "client = httpx.AsyncClient(verify=ssl.create_default_context(cafile=ca), follow_redirects=True)\n"
        "value = asyncio.run(client.get(url)).text"
    ),
    "curl": "value = subprocess.run(['curl', '-sSL', '--cacert', ca, url], capture_output=True, text=True).stdout",
}


class Page(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.visits += 1
        elsewhere = self.path.partition("?to=")[2]
        self.send_response(302 if elsewhere else 200)
        self.send_header("Location", elsewhere)
        self.send_header("Content-Length", "5")
        self.end_headers()
        self.wfile.write(b"hello")

    def log_message(self, *_):
        pass


def serve(cleanup, address=("127.0.0.1", 0), authority=None):
    server = cleanup.enter_context(http.server.ThreadingHTTPServer(address, Page))
    server.visits = 0
    if authority:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert("localhost").configure_cert(context)
        server.socket = context.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
    cleanup.callback(server.shutdown)
    return server


@pytest.fixture(scope="module", params=machine_rows(["root", "no_namespaces", "abi1"], usual=pytest.mark.core))
def site(request):
    with contextlib.ExitStack() as cleanup:
        site, authority = Site(MACHINES[request.param], cleanup), trustme.CA()
        site.ca = str(site.project.write("ca.pem", authority.cert_pem.bytes()))
        site.granted, site.other_port = serve(cleanup, authority=authority), serve(cleanup)
        site.other_host = serve(cleanup, ("127.0.0.2", site.granted.server_port))
        site.url = f"https://localhost:{site.granted.server_port}/"
        add_executor(site.project, "client")
        site.project.configure(f"""
            [sandbox.client]
            network = ["localhost:{site.granted.server_port}"]
            read = ["ca.pem"]
            subprocess = true
        """)
        site.call = site.session()
        yield site


@pytest.mark.parametrize("client", CLIENTS)
def test_granted_host_is_reached_over_tls_and_no_other_is(site, client):
    if client == "curl" and not shutil.which("curl"):
        pytest.skip("curl is not installed")
    others = [
        f"http://{host}:{port}/" for host, port in (site.other_port.server_address, site.other_host.server_address)
    ]

    assert site.call("client", code=CLIENTS[client], url=site.url, ca=site.ca) == {"value": "hello"}
    for url in (*others, *(f"{site.url}?to={other}" for other in others)):
        result = site.call("client", code=CLIENTS[client], url=url, ca=site.ca)
        assert result == {"value": ""} if client == "curl" else result["error_type"] == "denied"
    assert site.other_port.visits == site.other_host.visits == 0


def test_raw_socket_keeps_its_options(site):
    code = "s = socket.socket(); s.settimeout(5); s.connect(('localhost', port))\n"
    code += "value = [s.gettimeout(), s.getpeername()]"
    port = site.granted.server_port

    assert site.call("client", code=code, port=port) == {"value": [5, ["127.0.0.1", port]]}


@pytest.mark.parametrize(
    "code",
    [
        "socket.socket(socket.AF_INET, socket.SOCK_STREAM, 262)",  # MPTCP
        "socket.socket().sendto(b'GET /\\r\\n\\r\\n', socket.MSG_FASTOPEN, ('127.0.0.1', port))",
        "socket.socket().listen()",
    ],
)
def test_ways_around_connect_are_closed(site, code):
    assert site.call("client", code=code, port=site.other_port.server_port)["error_type"] == "denied"
    assert site.other_port.visits == 0


@pytest.mark.core
@pytest.mark.parametrize(("grant", "reached"), [("true", True), ('"public"', False), ('"*.localhost"', False)])
def test_only_an_explicit_grant_reaches_loopback(project, grant, reached):
    add_executor(project, "client")
    project.configure(f"[sandbox.client]\nnetwork = {grant}")
    runner = project.runner()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        for spelling in ("127.0.0.1", "localhost", "2130706433", "0x7f.1", "0.0.0.0"):
            code = f"socket.create_connection(({spelling!r}, {listener.getsockname()[1]})).close()"
            assert call(runner, "client", {"code": code}).get("error_type") == (None if reached else "denied")


@pytest.mark.core
@pytest.mark.parametrize(
    "address",
    """127.0.0.1 127.9.9.9 0.0.0.0 10.0.0.1 172.16.0.1 192.168.1.1 100.64.0.1 169.254.169.254 168.63.129.16 224.0.0.1
    255.255.255.255 198.18.0.1 ::1 :: fe80::1 fc00::1 fd00:ec2::254 fec0::1 ff02::1 ::ffff:127.0.0.1 ::ffff:a00:1
    ::127.0.0.1 64:ff9b::7f00:1 64:ff9b::a9fe:a9fe 64:ff9b:1::1 2002:7f00:1:: 2002:c0a8:101:: 2001::1""".split(),  # noqa: SIM905
)
def test_public_refuses_every_spelling_of_a_private_address(address):
    assert not hosts.AllowList(["public"]).allows_address(ipaddress.ip_address(address), 443)


@pytest.mark.core
@pytest.mark.parametrize(
    "address", ["93.184.216.34", "2606:2800:220:1::1", "::ffff:93.184.216.34", "64:ff9b::5db8:d822"]
)
def test_public_allows_public_addresses(address):
    assert hosts.AllowList(["public"]).allows_address(ipaddress.ip_address(address), 443)


@pytest.mark.core
def test_a_name_grants_only_what_it_resolved_to():
    allowed = hosts.AllowList(["api.example.com:443", "*.example.org"])
    first, second, loopback, link_local = map(
        ipaddress.ip_address, ("10.0.0.1", "10.0.0.2", "127.0.0.1", "169.254.0.1")
    )
    allowed.remember("api.example.com", [first])
    allowed.remember("a.example.org", [second, loopback, link_local])

    assert allowed.allows_address(first, 443)
    assert allowed.allows_address(second, 80)
    assert not allowed.allows_address(first, 80)
    assert not allowed.allows_address(ipaddress.ip_address("10.0.0.3"), 443)
    assert not allowed.allows_address(loopback, 443)
    assert not allowed.allows_address(link_local, 443)
    assert not any(map(allowed.allows_name, ("example.org", "badexample.org", "x.api.example.com")))


@pytest.mark.core
def test_resolver_answers_with_the_addresses_that_it_is_given():
    ours, theirs = socket.socketpair()
    query = b"\x12\x34\x01\x00\x00\x01" + bytes(6) + b"\x03API\x07example\x00\x00\x01\x00\x01"
    known = {"api.example": [ipaddress.ip_address("10.1.2.3"), ipaddress.ip_address("fc00::1")]}
    with ours, theirs:
        theirs.sendall(len(query).to_bytes(2) + query)
        theirs.shutdown(socket.SHUT_WR)
        dns.serve(ours, known.__getitem__)
        response = theirs.recv(1000)[2:]

    assert response[:8] == b"\x12\x34\x81\x80\x00\x01\x00\x01"
    assert response.endswith(bytes([0, 4, 10, 1, 2, 3]))


@pytest.mark.core
@pytest.mark.parametrize(("labels", "looked_up"), [(3, 1), (4, 0)])
def test_name_too_long_for_dns_is_not_looked_up(labels, looked_up):
    query, names = bytes(12) + (b"\x3f" + b"a" * 63) * labels + b"\0\0\1\0\1", []
    ours, theirs = socket.socketpair()
    with ours, theirs:
        theirs.sendall(len(query).to_bytes(2) + query)
        theirs.shutdown(socket.SHUT_WR)
        dns.serve(ours, lambda name: names.append(name) or [])

    assert len(names) == looked_up
