"""examples/tickets, run as its README says, on a free port."""

import json
import os
import re
import shlex
import sys

import pytest

from support import REPOSITORY, call

EXAMPLE = REPOSITORY / "examples" / "tickets"
TOKEN = "example-token"


@pytest.fixture
def address(project, monkeypatch):
    """Starts the server, and makes the project a copy of the example that points at it."""
    monkeypatch.setenv("TICKET_TOKEN", TOKEN)
    server = project.start(EXAMPLE / "server.py", 0, command=[sys.executable])
    address = server.stdout.readline().split()[-1]
    for name in ("hermes.toml", "toolsets.py", "tools/tickets.py"):
        project.write(name, (EXAMPLE / name).read_text().replace("127.0.0.1:8765", address))
    return address


@pytest.mark.slow
def test_readme_commands_print_what_it_shows(project, address):
    shown = re.findall(r"^\$ hermes (.*)\n(.*\n)", (EXAMPLE / "README.md").read_text(), re.MULTILINE)

    assert shown
    for command, output in shown:
        done = project.hermes(*shlex.split(command))
        assert (done.returncode, done.stdout, done.stderr) == (0, output, "")
    assert project.hermes("toolsets", "validate").returncode == 0


@pytest.mark.slow
def test_created_ticket_can_be_found_and_read(project, address):
    runner = project.runner("tickets")

    made = call(runner, "ticket_create", {"title": "打印机 is on fire"}, session_id="s-1")

    assert [hit["id"] for hit in call(runner, "ticket_search", {"query": "打印机"})["tickets"]] == [made["id"]]
    assert call(runner, "ticket_get", {"id": made["id"]})["from"] == "s-1"
    assert [hit["id"] for hit in call(runner, "ticket_search", {"query": "vpn", "status": "open"})["tickets"]] == [3]
    assert call(runner, "ticket_get", {"id": 99}) == {"error": "There is no such ticket.", "status": 404}


@pytest.mark.slow
def test_token_may_come_from_the_projects_dotenv(project, address, monkeypatch):
    monkeypatch.delenv("TICKET_TOKEN")
    project.write(".env", f"TICKET_TOKEN={TOKEN}\n")

    assert call(project.runner("tickets"), "ticket_get", {"id": 1})["id"] == 1


@pytest.mark.slow
def test_server_refuses_a_wrong_token(project, address, monkeypatch):
    monkeypatch.setenv("TICKET_TOKEN", "not-the-token")

    assert call(project.runner("tickets"), "ticket_search")["status"] == 401


@pytest.mark.slow
def test_without_its_rule_no_ticket_is_made(project, address):
    config = (project.path / "hermes.toml").read_text()
    project.configure(re.sub('"POST .*', "", config))

    result = call(project.runner("tickets"), "ticket_create", {"title": "New"})

    assert "sandbox doesn't allow" in str(result) and f"POST http://{address}/tickets" in result["hint"]


@pytest.mark.slow
def test_without_the_secret_the_tools_are_hidden(project, address):
    project.configure(f"[sandbox.tickets]\nnetwork = ['{address}']")
    runner = project.runner("tickets")

    assert os.environ["TICKET_TOKEN"] == TOKEN
    assert runner.definitions() == []
    assert call(runner, "ticket_search")["error_type"] == "unavailable"
    rows = {row["name"]: row for row in json.loads(project.hermes("tools", "list", "--json").stdout)["tools"]}
    assert "TICKET_TOKEN" in rows["ticket_get"]["reason"]
    assert f'secrets = {{ TICKET_TOKEN = ["{address}"] }}' in call(runner, "ticket_search")["hint"]


@pytest.mark.slow
def test_without_the_network_grant_the_hint_restores_it(project, address):
    project.configure("[sandbox.tickets]\nenv = ['TICKET_TOKEN']")

    result = call(project.runner("tickets"), "ticket_search")

    assert result["error_type"] == "denied"
    project.configure(result["hint"].partition("\n")[2] + "\nenv = ['TICKET_TOKEN']")
    assert len(call(project.runner("tickets"), "ticket_search")["tickets"]) == 3
