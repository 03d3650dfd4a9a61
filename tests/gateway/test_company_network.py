"""`proxy`, `no_proxy` and `ca_bundle`. The names here are never looked up: only the proxy knows them."""

import contextlib
import json
import ssl

import pytest
import trustme

from gateway import hosts
from gateway.test_secrets import BEARER, CLIENTS, need
from gateway.world import TOKEN, add_client
from hermes_runner import ConfigError
from support import Project, call, eventually


@pytest.fixture(scope="module")
def proxy(world):
    with contextlib.ExitStack() as cleanup:
        server = hosts.serve(cleanup, hosts.Proxy)
        server.credentials, server.ports = "me:p@ss word", {443: world.api.port, 80: world.plain.port}
        server.url = f"http://me:p%40ss%20word@127.0.0.1:{server.port}"
        yield server


@pytest.fixture(scope="module")
def behind(world, proxy, tmp_path_factory):
    """Calls a tool of a runner that has `proxy`."""
    folder = tmp_path_factory.mktemp("behind")
    with contextlib.closing(Project(folder / "project")) as project:
        for name in ("listed", "holder"):
            add_client(project, name)
        world.trust(project)
        project.write(".env", f"TOKEN={TOKEN}\n")
        project.configure(f"""
            [runner]
            proxy = "{proxy.url}"
            ca_bundle = "ca.pem"
            [sandbox.listed]
            network = ["api.corp.test:443", "api.corp.test:444", "greeter.corp.test", "localhost:{world.plain.port}"]
            subprocess = true
            [sandbox.holder]
            secrets = {{ TOKEN = ["api.corp.test"] }}
            http = ["GET https://api.corp.test/*"]
        """)
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("HERMES_RUNNER_HOME", str(folder / "state"))
            runner = project.runner()

        def attempt(sandbox, code, url="https://api.corp.test/"):
            for server in (proxy, world.api, world.plain):
                server.seen.clear()
            return call(runner, sandbox, {"code": code, "url": url})

        attempt.warnings = project.warnings
        yield attempt


@pytest.mark.slow
@pytest.mark.parametrize("client", ["urllib", "httpx_async", "curl", "node"])
def test_granted_name_is_reached_through_the_proxy(behind, proxy, client):
    need(client)

    assert json.loads(behind("listed", CLIENTS[client])["value"])["target"] == "/"
    assert proxy.seen == ["api.corp.test:443"]


def test_list_of_hosts_still_holds(behind, proxy):
    for url in ("https://other.corp.test/", "http://api.corp.test/", f"http://127.0.0.1:{proxy.port}/"):
        result = behind("listed", "get(url)", url)

        assert (result["error_type"], proxy.seen) == ("denied", [])
    assert result["hint"].startswith("No grant") and "Set proxy" in result["hint"]


def test_intercepted_connection_goes_through_it_too(behind, proxy, world):
    behind("holder", "get(url)")

    assert proxy.seen == ["api.corp.test:443"]
    assert world.api.seen[0].headers["Authorization"] == BEARER
    assert "Proxy-Authorization" not in world.api.seen[0].headers
    assert (behind("holder", "get(url, 'DELETE')")["error_type"], proxy.seen) == ("denied", [])


def test_plain_http_beyond_loopback_gets_no_secret(behind, world):
    stand_in = behind("holder", "get(url); value = TOKEN", "http://api.corp.test/")["value"]

    assert world.plain.seen[0].headers["Authorization"] == f"Bearer {stand_in}" != BEARER


def test_bytes_that_follow_the_200_are_kept(behind):
    code = "value = socket.create_connection(('greeter.corp.test', 25)).makefile().readline()"

    assert behind("listed", code) == {"value": "220 hello\n"}


def test_loopback_is_reached_directly(behind, proxy, world):
    assert "value" in behind("listed", "get(url)", world.plain.url)
    assert proxy.seen == []


def test_proxys_refusal_fails_the_connection_and_is_explained(behind, proxy, world, monkeypatch):
    assert behind("listed", "get(url)", "https://api.corp.test:444/")["error_type"] == "exception"
    eventually(lambda: any("the proxy answered 403" in warning for warning in behind.warnings))

    monkeypatch.setattr(proxy, "credentials", "changed")
    error = behind("holder", "get(url)")["error"]

    assert "407" in error and "word@" not in error
    assert world.api.seen == []


def test_grant_that_covers_the_environments_proxy_is_warned_of(project, world, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "http://me:canary@127.0.0.1:3128")
    for name in ("wide", "narrow"):
        add_client(project, name)
    project.configure(
        f"[sandbox.wide]\nnetwork = 'localhost:3128'\n[sandbox.narrow]\nnetwork = 'localhost:{world.dead_port}'"
    )
    runner = project.runner()

    [warning] = project.warnings
    assert warning.startswith("wide may connect to the proxy 127.0.0.1:3128") and "canary" not in warning
    failing = {"code": "get(url)", "url": f"http://localhost:{world.dead_port}"}
    assert "set proxy under [runner]" in call(runner, "narrow", failing)["hint"]
    monkeypatch.delenv("HTTPS_PROXY")
    assert "hint" not in call(runner, "narrow", failing)


@pytest.mark.parametrize("client", ["urllib", "requests_send", "httpx_no_variables", "curl", "node"])
def test_ca_bundle_reaches_a_sandbox_with_only_a_network_grant(world, client):
    need(client)

    assert json.loads(world.run("unguarded", CLIENTS[client]))["target"] == "/"


