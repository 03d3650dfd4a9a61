"""`search_tools`, and code mode, in which a model is offered only that and `execute_code`."""

import contextlib
import json

import pytest

from agent.mock_model import MockModel, calling, reply
from support import REPOSITORY, Project, call, eventually

TOOLS = """
from typing import Literal
from pydantic import BaseModel
from hermes_runner import tool

class Ticket(BaseModel):
    id: int
    title: str

class Filter(BaseModel):
    postcode: str

@tool(toolset="desk")
def ticket_search(query: str, state: Literal["open", "closed"] = "open") -> Ticket:
    '''Find a support ticket.

    Args:
        query: Words to look for.
    '''
    return Ticket(id=7, title=query)

@tool(toolset="desk")
def ticket_delete(id: int):
    "Get rid of a ticket."

@tool(toolset="desk")
def listCustomers(where: Filter):
    "Those who have paid."

@tool(toolset="admin")
def wipe():
    "Erase the disk."
"""
MANY = """
from tools.registry import registry
for number in range(300):
    schema = {"name": f"report_{number}", "description": f"Gives the figures of the branch in town{number}."}
    registry.register(schema["name"], "many", schema, lambda args: {"rows": 3})
"""


@pytest.fixture(scope="module")
def runner(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch, contextlib.closing(Project(tmp_path_factory.mktemp("p"))) as project:
        patch.setenv("HERMES_RUNNER_HOME", str(tmp_path_factory.mktemp("state")))
        project.write("tools/desk.py", TOOLS)
        project.write("server.py", (REPOSITORY / "tests/sources/small_server.py").read_text())
        project.configure("[sandbox.small]\ncommand = ['python', 'server.py']")
        yield project.runner("desk,small", code_mode=True)


def found(runner, query):
    return [each["signature"].partition("(")[0] for each in call(runner, "search_tools", {"query": query})["tools"]]


@pytest.mark.parametrize(
    ("query", "first"),
    [
        ("ticket_delete", "ticket_delete"),
        ("searching for tickets", "ticket_search"),
        ("remove a ticket", "ticket_delete"),
        ("customer", "listCustomers"),
        ("by postcode", "listCustomers"),
        ("tiket_serch", "ticket_search"),
        ('"support" AND NOT (x*', "ticket_search"),
        ("shaped", "shaped"),
    ],
)
def test_search_puts_the_right_tool_first(runner, query, first):
    assert found(runner, query)[0] == first


def test_match_is_ready_to_call_and_has_its_results_shape(runner):
    match = call(runner, "search_tools", {"query": "support"})["tools"][0]

    assert match == {
        "signature": "ticket_search(query: str, state: Literal['open', 'closed'] = 'open') -> Any",
        "description": "Find a support ticket.\n\nquery: Words to look for.",
    }
    assert call(runner, "search_tools", {"query": "shaped"})["tools"][0]["signature"] == "shaped() -> {'n': int}"
    code = "from hermes_tools import ticket_search, do\nticket_search('a')['id'], do()['name']"
    assert call(runner, "execute_code", {"code": code}) == {"output": "(7, 'do')\n"}


@pytest.mark.parametrize("query", ["", "erase disk", "wipe", "\0?"])
def test_search_with_no_match_lists_the_names_of_only_the_chosen_tools(runner, query):
    answer = call(runner, "search_tools", {"query": query})

    assert answer["tools"] == [] and answer["names"].keys() == {"desk", "small"}
    assert sorted(answer["names"]["desk"]) == ["listCustomers", "ticket_delete", "ticket_search"]


def test_only_two_tools_are_offered_or_can_be_called_directly(runner):
    assert [each["function"]["name"] for each in runner.definitions()] == ["execute_code", "search_tools"]
    for name in ("ticket_search", "do"):
        refused = call(runner.session("one"), name, {"query": "a"})
        assert refused["error_type"] == "unknown_tool" and "execute_code" in refused["error"]


def test_definitions_cost_the_same_for_any_number_of_tools(project, runner):
    project.write("tools/many.py", MANY)
    project.list(*(f"report_{number}" for number in range(300)), toolset="many")
    many = project.runner("many", code_mode=True)

    assert many.definitions() == runner.definitions()
    assert len(json.dumps(many.definitions())) < 3000  # Even at two bytes to a token, that is under 1,500.
    assert found(many, "figures for town217")[0] == "report_217" and len(found(many, "figures")) == 8


def test_search_follows_a_reload_and_the_grant(project):
    project.write("tools/desk.py", TOOLS)
    session = project.runner("desk,admin", code_mode=True, reload=True).session("one")
    assert found(session, "erase") == ["wipe"]

    project.write("tools/desk.py", TOOLS.replace("Erase", "Scrub"))
    eventually(lambda: found(session, "scrub") == ["wipe"])
    project.configure("[sandbox.code]\ncalls = ['desk']")
    eventually(lambda: found(session, "scrub") == [])


def test_agent_searches_and_then_calls_from_code(project):
    project.write("tools/desk.py", TOOLS)
    code = "from hermes_tools import ticket_search\nticket_search('refund')"
    with contextlib.closing(MockModel()) as model:
        model.will(
            reply(None, calling("search_tools", '{"query": "support"}')),
            reply(None, calling("execute_code", json.dumps({"code": code}), id="call_2")),
            reply("Done."),
        )
        done = project.hermes("run", "-t", "desk", "--code-mode", *model.flags, "Go.")

    assert (done.returncode, done.stdout) == (0, "Done.\n")
    assert [each["function"]["name"] for each in model.requests[0]["tools"]] == ["execute_code", "search_tools"]
    searched, ran = model.results()
    assert searched["tools"][0]["signature"].startswith("ticket_search(")
    assert ran == {"output": "{'id': 7, 'title': 'refund'}\n"}
