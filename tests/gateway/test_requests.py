"""`http` rules, and what the gateway does with requests and hosts that are not as they should be."""

import json
import time
import tomllib

import pytest

from gateway.test_secrets import CLIENTS, need
from gateway.world import TOKEN, add_client
from hermes_sandbox.gateway.forwarding import HEAD_TIMEOUT
from hermes_sandbox.gateway.main import _NOTING_TIMEOUT
from support import call, eventually

CLOSE = "Host: $HOST\r\nConnection: close\r\n\r\n"
DELETE = "DELETE /api/1 HTTP/1.1\r\nHost: $HOST\r\n\r\n"


def statuses(replies):
    return [int(part[:3]) for part in replies.split("HTTP/1.1 ")[1:] if part[:3].isdigit()]


def offered(result):
    [section] = tomllib.loads(result["hint"].partition("\n")[2])["sandbox"].values()
    return section


@pytest.mark.parametrize(
    "line",
    ["GET /api/", "GET /api/a/b?c=/../d", "HEAD /api/a", "GET /api/group%2Fname", "POST /api/7/comments"],
)
def test_request_that_a_rule_allows_arrives_as_it_was_checked(world, line):
    assert statuses(world.raw("reader", f"{line} HTTP/1.1\r\n{CLOSE}")) == [200]
    assert [f"{seen.method} {seen.target}" for seen in world.api.seen] == [line]


@pytest.mark.parametrize(
    "line",
    [
        *("DELETE /api/1", "get /api/1", "GET /api", "GET /apiary", "GET /API/1", "GET /admin?/api/"),
        *("POST /api/7/8/comments", "POST /api/7%2F8/comments", "POST /api/7/comments/8"),
        *("GET /api/../admin", "GET /api/%2e%2e/admin", "GET /api/.%2E%2fadmin", "GET /api/%252e%252e/admin"),
        *("GET /api//admin", "GET /api/..;/admin", "GET /api/..\\admin", "GET /api/%c0%ae%c0%ae/admin"),
        *("GET /api/%EF%BC%8E%EF%BC%8E/admin", "GET /api/a%00", "POST /api/7#/comments"),
        *("GET /api/1?_method=DELETE", "GET /api/1?a=b;%5Fmethod=put"),
        *("POST /api/7%252F8/comments", "POST /api/7%3F/comments"),
        *("TRACE /api/1", "CONNECT $HOST"),
    ],
)
def test_refused_request_never_leaves(world, line):
    assert statuses(world.raw("reader", f"{line} HTTP/1.1\r\n{CLOSE}")) == [403]
    assert world.api.seen == []


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("GET /api/1 HTTP/1.1\r\nX-HTTP-Method-Override: DELETE\r\n" + CLOSE, 403),
        ("GET /api/1 HTTP/1.1\r\nX.HTTP.Method.Override: DELETE\r\n" + CLOSE, 403),
        ("GET /api/1 HTTP/1.1\r\nX-Original-URL: /admin\r\n" + CLOSE, 403),
        ("GET /api/1 HTTP/1.1\r\nX_Rewrite_URL: /admin\r\n" + CLOSE, 403),
        ("GET /api/1 HTTP/1.1\r\nContent-Length: 6\r\n" + CLOSE + "DELETE", 403),
        ("GET https://elsewhere.test/api/1 HTTP/1.1\r\n" + CLOSE, 400),
        ("GET /api/1 HTTP/1.1\r\nHost: elsewhere.test\r\n" + CLOSE, 400),
        ("GET /api/1 HTTP/1.0\r\n\r\n", 400),
        ("POST /api/1/comments HTTP/1.1\r\nContent-Length: 0\r\nContent-Length: 9\r\n" + CLOSE, 400),
        ("POST /api/1/comments HTTP/1.1\r\nContent-Length: 3\r\nTransfer-Encoding: chunked\r\n" + CLOSE, 400),
        ("POST /api/1/comments HTTP/1.1\r\nTransfer-Encoding : chunked\r\n" + CLOSE, 400),
        ("POST /api/1/comments HTTP/1.1\r\nTransfer-Encoding: gzip, chunked\r\n" + CLOSE, 501),
        ("POST /api/1/comments HTTP/1.1\r\nTransfer-Encoding: chunked\r\n" + CLOSE + "zz\r\n" + DELETE, 400),
        ("GET /api/1 HTTP/1.1\r\nX: a\rY: b\r\n" + CLOSE, 400),
        ("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", 400),
        ("\0\1\2", 400),
        pytest.param("GET /api/1 HTTP/1.1\r\nX: " + "a" * 70_000 + "\r\n" + CLOSE, 431, id="long"),
        pytest.param("GET /api/1 HTTP/1.1\r\nX: " + "a" * 900_000, 431, id="endless"),
    ],
)
def test_malformed_or_smuggling_request_is_answered_and_never_arrives(world, text, status):
    assert statuses(world.raw("reader", text)) == [status]
    assert world.api.seen == []


