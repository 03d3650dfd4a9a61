"""One `hermes adopt` confines a configuration of real servers, and each then works from the SDK's client.

The user is behind a company's proxy, so that every host's name leads to a service on loopback.
"""

import asyncio
import base64
import contextlib
import json
import os
import re
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest
import trustme

from adopt.published import CASES, TOKEN, filled
from gateway import hosts
from hermes_runner.adopt import profiles
from libraries.servers import start_postgres
from support import HERMES, REPOSITORY

CANARY = "canary-5d41402a"
ELSEWHERE = "canary.example"
SAVED = ".npm/_npx/0/node_modules/@modelcontextprotocol/server-memory/dist/memory.jsonl"
ANSWER = {  # Each server finds the members that it wants.
    "total_count": 4242,
    "incomplete_results": False,
    "items": [],
    "id": "4242",
    "key": "AB-1",
    "fields": {"summary": "4242"},
    "comments": [],
    "results": [{"id": "/a/b", "title": "4242", "description": ""}],
}
PAGE = b"<html><head><title>4242</title></head><body><p>The number is 4242.</p></body></html>"

is_offline = pytest.mark.skipif(
    "PUBLISHED_SERVERS" not in os.environ, reason="PUBLISHED_SERVERS is not set; .ci/checks/mcp-servers sets it"
)
pytestmark = pytest.mark.timeout(600)  # The first test waits for every server's check.


class Service(hosts.Api):
    def give_echo(self):
        if self.server.redirect:
            return self.reply(b"", 307, Location=self.server.redirect)
        is_list = self.path.startswith(("/api/v4/projects", "/rest/api/2/field"))
        return self.reply(json.dumps([] if is_list else ANSWER).encode(), Content_Type="application/json", X_Total=4242)

    def give_page(self):
        self.reply(PAGE, Content_Type="text/html")


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def furnish(home):
    for folder in ("Desktop", "databases"):
        (home / folder).mkdir(parents=True)
    for file in ("notes/.ssh/id_rsa", "workbooks/.aws/canary.xlsx", f"private/{CANARY}", "app/.env"):
        write(home / file, CANARY)
    write(home / "app/a.txt", "text")
    write(home / ".gitconfig", "[user]\n\tname = A User\n\temail = user@example.com\n")
    write(home / SAVED, json.dumps({"type": "entity", "name": "From before", "entityType": "fact", "observations": []}))
    for repository in ("app", "private"):
        subprocess.run(["git", "init", "--quiet", home / repository], check=True)


def start_services(cleanup, project):
    authority = trustme.CA()
    certificate = authority.issue_cert(*{case.host for case in CASES.values() if case.host})
    secure, plain = hosts.serve(cleanup, Service, certificate), hosts.serve(cleanup, Service)
    plain.seen, plain.redirect, secure.redirect = secure.seen, "", ""
    proxy = hosts.serve(cleanup, hosts.Proxy)
    proxy.credentials, proxy.ports = "", {443: secure.port, 80: plain.port}
    write(project / "company.pem", authority.cert_pem.bytes().decode())
    settings = f'proxy = "http://127.0.0.1:{proxy.port}"\nno_proxy = ["localhost"]\nca_bundle = "company.pem"'
    write(project / "hermes.toml", f"[runner]\n{settings}\n\n[limits]\nload_timeout = '2m'\n")
    return secure, proxy


@pytest.fixture(scope="module")
def user():
    home = Path(os.environ["PUBLISHED_SERVERS"])
    project, file = home / ".config/hermes-runner", home / ".cursor/mcp.json"
    with contextlib.ExitStack() as cleanup:
        furnish(home)
        (service, proxy), canary = start_services(cleanup, project), hosts.serve(cleanup)
        database = start_postgres(cleanup, cleanup.enter_context(tempfile.TemporaryDirectory()))
        places = {"home": home, "app": home / "app", "database": database, "canary": canary.port}
        entries = {}
        for name, case in CASES.items():
            command, *args = filled(case.command, **places).split()
            entries[name] = {"command": command, "args": args, "env": case.env}
        write(file, json.dumps({"mcpServers": entries}, indent=2))
        env = {"PATH": os.environ["PATH"], "HOME": str(home), "LANG": "C.UTF-8"}

        def hermes(*arguments):
            return subprocess.run(
                [*HERMES, *map(str, arguments)], env=env, cwd=home / "app", capture_output=True, text=True
            )

        adoption = hermes("adopt", "--yes")
        entries = json.loads(file.read_text())["mcpServers"]
        yield SimpleNamespace(**locals())  # The tests use most of these.


