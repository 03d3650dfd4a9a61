"""A worker has a placeholder, and only a secret's own hosts get its value."""

import base64
import contextlib
import json
import os
import shutil
import ssl
import subprocess
import sys
from urllib.parse import quote, unquote

import psutil
import pytest

from gateway import hosts
from gateway.world import CONTROL, OTHER_TOKEN, TOKEN, add_client, gateway_of
from hermes_runner.project.egress import placeholder
from support import call, eventually, is_running

BEARER = f"Bearer {TOKEN}"
RUN = "value = subprocess.run({}, capture_output=True, text=True, check=True).stdout"
NODE = "fetch(process.argv[1], {headers: {Authorization: `Bearer ${process.env.TOKEN}`}}).then(r => r.text())"
CLIENTS = {
    "urllib": "value = get(url)",
    "requests": "import requests; value = requests.get(url, headers=AUTH).text",
    "requests_send": (
        "import requests; session = requests.Session(); session.trust_env = False\n"
        "value = session.send(requests.Request('GET', url, headers=AUTH).prepare()).text"
    ),
    "httpx": "import httpx; value = httpx.get(url, headers=AUTH).text",
    "httpx_no_variables": "import httpx; value = httpx.get(url, headers=AUTH, trust_env=False).text",
    "httpx_async": "import asyncio, httpx; value = asyncio.run(httpx.AsyncClient().get(url, headers=AUTH)).text",
    "aiohttp": (
        "import aiohttp, asyncio\n"
        "async def main():\n"
        "    async with aiohttp.ClientSession() as session, session.get(url, headers=AUTH) as reply:\n"
        "        return await reply.text()\n"
        "value = asyncio.run(main())"
    ),
    "curl": RUN.format("['curl', '-fsS', '--compressed', '-H', f'Authorization: Bearer {TOKEN}', url]"),
    "node": RUN.format(f"['node', '-e', {NODE + '.then(console.log)'!r}, url]"),
}


def need(client):
    if client in ("curl", "node", "git") and not shutil.which(client, path="/usr/local/bin:/usr/bin:/bin"):
        pytest.skip(f"{client} is not installed")


@pytest.fixture(scope="module")
def stand_in(world):
    return world.run("holder", "value = TOKEN")


@pytest.fixture
def own(world, project):
    """A project of the test's own, whose sandbox `holder` has the secret."""
    add_client(project, "holder")
    project.write(".env", f"TOKEN={TOKEN}\n")
    project.configure(f"[sandbox.holder]\nsecrets = {{ TOKEN = ['localhost:{world.plain.port}'] }}")
    return project


@pytest.mark.parametrize("client", CLIENTS)
def test_host_gets_the_value_and_the_client_the_placeholder(world, stand_in, client):
    need(client)

    echo = json.loads(world.run("holder", CLIENTS[client]))

    assert [seen.headers["Authorization"] for seen in world.api.seen] == [BEARER]
    assert echo["authorization"] == f"Bearer {stand_in}"


def test_git_signs_in_over_https(world):
    need("git")
    code = RUN.format("['git', '-C', '/usr', 'ls-remote', url.replace('//', f'//git:{TOKEN}@') + '/repository']")

    assert "refs/heads/main" in world.run("holder", code)
    assert world.api.seen[-1].headers["Authorization"] == "Basic " + base64.b64encode(f"git:{TOKEN}".encode()).decode()


def test_placeholder_has_the_length_and_prefix_and_differs_by_sandbox(world, stand_in):
    assert len({TOKEN, stand_in, world.run("reader", "value = TOKEN")}) == 3
    assert (len(stand_in), stand_in[:4]) == (len(TOKEN), "ghp_")
    assert placeholder("a", "T", "xoxb-1234567890-abcdefghij").startswith("xoxb-")
    assert not placeholder("a", "T", "private-1234567890-abcdefghij").startswith("private")


def test_headers_and_the_query_are_swapped_and_never_a_body_or_a_path(world, stand_in):
    code = "value = get(f'{url}/{TOKEN}?key={TOKEN}', 'POST', TOKEN.encode(), {'X-Key': f'a {TOKEN} b'})"

    echo = json.loads(world.run("holder", code))

    [seen] = world.api.seen
    assert seen.target == f"/{stand_in}?key={quote(TOKEN, safe='')}"
    assert (seen.headers["X-Key"], seen.body) == (f"a {TOKEN} b", stand_in.encode())
    assert "Canary" not in echo["target"]