def test_every_request_of_a_connection_is_judged(world):
    assert statuses(world.raw("reader", "GET /api/1 HTTP/1.1\r\nHost: $HOST\r\n\r\n" + DELETE)) == [200, 403]
    assert [seen.method for seen in world.api.seen] == ["GET"]


@pytest.mark.parametrize("line", ["TRACE /", "POST /?_method=trace"])
def test_trace_is_refused_where_there_is_only_a_secret(world, line):
    assert statuses(world.raw("holder", f"{line} HTTP/1.1\r\nX: $TOKEN\r\n{CLOSE}")) == [403]


def test_refusal_quotes_nothing_from_the_query(world):
    result = world.attempt("reader", "get(url + '/api/1?_method=private%0A%1B')")

    assert result["error_type"] == "denied" and "private" not in str(result).lower()


@pytest.mark.parametrize(
    "body",
    [
        "DELETE /admin HTTP/1.1\r\n\r\n",
        "DELETE /admin HTTP/1.1\r\nX: ",  # which the next request's headers would complete
        "PUT /admin HTTP/1.1\r\nContent-Length: 9\r\n\r\n",  # whose body they would be
        "DELETE /admin HTTP/1.1\r\n\r\n" + "\n" * 70_000,
    ],
    ids=["whole", "open headers", "open body", "streamed"],
)
def test_body_that_the_host_leaves_unread_is_not_taken_for_a_request(world, body):
    first = f"POST /api/7/comments?unread HTTP/1.1\r\nHost: $HOST\r\nContent-Length: {len(body)}\r\n\r\n{body}"
    text = f"{first}GET /api/1 HTTP/1.1\r\nAuthorization: $TOKEN\r\n{CLOSE}"

    for sandbox, arrives in (("unguarded", True), ("reader", False)):
        world.attempt(sandbox, "raw(text, port)", text=text.replace("$HOST", f"localhost:{world.api.port}"))

        assert world.api.seen[0].target == "/api/7/comments?unread"
        assert any(seen.target == "/admin" for seen in world.api.seen) == arrives


def test_bodies_that_cannot_be_taken_for_a_request_share_a_connection_to_the_host(world):
    code = """
link = http.client.HTTPSConnection("localhost", port)
value = []
for body in bodies:
    link.request("POST", "/", body, AUTH)
    link.getresponse().read()
    value.append(link.sock.getsockname()[1])"""
    bodies = ['{"text": "a b"}', "[1]", "a=b&c=d", "two\nlines", "{}"]

    assert len(set(world.run("holder", code, bodies=bodies))) == 1
    assert [seen.body.decode() for seen in world.api.seen] == bodies
    assert [seen.client_port == world.api.seen[0].client_port for seen in world.api.seen] == [True] * 4 + [False]