@pytest.mark.slow
def test_web_tools_use_the_proxy_and_the_bundle(project, world, proxy):
    pytest.importorskip("trafilatura")
    world.trust(project)
    project.configure(
        f"[runner]\nproxy = '{proxy.url}'\nca_bundle = 'ca.pem'\n[sandbox.web]\nnetwork = 'api.corp.test'"
    )

    result = call(project.runner("web"), "web_extract", {"urls": ["https://api.corp.test/page"]})

    assert "/page" in result["results"][0]["content"]


@pytest.mark.parametrize("form", ["with_key", "windows_text", "binary"])
def test_bundle_is_read_as_it_was_saved_and_only_its_certificates_are_shown(project, world, form):
    pem = world.authority.cert_pem.bytes().decode()
    saved = {
        "with_key": world.authority.private_key_pem.bytes() + pem.encode(),
        "windows_text": f"Société\n{pem}".replace("\n", "\r\n").encode("utf-16"),
        "binary": ssl.PEM_cert_to_DER_cert(pem),
    }
    project.write("ca.pem", saved[form])
    add_client(project, "client")
    project.configure(f"[runner]\nca_bundle = 'ca.pem'\n[sandbox.client]\nnetwork = 'localhost:{world.api.port}'")
    code = "get(url); value = 'PRIVATE' in open(os.environ['SSL_CERT_FILE']).read()"

    assert call(project.runner(), "client", {"code": code, "url": world.api.url}) == {"value": False}


@pytest.mark.parametrize(
    ("section", "line", "words"),
    [
        ("runner", "ca_bundle = 'missing.pem'", "can't be read"),
        ("runner", "ca_bundle = 'toolsets.py'", "has no certificate"),
        ("runner", "proxy = 'socks5://me:canary@proxy.test:1080'", "starts with http://"),
        ("runner", "proxy = 'http://me:canary/@proxy.test'", "percent escapes"),
        ("runner", "no_proxy = ['corp.test:443']", "no port"),
        ("sandbox.client", "secrets = { A = 'ghp_canary0123456789abcdefghijklm' }", "needs its own hosts"),
        ("sandbox.client", "secrets = { A = ['public'] }", "needs its own hosts"),
        ("sandbox.client", "secrets = { A = [] }", "needs its own hosts"),
        ("sandbox.client", "secrets = { HOME = ['a.test'] }", "sets HOME itself"),
        ("sandbox.client", "secrets = { SHORT = ['a.test'] }", "characters long"),
        ("sandbox.client", "secrets = { LINES = ['a.test'] }", "line breaks"),
        ("sandbox.client", "http = ['https://a.test/*']", "give a method"),
        ("sandbox.client", "http = ['GET https://a.test']", "end it with /*"),
        ("sandbox.client", "http = ['GET https://a.test/a?b=c']", "no query"),
        ("sandbox.client", "http = ['TRACE https://a.test/*']", "never allowed"),
    ],
)
def test_mistake_is_refused_at_start_and_no_secret_is_repeated(project, monkeypatch, section, line, words):
    monkeypatch.setenv("SHORT", "abc")
    monkeypatch.setenv("LINES", "canary\ncanary")
    add_client(project, "client")
    project.configure(f"sandbox.client.network = 'localhost:1'\n{section}.{line}")

    with pytest.raises(ConfigError) as refusal:
        project.runner()

    assert words in str(refusal.value) and "canary" not in str(refusal.value)


@pytest.mark.parametrize(
    ("setting", "grant", "words"),
    [
        ("ca_bundle = 'data/ca.pem'", "write = 'data/ca.pem'", "the authorities in ca_bundle"),
        ("proxy = 'http://me:canary@proxy.test'", "read = 'hermes.toml'", "the proxy's password"),
    ],
)
def test_no_grant_names_the_bundle_or_the_proxys_password(project, setting, grant, words):
    add_client(project, "client")
    project.configure(f"runner.{setting}\nsandbox.client.{grant}")

    with pytest.raises(ConfigError, match=words):
        project.runner()


def test_bundle_and_proxys_password_are_protected_in_a_granted_folder(project):
    authority = trustme.CA().cert_pem.bytes()
    bundle = project.write("data/ca.pem", authority)
    project.write("data/other.pem", "")
    project.tool("touch", "open(args['path'], args['mode']).close(); return {}")
    project.configure(
        "runner.ca_bundle = 'data/ca.pem'\nrunner.proxy = 'http://me:canary@127.0.0.1:1'\nsandbox.touch.write = '.'"
    )
    runner = project.runner()

    assert call(runner, "touch", {"path": "data/other.pem", "mode": "w"}) == {}
    assert call(runner, "touch", {"path": "data/ca.pem", "mode": "w"})["error_type"] == "denied"
    assert call(runner, "touch", {"path": "hermes.toml", "mode": "r"})["error_type"] == "denied"
    assert bundle.read_bytes() == authority


@pytest.mark.slow
def test_no_isolate_refuses_by_name(project):
    add_client(project, "client")
    project.configure("[sandbox.client]\nhttp = ['GET http://localhost:1/*']")

    done = project.hermes("run", "-t", "test", "--no-isolate", "--call", "client")

    assert done.returncode == 2 and "--no-isolate can't apply secrets, http" in done.stderr