@pytest.mark.parametrize("half", ["%", "%4"])
def test_half_of_an_escape_gets_no_value_to_disguise(world, stand_in, half):
    world.run("holder", "get(f'{url}/?{half}{TOKEN}', headers={'X-Key': half + TOKEN})", half=half)

    assert (world.api.seen[0].target, world.api.seen[0].headers["X-Key"]) == (f"/?{half}{stand_in}", half + stand_in)


@pytest.mark.slow
def test_each_session_sends_its_own_value_and_anothers_placeholder_is_of_no_use(world, own):
    own.configure(f"[sandbox.holder]\nfrom_session = 'TOKEN'\nsecrets = {{ TOKEN = 'localhost:{world.plain.port}' }}")
    runner = own.runner()
    alice, bob = (runner.session(name, env={"TOKEN": f"canary-of-{name}"}) for name in ("alice", "bob"))
    alices = call(alice, "holder", {"code": "value = TOKEN"})["value"]
    code = "get(url, headers={'Own': TOKEN, 'Other': other})"

    call(bob, "holder", {"code": code, "url": world.plain.url, "other": alices})

    assert "canary" not in alices
    assert (world.plain.seen[-1].headers["Own"], world.plain.seen[-1].headers["Other"]) == ("canary-of-bob", alices)


@pytest.mark.parametrize("user", ["", "a", "ab", "$TOKEN"])
def test_basic_credentials_are_swapped_both_ways(world, stand_in, user):
    given, real = (base64.b64encode(f"{user}:$TOKEN".replace("$TOKEN", t).encode()).decode() for t in (stand_in, TOKEN))

    reply = world.raw(
        "holder", f"GET / HTTP/1.1\r\nHost: $HOST\r\nAuthorization: Basic {given}\r\nConnection: close\r\n\r\n"
    )

    assert world.api.seen[0].headers["Authorization"] == f"Basic {real}"
    assert (reply.count(given), reply.count(real)) == (3, 0)  # in the reason, a header and the body


def test_no_other_host_gets_it_even_by_redirect(world, stand_in):
    code = "value = get(f'{url}/redirect?{other}/', headers={'X-Key': TOKEN, 'X-Other': os.environ['OTHER_TOKEN']})"

    world.run("holder", code, other=world.other.url)

    assert world.api.seen[0].headers["X-Key"] == TOKEN
    assert world.api.seen[0].headers["X-Other"] != OTHER_TOKEN
    assert world.other.seen[0].headers["X-Key"] == stand_in


def test_only_hosts_with_a_secret_are_intercepted(world):
    code = "value = 'hermes-runner' in str(connect(port, name=name).getpeercert()['issuer'])"

    assert world.run("holder", code, name="localhost")
    assert not world.run("holder", code, name="localhost", port=world.other.port)
    assert not world.run("holder", code, name="127.0.0.1")  # another host at the same address


def test_plain_http_on_loopback_gets_each_hosts_own_secret(world, stand_in):
    code = "value = get(url, headers={'A': TOKEN, 'B': os.environ['OTHER_TOKEN']})"

    world.run("holder", code, url=f"http://127.0.0.1:{world.plain.port}")

    assert (world.plain.seen[0].headers["A"], world.plain.seen[0].headers["B"]) == (stand_in, OTHER_TOKEN)
    eventually(lambda: "placeholder of TOKEN, whose value goes only to localhost:" in str(world.records))


def test_connections_are_kept_alive_and_one_that_the_host_closed_is_made_again(world):
    code = """
import requests
session = requests.Session()
session.mount("https://", requests.adapters.HTTPAdapter(max_retries=1))
value = [session.get(url + path, headers=AUTH).status_code for path in ("/", "/", "/goodbye", "/")]"""

    assert world.run("holder", code) == [200] * 4
    assert [seen.headers["Authorization"] for seen in world.api.seen] == [BEARER] * 4
    assert len({seen.client_port for seen in world.api.seen}) == 2