def test_upload_that_is_accepted_early_still_arrives_whole(world):
    world.run("holder", "value = get(url + '/?early', 'PUT', bytes(8 * 2**20) + b'end')")

    assert eventually(lambda: world.api.seen)[0].size == 8 * 2**20 + 3


def test_http2_is_not_offered_and_no_upgrade_escapes(world):
    upgrade = "GET /api/{} HTTP/1.1\r\nHost: $HOST\r\nConnection: Upgrade\r\nUpgrade: {}\r\n\r\n" + DELETE
    code = "value = connect(port, protocols=['h2', 'http/1.1']).selected_alpn_protocol()"

    assert world.run("reader", code) == "http/1.1"
    assert statuses(world.raw("reader", upgrade.format("1", "h2c"), world.plain)) == [200, 403]
    assert [seen.headers["Upgrade"] for seen in world.plain.seen] == [None]
    assert statuses(world.raw("reader", upgrade.format("1", "websocket"), world.plain)) == [200, 403]
    for asked, given in (("h2c", "h2c"), ("websocket", "h2c"), ("h2c", "websocket")):
        assert statuses(world.raw("reader", upgrade.format(f"switch?{given}", asked), world.plain)) == [502]


@pytest.mark.parametrize(
    ("name", "host"),
    [("localhost", "other.corp.test:{}"), ("localhost", "localhost:1"), ("localhost", "127.0.0.1:{}")],
)
def test_name_sni_and_host_must_agree(world, name, host):
    text = f"GET / HTTP/1.1\r\nHost: {host.format(world.api.port)}\r\nX: $TOKEN\r\n\r\n"

    assert statuses(world.raw("holder", text, name=name)) == [403]
    assert world.api.seen == []


def test_naming_a_secrets_host_on_a_connection_to_another_gets_nothing(world):
    text = f"GET / HTTP/1.1\r\nHost: localhost:{world.api.port}\r\nX: $TOKEN\r\nConnection: close\r\n\r\n"

    world.raw("holder", text, world.other)

    assert world.other.seen[0].headers["X"] != TOKEN


@pytest.mark.parametrize(
    "address", ["localhost", "127.0.0.1", "127.0.0.2", "0.0.0.0", "2130706433", "::ffff:127.0.0.1"]
)
def test_rules_override_a_wider_grant_by_any_name_or_address(world, address):
    for host in ("$HOST", f"127.0.0.1:{world.plain.port}", "elsewhere.test"):
        assert statuses(world.raw("reader", DELETE.replace("$HOST", host), world.plain, address=address)) == [403]
    assert statuses(world.raw("reader", DELETE, address=address, name="other.corp.test")) == [403]
    assert world.api.seen == []


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["https", "http"])
def test_wildcard_rule_holds_over_a_connection_made_by_another_name(world, project, scheme):
    server = world.api if scheme == "https" else world.plain
    add_client(project, "reader")
    world.trust(project)
    rule = f"GET {scheme}://*.corp.test:{server.port}/api/*"
    project.configure(f"[runner]\nca_bundle = 'ca.pem'\n[sandbox.reader]\nnetwork = true\nhttp = ['{rule}']")
    text = DELETE.replace("$HOST", f"api.corp.test:{server.port}")
    names = {"text": text, "port": server.port, "name": "api.corp.test" if scheme == "https" else None}
    server.seen.clear()

    reply = call(project.runner(), "reader", {"code": "value = raw(text, port, name=name)", **names})["value"]

    assert (statuses(reply), server.seen) == ([403], [])


@pytest.mark.slow
def test_rules_hold_for_their_hosts_name_at_another_address_that_is_listed(world, project):
    add_client(project, "reader")
    world.trust(project)
    port = world.api.port
    grants = f"network = ['127.0.0.1:{port}']\nhttp = ['GET https://api.corp.test:{port}/api/*']"
    project.configure(f"[runner]\nca_bundle = 'ca.pem'\n[sandbox.reader]\n{grants}")
    runner, code = project.runner(), "value = raw(text, port, address='127.0.0.1', name=name)"
    text = f"DELETE / HTTP/1.1\r\n{CLOSE}"

    for name, status in (("api.corp.test", 403), ("127.0.0.1", 200)):
        names = {"text": text.replace("$HOST", f"{name}:{port}"), "port": port, "name": name}
        assert statuses(call(runner, "reader", {"code": code, **names})["value"]) == [status]


