"""`@tool`: a typed function with a docstring is a whole tool."""

import asyncio
import contextlib
import functools
import itertools
import json
import math
from typing import Annotated, Literal, Optional

import pytest
from pydantic import Field

from hermes_runner import tool
from hermes_runner.in_worker.typed import docstrings, parameters, plain_arguments
from hermes_runner.in_worker.typed.pydantic_arguments import PydanticArguments
from hermes_runner.registry import registry
from support import Project, call

ORDERS = '''
from __future__ import annotations

import asyncio, dataclasses, datetime, decimal, enum, functools
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from hermes_runner import File, progress, tool

if TYPE_CHECKING:
    from somewhere import Receipt


class Speed(enum.Enum):
    SLOW = "slow"
    FAST = "fast"


class Address(BaseModel):
    model_config = ConfigDict(strict=True)
    city: str
    since: datetime.date


@dataclasses.dataclass
class Item:
    price: decimal.Decimal
    parts: list[Item] = dataclasses.field(default_factory=list)


def logged(function):
    @functools.wraps(function)
    def wrapper(*arguments, **keywords):
        return function(*arguments, **keywords)

    return wrapper


@tool(toolset="shop", destructive=True)
def order(
    day: datetime.date,
    to: Address,
    items: list[Item],
    speed: Speed = Speed.SLOW,
    count: Annotated[int, Field(ge=1, description="How many.")] = 1,
    tags: set[str] = Field(default_factory=set),
    wrap: Literal["gift", "none"] = "none",
) -> Receipt:
    """Place an order.

    Args:
        day: When it should arrive.
        count: Not these words.
    """
    values = [day, to, to.since, items[0], items[0].price, speed, count, tags]
    return {"types": [type(value).__name__ for value in values], "values": values}


@tool(toolset="shop", name="stock", description="Look it up.", read_only=True)
async def look_up(schema: str, /, _hidden: datetime.time | None = None, **more: int):
    """Not these words."""
    await asyncio.sleep(0)
    progress("Looking")
    return [schema, _hidden, more]


@tool(toolset="shop")
@logged
async def forget(day: datetime.date) -> None:
    """Behind a decorator."""


@tool(toolset="shop")
def parse(city: str | int):
    """Fails inside pydantic."""
    return Address(city=city)


@tool(toolset="shop")
def export() -> File:
    """Give a file."""
    return File(b"id", name="orders.csv")


@tool(toolset="shop", requires_env=["SHOP_TOKEN_THAT_IS_UNSET"])
def refund():
    """Needs a token."""
'''
PLAIN = '''
import sys

from hermes_runner import tool


@tool
def scale(factor: float, task_id: str = "mine", names: list[str] | None = None):
    """Takes only JSON's own types."""
    return {"factor": repr(factor), "task_id": task_id, "has_pydantic": "pydantic" in sys.modules}
'''
ORDER = {"day": "2030-01-02", "to": {"city": "Oslo", "since": "2020-03-04"}, "items": [{"price": "1.10"}]}


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch, contextlib.closing(Project(tmp_path_factory.mktemp("shop"))) as project:
        patch.setenv("HERMES_RUNNER_HOME", str(tmp_path_factory.mktemp("state")))
        project.write("tools/orders.py", ORDERS)
        project.write("tools/plain.py", PLAIN)
        yield project.runner(["shop", "plain"])


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    """For the tests that use `tool` in this process."""
    monkeypatch.setattr(registry, "_entries", {})
    monkeypatch.setattr(registry, "on_register", None)
    monkeypatch.setattr(registry, "validate", None)


@pytest.mark.slow
def test_schema_comes_from_the_annotations_and_the_docstring(shop):
    schema = shop.registry.get_schema("order")
    properties = schema["parameters"]["properties"]

    assert (schema["description"], schema["annotations"]) == ("Place an order.", {"destructiveHint": True})
    assert schema["parameters"]["required"] == ["day", "to", "items"]
    assert properties["day"] == {"type": "string", "format": "date", "description": "When it should arrive."}
    assert properties["count"] == {"type": "integer", "minimum": 1, "default": 1, "description": "How many."}
    assert properties["wrap"]["enum"] == ["gift", "none"]


