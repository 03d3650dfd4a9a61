"""The hosts that the tests share, and one runner with a sandbox for each kind of grant."""

import contextlib
import socket

import psutil
import pytest
import trustme

from gateway import hosts
from machines import EXECUTE, IMPORTS
from support import Project, call

TOKEN = "ghp_" + "Canary+0f/the=Real7Token" * 2
OTHER_TOKEN = "canary-of-another-host"
CONTROL = "canary-that-env-grants"

HELPERS = '''
import base64, http.client, json, ssl, urllib.request
TOKEN = os.environ.get("TOKEN", "none")
AUTH = {"Authorization": f"Bearer {TOKEN}"}

def get(url, method="GET", data=None, headers=AUTH):
    return urllib.request.urlopen(urllib.request.Request(url, data, headers, method=method)).read().decode()

def connect(port, address="localhost", name="localhost", protocols=("http/1.1",)):
    connection = socket.create_connection((address, port))
    if name is None:
        return connection
    context = ssl.create_default_context()
    context.set_alpn_protocols(protocols)
    return context.wrap_socket(connection, server_hostname=name)

def raw(text, port, **how):
    """All that comes back, until the connection ends."""
    with connect(port, **how) as connection:
        connection.sendall(text.replace("$TOKEN", TOKEN).encode("latin-1"))
        return b"".join(iter(lambda: connection.recv(65536), b"")).decode("latin-1")
'''


def add_client(project, name):
    """A tool that runs the test's code, as `machines.add_executor` makes, with the helpers above."""
    project.tool(name, EXECUTE, top=IMPORTS + HELPERS)


def link_of(runner):
    """To the gateway of a runner that has just one."""
    [link] = runner._runtime.backend.supervisor.gateways()._links.values()
    return link


def gateway_of(runner):
    return psutil.Process(link_of(runner).pid)


class World:
    def __init__(self, folder, cleanup):
        self.authority = trustme.CA()
        certificate = self.authority.issue_cert("localhost", "127.0.0.1", "api.corp.test", "other.corp.test")
        self.api, self.other = (hosts.serve(cleanup, certificate=certificate) for _ in range(2))
        self.plain = hosts.serve(cleanup)
        self.unknown_issuer = hosts.serve(cleanup, certificate=trustme.CA().issue_cert("localhost"))
        self.wrong_name = hosts.serve(cleanup, certificate=self.authority.issue_cert("elsewhere.test"))
        unheard = cleanup.enter_context(socket.socket())
        unheard.bind(("127.0.0.1", 0))
        self.dead_port = unheard.getsockname()[1]
        self.records = []
        self.project = cleanup.enter_context(contextlib.closing(Project(folder / "project")))
        self._configure()
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("HERMES_RUNNER_HOME", str(folder / "state"))
            self.runner = self.project.runner(on_event=self.records.append)
        self.state = folder / "state"

    def _configure(self):
        api, plain = self.api, self.plain
        ports = (api.port, plain.port, self.unknown_issuer.port, self.wrong_name.port, self.dead_port)
        for name in ("holder", "reader", "unguarded"):
            add_client(self.project, name)
        self.project.write(".env", f"TOKEN={TOKEN}\nOTHER_TOKEN={OTHER_TOKEN}\nCONTROL={CONTROL}\n")
        self.trust(self.project)
        self.project.configure(f"""
            [runner]
            ca_bundle = "ca.pem"
            [sandbox.holder]
            secrets = {{ TOKEN = {[f"localhost:{port}" for port in ports]}, OTHER_TOKEN = ["127.0.0.1:{plain.port}"] }}
            env = ["CONTROL"]
            network = ["localhost:{self.other.port}"]
            subprocess = true
            [sandbox.reader]
            secrets = {{ TOKEN = ["localhost:{api.port}"] }}
            http = ["GET {api.url}/api/*", "POST {api.url}/api/*/comments", "GET {plain.url}/api/*"]
            network = true
            subprocess = true
            [sandbox.unguarded]
            network = ["localhost:{api.port}"]
            subprocess = true
        """)

    def trust(self, project):
        project.write("ca.pem", self.authority.cert_pem.bytes())

    def attempt(self, sandbox, code, **names):
        """The call's whole result. The servers have forgotten what came before it."""
        for server in (self.api, self.other, self.plain, self.unknown_issuer, self.wrong_name):
            server.seen.clear()
        return call(self.runner, sandbox, {"code": code, "url": self.api.url, "port": self.api.port, **names})

    def run(self, sandbox, code, **names):
        result = self.attempt(sandbox, code, **names)
        assert "value" in result, result
        return result["value"]

    def raw(self, sandbox, text, server=None, **how):
        """`$HOST` and `$TOKEN` are filled in."""
        server = server or self.api
        text = text.replace("$HOST", f"localhost:{server.port}")
        how = {"name": None, **how} if server is self.plain else how
        return self.run(sandbox, "value = raw(text, port, **how)", text=text, port=server.port, how=how)
