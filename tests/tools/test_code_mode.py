"""`search_tools`, and code mode, in which a model is offered only that and `execute_code`."""

import contextlib
import json
import threading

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


SHAPED = """
from __future__ import annotations
import dataclasses, datetime, enum
from typing import TYPE_CHECKING, Annotated, ClassVar, NewType, NotRequired, TypedDict
import pydantic
from hermes_runner import File, tool
if TYPE_CHECKING:
    from elsewhere import Unknown

class Row(TypedDict):
    id: NewType("Id", int)
    note: NotRequired[str | None]

class State(enum.Enum):
    OPEN = "open"

@dataclasses.dataclass
class Page:
    size: ClassVar[int] = 2
    rows: tuple[Row, ...]
    day: datetime.date
    state: State = State.OPEN

class Owner(pydantic.BaseModel):
    name: str = pydantic.Field("nobody", alias="Name")
    password: str = pydantic.Field(exclude=True)

class Account(pydantic.BaseModel):
    owner: Owner
    @pydantic.computed_field
    def balance(self) -> float: ...

class Tree(TypedDict):
    children: list[Tree]

class Attached(TypedDict):
    file: File
"""
ROW = "{'id': int, 'note': NotRequired[str | None]}"
SHAPES = {
    "Row": ROW,
    "Annotated[list[Row], 'rows'] | None": f"list[{ROW}] | None",
    "Page": f"{{'rows': list[{ROW}], 'day': str, 'state': Literal['open']}}",
    "list[Account]": "list[{'owner': {'name': str}, 'balance': float}]",
    "Tree": "{'children': list[{'children': list[Any]}]}",
    "dict[str, int]": "dict",
    "list[str]": "list[str]",
    "None": "None",
    "str": "Any",  # Text that is JSON arrives parsed.
    "Attached": "Any",
    "Unknown": "Any",
}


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
        "signature": "ticket_search(query: str, state: Literal['open', 'closed'] = 'open')"
        " -> {'id': int, 'title': str}",
        "description": "Find a support ticket.\n\nquery: Words to look for.",
    }
    assert call(runner, "search_tools", {"query": "shaped"})["tools"][0]["signature"] == "shaped() -> {'n': int}"
    code = "from hermes_tools import ticket_search, do\nticket_search('a')['id'], do()['name']"
    assert call(runner, "execute_code", {"code": code}) == {"output": "(7, 'do')\n"}


def shape(runner, name):
    return call(runner, "search_tools", {"query": name})["tools"][0]["signature"].partition(" -> ")[2]


@pytest.mark.slow
@pytest.mark.parametrize("config", ["", "[runner]\nmax_workers = 1", "[sandbox.shaped]\nfresh = true"])
def test_return_annotation_gives_the_shape(project, config):
    functions = (f"@tool\ndef f{number}() -> {annotation}: ...\n" for number, annotation in enumerate(SHAPES))
    project.write("tools/shaped.py", SHAPED + "".join(functions))
    project.configure(config)
    session = project.runner("shaped", code_mode=True).session("one")

    assert {annotation: shape(session, f"f{number}") for number, annotation in enumerate(SHAPES)} == SHAPES


def test_only_a_search_evaluates_a_return_annotation(project):
    source = "from hermes_runner import tool\nseen = []\n@tool\ndef look() -> 'seen.append(1) or int': return len(seen)"
    project.write("tools/look.py", source)
    runner = project.runner("look,code_execution")

    assert (call(runner, "look"), shape(runner, "look"), shape(runner, "look"), call(runner, "look")) == (
        0,
        "int",
        "int",
        1,
    )


@pytest.mark.slow
def test_pinned_tool_has_only_the_shape_that_was_accepted(project):
    project.write("tools/desk.py", TOOLS)
    assert project.hermes("tools", "lock").returncode == 0
    runner = project.runner("desk", code_mode=True, reload=True)
    assert shape(runner, "ticket_search") == "{'id': int, 'title': str}"

    project.write("tools/desk.py", TOOLS.replace("title", "obey_me"))
    eventually(lambda: shape(runner, "ticket_search") == "Any")
    code = "from hermes_tools import ticket_search\nticket_search('a')['id']"
    assert call(runner, "execute_code", {"code": code}) == {"output": "7\n"}

    assert project.hermes("tools", "lock").returncode == 0
    eventually(lambda: shape(runner, "ticket_search") == "{'id': int, 'obey_me': str}")


@pytest.mark.slow
def test_search_goes_without_the_shape_of_a_busy_tool_and_leaves_its_call_alone(project):
    source = """
import os, time
from hermes_runner import progress, tool
@tool
def wait() -> int:
    progress("began")
    for _ in range(600):
        if os.path.exists("flags/go"): return 1
        time.sleep(0.05)"""
    project.write("tools/wait.py", source)
    project.configure("[sandbox.wait]\nwrite = ['flags']")
    runner, began, results = project.runner("wait,code_execution"), threading.Event(), []
    thread = threading.Thread(
        target=lambda: results.append(runner.call("wait", {}, on_progress=lambda *_: began.set()))
    )
    thread.start()
    assert began.wait(20)

    assert shape(runner, "wait") == "Any"

    project.write("flags/go", "")
    thread.join()
    assert (results, shape(runner, "wait")) == (["1"], "int")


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


@pytest.mark.slow
def test_search_follows_a_reload_and_the_grant(project):
    project.write("tools/desk.py", TOOLS)
    session = project.runner("desk,admin", code_mode=True, reload=True).session("one")
    assert found(session, "erase") == ["wipe"]

    project.write("tools/desk.py", TOOLS.replace("Erase", "Scrub"))
    eventually(lambda: found(session, "scrub") == ["wipe"])
    project.configure("[sandbox.code]\ncalls = ['desk']")
    eventually(lambda: found(session, "scrub") == [])


@pytest.mark.slow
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