def test_options_replace_the_name_and_the_description(shop):
    schema = shop.registry.get_schema("stock")

    assert (schema["description"], schema["annotations"]) == ("Look it up.", {"readOnlyHint": True})
    assert "annotations" not in shop.registry.get_schema("forget")


def test_function_gets_real_values_and_may_return_them(shop):
    result = call(shop, "order", {**ORDER, "speed": "fast", "count": "2"})

    assert result["types"] == ["date", "Address", "date", "Item", "Decimal", "Speed", "int", "set"]
    item = {"price": "1.10", "parts": []}
    assert result["values"] == ["2030-01-02", ORDER["to"], "2020-03-04", item, "1.10", "fast", 2, []]


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"day": "2030-02-30"}, "at $.day, Input should be a valid date"),
        ({"to": {"city": "Oslo", "since": "soon"}}, "at $.to.since"),
        ({"count": 0}, "at $.count"),
        ({"speed": "warp"}, "at $.speed"),
        ({"colour": "red"}, "'colour' was unexpected"),
    ],
)
def test_bad_argument_is_named(shop, change, said):
    result = call(shop, "order", {**ORDER, **change})

    assert (result["error_type"], said in result["error"]) == ("invalid_arguments", True), result


def test_validation_error_of_the_functions_own_is_not_blamed_on_the_arguments(shop):
    assert call(shop, "parse", {"city": 1})["error_type"] == "exception"


def test_async_function_takes_any_kind_of_parameter_and_reports_progress(shop):
    reports = []

    result = call(shop, "stock", {"schema": "a", "_hidden": "10:30", "n": 1}, on_progress=lambda *r: reports.append(r))

    assert (result, reports) == (["a", "10:30:00", {"n": 1}], [("Looking", None, None)])
    assert call(shop, "stock", {"schema": "a", "n": "many"})["error_type"] == "invalid_arguments"


def test_none_is_a_result(shop):
    assert shop.call("forget", {"day": "2030-01-02"}) == "null"


def test_file_is_a_result(shop):
    assert call(shop, "export")["content"][0]["file"]["filename"] == "orders.csv"


def test_tool_is_hidden_without_its_variable(shop):
    assert "refund" not in [definition["function"]["name"] for definition in shop.definitions()]
    assert call(shop, "refund")["error_type"] == "unavailable"


def test_worker_with_plain_types_has_no_pydantic_and_its_parameters_are_all_the_models(shop):
    result = call(shop, "scale", {"factor": 2}, task_id="the caller's")

    assert result == {"factor": "2.0", "task_id": "mine", "has_pydantic": False}
    assert call(shop, "scale", {"factor": 10**400})["error_type"] == "invalid_arguments"


def test_plain_schema_is_the_one_that_pydantic_gives():
    kinds = [str, int, float, bool, list[str], list[int], Literal["a", "b"]]
    kinds += [kind | None for kind in kinds] + [Optional[int]]  # noqa: UP045

    def function(value, other: int = 1):
        pass

    for kind, defaults in itertools.product(kinds, [(1,), (None, 1), ("a", 1), (1.5, 1)]):
        function.__annotations__["value"], function.__defaults__ = kind, defaults
        taken = parameters.read(function)
        assert plain_arguments.schema(taken) == PydanticArguments(function, taken).schema


@pytest.mark.parametrize(
    ("parameter", "said"),
    [
        ("link: socket.socket", "is annotated socket.socket, which can't be a JSON Schema"),
        ("link: list[Callable[[], int]]", "which can't be a JSON Schema"),
        ("link: 'Later'", "name 'Later' is not defined"),
        ("link: 'two words'", "isn't a type"),
        ("*link: str", "by position"),
    ],
)
def test_annotation_that_cannot_be_a_schema_is_a_load_error_with_its_line(project, parameter, said):
    top = "import socket\nfrom collections.abc import Callable\nfrom hermes_runner import tool\n"
    project.write("tools/bad.py", f"{top}@tool\ndef send(\n    text: str,\n    {parameter},\n):\n    'Send it.'\n")

    result = call(project.runner(["bad"]), "send", {"text": "hi"})

    assert result["error_type"] == "load_failed"
    for part in ("tools/bad.py:4", "the parameter link of send, on line 7,", said):
        assert part in result["error"]