def test_event_stream_is_not_held_up_and_an_echo_in_pieces_is_caught(world, stand_in):
    code = """
events = urllib.request.urlopen(urllib.request.Request(url + "/events", headers=AUTH))
first = events.readline() + events.readline()
get(url + "/release")
value = (first + events.read()).decode()"""

    assert world.run("holder", code) == f"data: first\n\ndata: Bearer {stand_in}\n\n"


def test_no_compression_is_asked_for_and_none_hides_an_echo(world, stand_in):
    code = "value = get(url + path, headers={**AUTH, 'Accept-Encoding': 'gzip, br'})"

    assert world.run("holder", code, path="/gzip") == f"Bearer {stand_in}"
    assert world.api.seen[0].headers.get_all("Accept-Encoding") == ["identity"]
    assert "502" in world.attempt("holder", code, path="/brotli")["error"]


@pytest.mark.parametrize("label", ["none", "UTF-8", "identity,%20binary"])
def test_reply_whose_encoding_is_no_compression_is_passed_on_without_the_secret(world, stand_in, label):
    assert world.run("holder", f"value = get(url + '/labelled?{label}')") == f"Bearer {stand_in}"
    assert "502" in world.attempt("holder", f"get(url + '/labelled?{label},br')")["error"]


@pytest.mark.slow
def test_host_that_wants_a_client_certificate_is_said_to(world, project):
    certificate = world.authority.issue_cert("localhost")
    with contextlib.ExitStack() as cleanup:
        servers = [
            hosts.serve(cleanup, certificate=certificate, verify_mode=ssl.CERT_REQUIRED, maximum_version=version)
            for version in (ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3)
        ]
        add_client(project, "holder")
        world.trust(project)
        project.write(".env", f"TOKEN={TOKEN}")
        listed = [f"localhost:{server.port}" for server in servers]
        project.configure(f'[runner]\nca_bundle = "ca.pem"\n[sandbox.holder]\nsecrets = {{ TOKEN = {listed} }}')
        runner = project.runner()

        for server in servers:
            result = call(runner, "holder", {"code": "get(url)", "url": server.url})
            assert "it wants a client certificate" in result["error"]


def test_compressed_reply_is_read_to_its_end_and_one_that_is_cut_short_fails(world, stand_in):
    assert world.run("holder", "value = get(url + '/members?0')") == f"Bearer {stand_in}"
    assert world.attempt("holder", "get(url + '/members?12')")["error_type"] == "exception"
    assert world.run("holder", "value = get(url + '/brotli', 'HEAD')") == ""


def test_echo_is_caught_in_the_usual_spellings_of_urls_and_json(world, stand_in):
    *in_urls, in_json = world.run("holder", "value = get(url + '/spellings')").splitlines()

    assert [unquote(unquote(echo)) for echo in in_urls] == [f"Bearer {stand_in}"] * 3
    assert in_json.startswith(f"Bearer {stand_in[:10]}") and "Canary" not in in_json


@pytest.mark.slow
def test_secrets_too_large_for_a_gateway_are_refused_by_name(world, own):
    names = [f"TOKEN_{number}" for number in range(7)]
    own.write(".env", "".join(f"{name}={name * 2100}\n" for name in names))
    own.configure("[sandbox.holder.secrets]\n" + "".join(f"{name} = 'localhost:1'\n" for name in names))

    done = own.hermes("run", "-t", "test", "--call", "holder")

    assert "can have 192 KB in all" in done.stdout + done.stderr


def test_websocket_has_the_secret_in_its_handshake_and_is_then_relayed(world, stand_in):
    code = """
import aiohttp, asyncio
async def main():
    async with aiohttp.ClientSession() as session:
        link = await session.ws_connect(url + "/socket", headers=AUTH, compress=15)
        await link.send_str("ends as the secret begins: ghp_")
        return [await link.receive_str(), await link.receive_str()]
value = asyncio.run(main())"""

    assert world.run("holder", code) == [f"Bearer {stand_in}", "ends as the secret begins: ghp_"]
    assert world.api.seen[0].headers["Authorization"] == BEARER
    assert "Sec-WebSocket-Extensions" not in world.api.seen[0].headers


