"""HTTPS with a secret, beside the same under a plain grant. Run as a program, it is their host."""

import http.server
import json
import os
import ssl
import subprocess
import sys

import trustme
from harness import race, repeated, within

from hermes_runner import Runner

MB = 2**20
TOOL = '''
import functools, http.client, os, httpx, requests
from hermes_runner import tool

HEADERS = {"Authorization": "Bearer " + os.environ["TOKEN"]}
sessions = {"requests": requests.Session(), "httpx": httpx.Client()}
connection = functools.cache(lambda port: http.client.HTTPSConnection("localhost", port))

@tool(name=__name__.rpartition(".")[2], toolset="bench")
def fetch(client: str, port: int, size: int, times: int) -> dict:
    """Make requests over one connection."""
    for _ in range(times):
        if client == "http.client":
            connection(port).request("GET", f"/{size}", headers=HEADERS)
            reply = connection(port).getresponse()
            got = sum(map(len, iter(lambda: reply.read(2**20), b"")))
        else:
            got = len(sessions[client].get(f"https://localhost:{port}/{size}", headers=HEADERS).content)
        assert got == size
    return {}
'''


def with_a_secret(folder):
    (folder / "tools").mkdir(parents=True)
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(folder / "host.pem")
    (folder / ".env").write_text("TOKEN=made-up-for-this-benchmark\n")
    with subprocess.Popen([sys.executable, __file__, folder / "host.pem"], stdout=subprocess.PIPE) as host:
        try:
            _measure(folder, int(host.stdout.readline()))
        finally:
            host.kill()


def _measure(folder, port):
    sandboxes = {
        "secret": {"secrets": {"TOKEN": [f"localhost:{port}"]}},
        "plain": {"env": ["TOKEN"], "network": [f"localhost:{port}"]},
    }
    for name in sandboxes:
        (folder / f"tools/{name}.py").write_text(TOOL)
    with Runner(folder, ["bench"], config={"runner": {"ca_bundle": "ca.pem"}, "sandbox": sandboxes}) as runner:

        def contestant(name, client, size, times):
            arguments = json.dumps({"client": client, "port": port, "size": size, "times": times})
            return lambda: repeated(runner.call, 1, name, arguments)() / times

        def compare(what, *work):
            times = race({"ours": contestant("secret", *work), "a plain grant": contestant("plain", *work)}, 9)
            within(what, times, "a plain grant", 2)

        for client in ("requests", "httpx", "http.client"):
            compare(f"A keep-alive HTTPS request with a secret, by {client}", client, 1000, 200)
        compare("A 100 MB download with a secret", "http.client", 100 * MB, 1)


class Host(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1
    filling = os.urandom(MB)

    def do_GET(self):
        size = int(self.path[1:])
        self.send_response(200)
        self.send_header("Content-Length", size)
        self.end_headers()
        for start in range(0, size, MB):
            self.wfile.write(self.filling[: size - start])

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(sys.argv[1])
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Host) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        print(server.server_port, flush=True)
        server.serve_forever()