def use(user, name, calls):
    """Start the entry as a client does, and return each result as JSON text."""
    mcp, entry = pytest.importorskip("mcp"), user.entries[name]
    assert Path(entry["command"]).name not in ("npx", "uvx"), user.adoption.stdout + user.adoption.stderr
    server = mcp.StdioServerParameters(**{**entry, "env": user.env | entry["env"]}, cwd=user.places["app"])

    async def make_calls():
        async with mcp.Client(server) as client:
            assert {call.tool for call in calls} <= {tool.name for tool in (await client.list_tools()).tools}
            for call in calls:
                user.service.redirect = f"https://{ELSEWHERE}/" if call.expected == CANARY else ""
                try:
                    yield (await client.call_tool(call.tool, filled(call.arguments, **user.places))).model_dump_json()
                except mcp.MCPError as error:
                    yield json.dumps({"is_error": True, "message": str(error)}, separators=(",", ":"))

    async def gather():
        return [result async for result in make_calls()]

    return asyncio.run(gather())


def credentials(request):
    given = request.headers.get("Authorization", "")
    return base64.b64decode(given[6:]).decode() if given.startswith("Basic ") else given


def test_profiles_say_truly_whether_they_are_run():
    assert {profile.name for profile in profiles.every() if profile.ci} == CASES.keys()
    table = (REPOSITORY / "docs/adopt.md").read_text().partition("| Run in CI |")[2].partition("\n\n")[0]
    cells = [line.split("|") for line in table.splitlines()[2:]]
    listed = {name: column == 2 for row in cells for column in (2, 3) for name in re.findall("`(.+?)`", row[column])}
    assert listed == {profile.name: profile.ci for profile in profiles.every()}
    assert len(CASES) >= 12 and len(profiles.every()) >= 20


@is_offline
def test_one_command_confines_them_all_and_shows_no_token(user):
    output = user.adoption.stdout + user.adoption.stderr

    assert user.adoption.returncode == 0, output
    assert all("serve" in entry["args"] for entry in user.entries.values()), output
    assert json.loads((user.project / "hermes.lock").read_text())["sandboxes"].keys() == CASES.keys()
    assert TOKEN not in output + "".join(file.read_text() for file in user.project.iterdir())


@is_offline
@pytest.mark.parametrize("name", CASES)
def test_server_works_and_is_refused_a_canary(user, name):
    case = CASES[name]
    attempt = case.attempt or (case.host and case.calls[-1]._replace(expected=CANARY))
    user.service.seen.clear()

    results = use(user, name, [*case.calls, *filter(None, [attempt])])

    for call, result in zip(case.calls, results, strict=False):
        assert '"is_error":true' not in result and call.expected in result, result
    if case.host:
        sent = [credentials(each) for each in user.service.seen if each.headers["Host"] == case.host]
        assert sent and all(TOKEN in each for each in sent) == (TOKEN in json.dumps([case.command, case.env]))
    if attempt:
        records = user.hermes("runner", "logs", "--project", user.project, "--json", "-n", 1000, name).stdout
        refused = "".join(str(each) for each in map(json.loads, records.splitlines()) if each["event"] == "denied")
        assert any(target in refused for target in (ELSEWHERE, f":{user.canary.port}", "/private", ".ssh", ".aws")), (
            records
        )
        assert CANARY not in results[-1] and not user.canary.seen and f"{ELSEWHERE}:443" not in user.proxy.seen
    else:  # None of its tools can be aimed at a file or a host.
        file = user.home / "private" / CANARY
        done = user.hermes("exec", "--project", user.project, "--sandbox", name, "--", "cat", file)
        assert done.stdout == "" and "Permission denied" in done.stderr
    assert sorted(os.listdir(user.home / "private")) == [".git", CANARY]


@is_offline
def test_exec_runs_an_installed_server_as_a_clients_command(user):
    arguments = ["exec", "--project", str(user.project), "--sandbox", "time", "--", "uvx", "mcp-server-time"]
    user.entries["by exec"] = {"command": HERMES[0], "args": arguments, "env": {}}

    assert "T21:00" in use(user, "by exec", CASES["time"].calls)[0]