def test_function_stays_as_it_was():
    def add(a: int, b: int = 1) -> int:
        return a + b

    async def wait(seconds: float):
        return seconds

    assert tool(add) is tool(name="plus")(add) is add
    assert asyncio.run(tool(wait)(0)) == 0
    entries = [registry.get_entry(name) for name in ("add", "plus", "wait")]
    assert [(entry.declared, entry.is_async) for entry in entries] == [(True, False), (True, False), (True, True)]


def test_method_partial_and_local_class_can_be_tools():
    class Counter:
        def add(self, step: "Annotated[int, Field(gt=0)]", limit: float = math.inf):
            """Count."""
            return [step, limit == math.inf]

    Name = str

    def greet(token: object, name: "Name"):
        return [token, name]

    tool(Counter().add)
    tool(functools.partial(greet, token="secret"))

    assert registry.dispatch("add", {"step": 2}) == "[2, true]"
    assert registry.dispatch("greet", {"name": "you"}) == '["secret", "you"]'
    assert "token" not in json.dumps(registry.get_schema("greet"))
    assert "Infinity" not in json.dumps(registry.get_schema("add"))


def counting():
    yield 1


class Account:
    def close(self):
        pass


@pytest.mark.parametrize(
    ("slip", "said"),
    [
        (lambda: tool("count"), r"@tool\(name='count'\)"),
        (lambda: tool(toolset=["a"]), "a str for toolset"),
        (lambda: tool(read_only="no"), "True or False for read_only"),
        (lambda: tool(read_only=True, destructive=True), "both"),
        (lambda: tool(counting), "counting yields"),
        (lambda: tool(Account), "Account is a class"),
        (lambda: tool(Account.close), "the parameter self of close"),
        (lambda: tool(lambda: 1), "has no name"),
    ],
)
def test_slip_is_explained(slip, said):
    with pytest.raises(Exception, match=said):
        slip()

    assert registry.get_all_tool_names() == []


STYLES = {
    "google": """Find tickets.

    Closed ones too.

    Args:
        query (dict(str, int)): Words in
            the title: any.
        limit:
            At most so many.

    Returns:
        tickets: What matched.

    Note:
        It is slow.
    """,
    "google_without_indents": """Find tickets.

    Closed ones too.

    Args:
    query: Words in the title: any.
    limit: At most so many.

    Note:
        It is slow.
    """,
    "numpy": """
    Find tickets.

    Closed ones too.

    Parameters
    ----------
    query : str
        Words in
        the title: any.

    limit : int, optional
        At most so many.

    Returns
    -------
    tickets : list
        What matched.
    """,
    "sphinx": """Find tickets.

    Closed ones too.

    :param dict[str, int] query: Words in
        the title: any.
    :param limit: At most so many.
    :type limit: int
    :raises ValueError: Never.
    :return: What matched.
    """,
}


@pytest.mark.parametrize("text", STYLES.values(), ids=STYLES)
def test_docstring_in_each_style(text):
    description = "Find tickets.\n\nClosed ones too." + ("\n\nNote:\n    It is slow." if "Note" in text else "")

    assert docstrings.parse(text) == (description, {"query": "Words in the title: any.", "limit": "At most so many."})


@pytest.mark.parametrize("text", ["", "Returns: the count.", "Use it for:\n- a: b\n- c\n\nUsage\n-----\nWith care."])
def test_docstring_with_no_parameters_is_kept_whole(text):
    assert docstrings.parse(text) == (text, {})


def test_docstring_may_open_with_its_parameters():
    assert docstrings.parse("Args:\n        query: Words.\n    ") == ("", {"query": "Words."})