@pytest.mark.slow
def test_large_bodies_pass_in_bounded_memory(world, own):
    runner, megabytes = own.runner(), 128
    code = """
sent = json.loads(get(url, "PUT", (bytes(2**20) for _ in range(megabytes))))["size"]
replies = (urllib.request.urlopen(f"{url}/{path}") for path in (f"large?{megabytes}", f"gzip?{megabytes * 2**19}"))
value = [sent, *(sum(map(len, iter(lambda: reply.read(2**20), b""))) for reply in replies)]"""
    before = gateway_of(runner).memory_info().rss

    result = call(runner, "holder", {"code": code, "url": world.plain.url, "megabytes": megabytes})

    assert result == {"value": [megabytes * 2**20, megabytes * 2**20, megabytes * 2**19]}
    with open(f"/proc/{gateway_of(runner).pid}/status") as status:
        peak = next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM"))
    assert peak - before < 24 * 2**20


def memory_of(pid):
    with open(f"/proc/{pid}/maps") as maps, open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for span, rights, *_ in map(str.split, maps):
            if rights.startswith("rw"):
                start, end = (int(bound, 16) for bound in span.split("-"))
                memory.seek(start)
                yield memory.read(end - start)


@pytest.mark.slow
def test_value_is_in_no_memory_file_or_record_of_the_sandboxes(world, own):
    own.write(".env", f"TOKEN={TOKEN}\nCONTROL={CONTROL}\n")
    own.configure(f"""
        [runner]
        proxy = "http://user:Canary-password@127.0.0.1:{world.dead_port}"
        [sandbox.holder]
        secrets = {{ TOKEN = ["localhost:{world.plain.port}"] }}
        env = ["CONTROL"]
    """)
    runner = own.runner()
    code = "print(get(url + '/?key=' + TOKEN)); value = os.getpid(), os.environ['SSL_CERT_FILE']"
    pid, bundle = call(runner, "holder", {"code": code, "url": world.plain.url})["value"]
    assert world.plain.seen[-1].headers["Authorization"] == BEARER

    worker = psutil.Process(pid)
    for process in (worker, worker.parent(), worker.parent().parent()):  # with its keeper and the launcher
        regions = list(memory_of(process.pid))
        assert not any(b"Canary" in region or b"PRIVATE KEY-----\nM" in region for region in regions)
        assert any(CONTROL.encode() in region for region in regions) == (process != worker.parent().parent())
    assert "Canary" not in str(gateway_of(runner).cmdline())
    state = own.hermes("runner", "status", "--json").stdout.encode()
    for folder, _, names in os.walk(os.environ["HERMES_RUNNER_HOME"]):
        state += b"".join(open(f"{folder}/{name}", "rb").read() for name in names if os.path.isfile(f"{folder}/{name}"))  # noqa: SIM115
    assert b"BEGIN CERTIFICATE" in state and bundle.startswith(os.environ["HERMES_RUNNER_HOME"])
    runner.close()
    assert b"Canary" not in state + json.dumps(own.log()).encode() and b"PRIVATE KEY" not in state


def test_bundle_has_the_usual_authorities_and_certificates_pass_strict_checks(world):
    code = """
import certifi
context = ssl.create_default_context(cafile=certifi.where())
context.verify_flags |= ssl.VERIFY_X509_STRICT
context.wrap_socket(socket.create_connection(("localhost", port)), server_hostname="localhost").close()
value = len(context.get_ca_certs())"""

    assert world.run("holder", code) > 50
    assert world.attempt("holder", "open(os.environ['SSL_CERT_FILE'], 'a')")["error_type"] == "denied"


def test_log_has_each_request_without_its_query(world):
    world.run("holder", "value = get(url + '/logged?private=1', 'PATCH')")

    record = eventually(lambda: next((r for r in world.records if r.get("path") == "/logged"), None))

    expected = {"event": "request", "sandbox": "holder", "method": "PATCH", "status": 200}
    assert record.items() >= {**expected, "host": f"localhost:{world.api.port}"}.items()
    assert "private" not in str(record)