@pytest.mark.slow
def test_after_a_burst_of_refusals_the_next_is_prompt_and_is_blamed_on_its_own_request(world, project):
    add_client(project, "reader")
    project.configure(f"[sandbox.reader]\nopen_files = 700\nhttp = ['GET {world.plain.url}/a']")
    code = """
links = [connect(port, name=None) for _ in range(600)]
for link in links:
    link.sendall(text.encode())
value = sorted({link.recv(12).decode() for link in links})"""
    names = {"text": DELETE.replace("$HOST", f"localhost:{world.plain.port}"), "port": world.plain.port}
    runner = project.runner()

    assert call(runner, "reader", {"code": code, **names}) == {"value": ["HTTP/1.1 403"]}

    # The gateway holds a refusal back until the runner has heard of it, or until it tires of waiting for that.
    waits = []
    for number in range(5):
        url, started = f"{world.plain.url}/later/{number}", time.monotonic()
        result = call(runner, "reader", {"code": "get(url)", "url": url})
        waits.append(time.monotonic() - started)
        assert result["error_type"] == "denied" and f"GET {url}" in offered(result)["http"]
    assert min(waits) < _NOTING_TIMEOUT


def test_wider_grant_still_holds_at_other_ports(world):
    assert statuses(world.raw("reader", f"DELETE / HTTP/1.1\r\n{CLOSE}", world.other)) == [200]


@pytest.mark.parametrize(
    ("client", "code"),
    [
        ("urllib", CLIENTS["urllib"]),
        ("requests", "import requests; requests.get(url).raise_for_status()"),
        ("curl", CLIENTS["curl"]),
    ],
)
def test_refusal_is_a_denial_with_the_rule_that_would_allow_it(world, client, code):
    need(client)

    result = world.attempt("reader", code, url=f"{world.api.url}/admin?page=2")

    assert result["error_type"] == "denied"
    assert offered(result)["http"][3:] == [f"GET {world.api.url}/admin"]
    eventually(lambda: any(r["event"] == "denied" and r["text"].endswith("/admin") for r in world.records))


def test_hosts_own_403_and_a_refusal_that_was_handled_are_not_blamed_on_the_sandbox(world):
    code = "import requests; requests.delete(url); get(url + '/api/forbidden')"

    assert world.attempt("reader", code)["error_type"] == "exception"


@pytest.mark.parametrize("path", ["/*", "/api/../x"])
def test_no_rule_is_offered_that_would_allow_more_or_nothing(world, path):
    result = world.attempt("reader", "get(url + path)", path=path)

    assert result["error_type"] == "denied" and result["hint"].startswith("No grant")


@pytest.mark.slow
def test_learn_offers_the_rule(world, project):
    add_client(project, "reader")
    project.configure(f"[sandbox.reader]\nhttp = ['GET {world.plain.url}/a']")
    arguments = json.dumps({"code": "get(url, 'PUT')", "url": f"{world.plain.url}/b"})

    learnt = json.loads(project.hermes("tools", "learn", "reader", "--args", arguments, "--json").stdout)

    assert learnt["grants"] == {"http": [f"GET {world.plain.url}/a", f"PUT {world.plain.url}/b"]}


def test_wrong_certificate_or_dead_host_is_explained_and_sent_nothing(world):
    cases = {world.unknown_issuer.port: "ca_bundle", world.wrong_name.port: "mismatch", world.dead_port: "refused"}
    for port, words in cases.items():
        error = world.attempt("holder", "get(f'https://localhost:{port}')", port=port)["error"]

        assert "502" in error and words in error
        assert world.unknown_issuer.seen == world.wrong_name.seen == []