@pytest.mark.slow
def test_one_command_logs_its_request_and_leaves_nothing_behind(world, own, state_folder):
    arguments = json.dumps({"code": "value = get(url)", "url": world.plain.url})

    done = own.hermes("run", "-t", "test", "--call", "holder", "--args", arguments)

    assert (done.returncode, done.stderr) == (0, "")
    assert [record["status"] for record in own.log() if record["event"] == "request"] == [200]
    assert not list(state_folder.rglob("*.pem"))


@pytest.mark.slow
def test_if_the_gateway_dies_connections_fail_and_the_next_worker_has_another(world, own):
    runner = own.runner()
    first = call(runner, "holder", {"code": "value = os.getpid()"})["value"]
    world.plain.seen.clear()

    gateway_of(runner).kill()
    eventually(lambda: not is_running(first))
    eventually(lambda: "value" in call(runner, "holder", {"code": "value = get(url)", "url": world.plain.url}))

    assert [seen.headers["Authorization"] for seen in world.plain.seen] == [BEARER]


@pytest.mark.slow
def test_gateway_listens_nowhere_and_dies_with_a_runner_that_is_killed(own):
    process = own.start("run", "-t", "test", "--jsonl")
    print(json.dumps({"name": "holder", "arguments": {"code": "value = 1"}}), file=process.stdin, flush=True)
    assert json.loads(process.stdout.readline())["result"] == {"value": 1}
    [gateway] = [child for child in psutil.Process(process.pid).children() if "gateway.main" in str(child.cmdline())]
    if os.geteuid() == 0:  # it hides its descriptors from anyone else
        assert gateway.net_connections("inet") == []

    process.kill()

    eventually(lambda: not is_running(gateway.pid))


@pytest.mark.slow
def test_reload_takes_a_new_value_and_ends_the_old_connections(world, own):
    runner = own.runner(reload=True)
    world.plain.abandoned.clear()
    code = "os.kept = connect(port, name=None); os.kept.sendall(request.encode())"
    request = f"GET /nothing HTTP/1.1\r\nHost: localhost:{world.plain.port}\r\n\r\n"
    call(runner, "holder", {"code": code, "port": world.plain.port, "request": request})
    eventually(lambda: world.plain.seen and world.plain.seen[-1].target == "/nothing")

    own.write(".env", "TOKEN=the-second-value\n")

    assert world.plain.abandoned.wait(30)
    call(runner, "holder", {"code": "value = get(url)", "url": world.plain.url})
    assert world.plain.seen[-1].headers["Authorization"] == "Bearer the-second-value"


def test_hint_offers_secrets_before_env_for_what_looks_like_a_token(project):
    project.tool("subject", "import os; return os.environ[args['name']]")
    project.write(".env", "SHOP_API_KEY=canary\nSHOP_REGION=north\n")
    runner = project.runner()

    token, other = (call(runner, "subject", {"name": name})["hint"] for name in ("SHOP_API_KEY", "SHOP_REGION"))

    assert token.index("secrets = { SHOP_API_KEY") < token.index('env = ["SHOP_API_KEY"]')
    assert "secrets" not in other


def test_fresh_sandbox_has_secrets_too(world, own):
    own.configure(f"[sandbox.holder]\nfresh = true\nsecrets = {{ TOKEN = 'localhost:{world.plain.port}' }}")
    runner = own.runner()
    world.plain.seen.clear()

    for _ in range(2):
        call(runner, "holder", {"code": "value = get(url)", "url": world.plain.url})

    assert [seen.headers["Authorization"] for seen in world.plain.seen] == [BEARER] * 2


@pytest.mark.slow
def test_sandbox_that_uses_none_of_this_pays_nothing(project):
    project.tool("subject", "import os; return {'bundle': os.environ.get('SSL_CERT_FILE')}")
    project.configure("[sandbox.subject]\nnetwork = ['localhost:1']")
    code = """
import sys
from hermes_runner import Runner
with Runner(sys.argv[1], ["test"]) as runner:
    print(runner.call("subject"), [n for n in sys.modules if "gateway" in n or n in ("h11", "cryptography", "certifi")])
"""

    printed = subprocess.check_output([sys.executable, "-c", code, project.path], text=True)

    assert printed == '{"bundle": null} []\n'