def test_broken_reply_is_an_error_that_quotes_none_of_it(world):
    reply = world.raw("holder", f"GET /garbage HTTP/1.1\r\nAuthorization: $TOKEN\r\n{CLOSE}")

    assert statuses(reply) == [502] and "Canary" not in reply
    assert world.attempt("holder", "get(url + '/short')")["error_type"] == "exception"


def test_large_upload_that_is_refused_still_gets_its_answer(world):
    result = world.attempt("reader", "get(url + '/api/1', 'PUT', bytes(20 * 2**20))")

    assert result["error_type"] == "denied"


def test_upload_that_waits_for_100_continue_goes_on(world):
    code = """
link = connect(port)
link.sendall(f"PUT / HTTP/1.1\\r\\nHost: localhost:{port}\\r\\n".encode())
link.sendall(b"Expect: 100-continue\\r\\nContent-Length: 2\\r\\n\\r\\n")
first = link.recv(1000)
link.sendall(b"hi")
value = (first + link.recv(1000)).decode()"""

    assert statuses(world.run("holder", code)) == [100, 200]
    assert world.api.seen[0].body == b"hi"


@pytest.mark.slow
def test_slow_and_abandoned_requests_are_dropped_and_hold_up_no_other(world):
    world.api.abandoned.clear()
    code = """
slow, hello, gone = connect(port), connect(port, name=None), connect(port)
slow.sendall(b"GET / HT")
hello.sendall(b"\\x16\\x03\\x01")
gone.sendall(f"GET /nothing HTTP/1.1\\r\\nHost: localhost:{port}\\r\\n\\r\\n".encode())
get(url)
gone.close()
slow.settimeout(patience)
hello.settimeout(patience)
value = slow.recv(1000).decode()
try:
    hello.recv(1)
except ConnectionResetError:
    value += "reset"
"""
    reply = world.run("holder", code, patience=4 * HEAD_TIMEOUT)

    assert statuses(reply) == [408] and reply.endswith("reset")
    assert world.api.abandoned.wait(30)


@pytest.mark.slow
def test_flood_is_turned_away_and_holds_up_no_other_sandbox(world, project):
    for name in ("flooder", "bystander"):
        add_client(project, name)
    rule = f"http = ['GET {world.plain.url}/*']"
    project.configure(f"[sandbox.flooder]\n{rule}\nopen_files = 32\nsubprocess = true\n[sandbox.bystander]\n{rule}")
    runner = project.runner()
    hold = "import socket, sys; held = [socket.create_connection(('localhost', int(sys.argv[1]))) for _ in range(16)]"
    code = f"""
command = [sys.executable, "-Suc", {hold + "; print(); input()"!r}, str(port)]
os.holders = [subprocess.Popen(command, stdin=-1, stdout=-1) for _ in range(2)]
[holder.stdout.readline() for holder in os.holders]
get(url)"""
    names = {"url": world.plain.url, "port": world.plain.port}

    assert "reset" in call(runner, "flooder", {"code": code, **names})["error"].lower()
    assert "value" in call(runner, "bystander", {"code": "get(url)", **names})
    eventually(lambda: any("raise open_files" in warning for warning in project.warnings))
    call(runner, "flooder", {"code": "[holder.communicate(b'\\n') for holder in os.holders]"})
    eventually(lambda: "value" in call(runner, "flooder", {"code": "get(url)", **names}))


def test_reply_that_comes_before_the_body_says_that_no_request_can_follow(world):
    code = """
link = connect(port)
link.sendall(f"PUT /?unread HTTP/1.1\\r\\nHost: localhost:{port}\\r\\nContent-Length: 99999\\r\\n\\r\\n".encode())
value = link.recv(1000).decode()"""

    reply = world.run("holder", code)

    assert statuses(reply) == [200] and "Connection: close" in reply
