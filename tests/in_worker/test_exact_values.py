"""A value arrives exactly, or is refused."""

import contextlib
import json
import random
from datetime import timedelta
from decimal import Decimal
from fractions import Fraction

import pytest

from hermes_runner import strict_json
from hermes_runner.in_worker.loaders.command import stdio
from hermes_runner.in_worker.mcp import content
from support import Project

TOOLS = """
import collections, dataclasses, enum
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, Json, model_validator
from typing_extensions import TypedDict

from hermes_runner import tool


class Price(BaseModel):
    amount: Decimal = Field(le=10**30)

class Visit(BaseModel):
    at: datetime

class Made(BaseModel):
    at: datetime
    by: str = ""
    parts: list["Made"] = []

    def __init__(self, **fields):
        super().__init__(**{"by": "init", **fields})

    @model_validator(mode="after")
    def relies_on_init(self):
        {"init": True}[self.by]
        return self

@dataclasses.dataclass
class Box:
    size: float = 1.0

class Row(TypedDict):
    n: int

class Lenient(BaseModel):
    model_config = ConfigDict(extra="ignore")
    n: int

class Colour(enum.Enum):
    RED = "red"

class Tree(BaseModel):
    model_config = ConfigDict(strict=True)
    colour: Colour
    day: date = Field(alias="on")
    pair: tuple[int, int] = (0, 0)
    kids: list["Tree"] = []

    @model_validator(mode="after")
    def keep(self):
        return self

TYPES = {
    "int": int, "float": float, "any": Any, "decimal": Decimal, "maybe_decimal": Decimal | None, "price": Price,
    "ints": list[int], "floats": list[float], "decimals": list[Decimal], "complex": complex, "bytes": bytes,
    "datetime": datetime, "date": date, "time": time, "timedelta": timedelta, "datetime_or_text": datetime | str,
    "compact": Annotated[date, BeforeValidator(date.fromisoformat)], "visit": Visit, "box": Box, "row": Row,
    "lenient": Lenient, "set": set[int], "by_int": dict[int, str], "by_date": dict[date, int], "tree": Tree,
    "choice": Literal[1, 2], "bool": bool, "counter": collections.Counter[int], "made": Made, "json": Json[Price],
}
def echo_decimal(x: Decimal):
    return {"repr": repr(x)}

for name, kind in TYPES.items():
    def echo(x: kind):
        return {"repr": repr(x)}
    tool(echo, name=name)
tool(echo_decimal, name="guarded")
"""
REFUSED = None
CASES = [
    ("int", "9007199254740993.0", "9007199254740993"),
    ("int", "9007199254740993.5", REFUSED),
    ("int", "1.00000000000000000001", REFUSED),
    ("int", "true", REFUSED),
    ("bool", "1", REFUSED),
    ("choice", "true", REFUSED),
    ("float", "2", "2.0"),
    ("float", "0.10000000000000001", "0.1"),
    ("float", "9007199254740993", REFUSED),
    ("float", "1e-400", REFUSED),
    ("floats", "[9007199254740993]", REFUSED),
    ("floats", f"[{10**400}]", REFUSED),
    ("complex", '"1+9007199254740993j"', REFUSED),
    ("complex", '"1+2.5j"', "(1+2.5j)"),
    ("any", "12345678901234567.89", REFUSED),
    ("any", '{"a": 1, "a": 2}', REFUSED),
    ("decimal", "12345678901234567.89", "Decimal('12345678901234567.89')"),
    ("decimal", "0.10000000000000001", "Decimal('0.10000000000000001')"),
    ("price", '{"amount": 12345678901234567.89}', "Price(amount=Decimal('12345678901234567.89'))"),
    ("price", f'{{"amount": {10**30}.01}}', REFUSED),
    ("bytes", '"é"', r"b'\xc3\xa9'"),
    *((kind, text, REFUSED) for kind in ("datetime", "date") for text in ('"20300131"', '"0"', '"-86400.0"', "86400")),
    ("datetime", '"2030-01-31"', "datetime.datetime(2030, 1, 31, 0, 0)"),
    ("datetime", '"2030-01-31T01:02:03.123456000"', "datetime.datetime(2030, 1, 31, 1, 2, 3, 123456)"),
    ("datetime", '"2030-01-31T01:02:03.1234567"', REFUSED),
    ("datetime_or_text", '"20300131"', "'20300131'"),
    ("compact", '"20300131"', "datetime.date(2030, 1, 31)"),
    ("date", '"2030-01-31T00:00:00+05:00"', REFUSED),
    ("time", '"01:02:03.0000001"', REFUSED),
    ("timedelta", '"PT0.1234567H"', repr(timedelta(seconds=444, microseconds=444120))),
    ("timedelta", '"P1DT1M"', repr(timedelta(days=1, minutes=1))),
    *(("timedelta", text, REFUSED) for text in ('"P1M"', '"P1Y"', '"PT0.0000001S"', '"-1 day, 23:00:00"', '"30"')),
    ("visit", '{"at": "20300131"}', REFUSED),
    ("visit", '{"at": "2030-01-31", "zone": "CET"}', REFUSED),
    ("made", '{"at": "2030-01-31"}', "Made(at=datetime.datetime(2030, 1, 31, 0, 0), by='init', parts=[])"),
    ("made", '{"at": "20300131"}', REFUSED),
    ("made", '{"at": "2030-01-31", "parts": [{"at": "20300131"}]}', REFUSED),
    ("made", '{"at": "2030-01-31", "zone": "CET"}', REFUSED),
    ("json", json.dumps('{"amount": 1.5}'), "Price(amount=Decimal('1.5'))"),
    ("json", json.dumps('{"amount": 12345678901234567.89}'), REFUSED),
    ("json", json.dumps('{"amount": 1, "amount": 2}'), REFUSED),
    ("box", '{"Size": 2}', REFUSED),
    ("box", '{"size": 9007199254740993}', REFUSED),
    ("row", '{"n": 1, "m": 2}', REFUSED),
    ("lenient", '{"n": 1, "m": 2}', "Lenient(n=1)"),
    ("set", "[1, 1.0]", REFUSED),
    ("by_int", '{"1": "a", "2": "b"}', "{1: 'a', 2: 'b'}"),
    ("by_int", '{"1": "a", "01": "b"}', REFUSED),
    ("counter", '{"1": 1, "01": 2}', REFUSED),
    ("by_date", '{"86400": 1}', REFUSED),
    ("by_date", '{"2030-01-31": 1}', "{datetime.date(2030, 1, 31): 1}"),
    ("tree", '{"colour": "red", "on": "2030-01-31", "kids": [{"colour": "red", "on": "0"}]}', REFUSED),
    (
        "tree",
        '{"colour": "red", "on": "2030-01-31", "pair": [1, 2]}',
        "Tree(colour=<Colour.RED: 'red'>, day=datetime.date(2030, 1, 31), pair=(1, 2), kids=[])",
    ),
]


@pytest.fixture(scope="module")
def exact(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch, contextlib.closing(Project(tmp_path_factory.mktemp("app"))) as project:
        patch.setenv("HERMES_RUNNER_HOME", str(tmp_path_factory.mktemp("state")))
        project.write("tools/exact.py", TOOLS)
        project.configure("[tool.guarded]\napprove = true")
        yield project


@pytest.fixture(scope="module")
def runner(exact):
    return exact.runner(["exact"])


def received(runner, kind, text):
    result = json.loads(runner.call(kind, f'{{"x": {text}}}'))
    assert result.get("error_type") in (None, "invalid_arguments"), result
    return result.get("repr")


@pytest.mark.parametrize(("kind", "text", "expected"), CASES, ids=lambda value: str(value)[:40])
def test_value(runner, kind, text, expected):
    assert received(runner, kind, text) == expected


def test_refusal_names_the_place_and_the_fix(runner):
    assert "at $.x.at, write it as in 2030-01-31" in runner.call("visit", {"x": {"at": "20300131"}})
    assert "at $.x, a float can't hold 0.12345678901234567890. Send 0.12345678901234568 if" in runner.call(
        "float", '{"x": 0.12345678901234567890}'
    )


def literals(count):
    chance = random.Random(1)

    def digits(most):
        return "".join(chance.choices("0000123456789", k=chance.randint(1, most)))

    for _ in range(count):
        fraction = chance.choice(["", ".0", f".{digits(3)}", f".{digits(22)}"])
        exponent = chance.choice(["", "", f"e{chance.randint(-30, 30)}", f"E{chance.randint(-340, 270)}"])
        yield f"{chance.choice(['', '-'])}{int(digits(22))}{fraction}{exponent}"


@pytest.mark.slow
def test_every_number_reaches_a_decimal_and_every_whole_one_an_int(runner):
    for literal in literals(200):
        sent = Fraction(literal)
        for kind, text in (("decimal", literal), ("maybe_decimal", literal), ("decimals", f"[{literal}]")):
            assert Fraction(received(runner, kind, text).split("'")[1]) == sent, literal
        whole = str(sent) if sent.denominator == 1 else REFUSED
        assert received(runner, "int", literal) == received(runner, "int", f'"{literal}"') == whole, literal


def test_float_agrees_with_every_digit_that_was_sent(runner):
    for literal in literals(200):
        sent = Decimal(literal)
        for kind, text in (("float", literal), ("float", f'"{literal}"'), ("floats", f"[{literal}]")):
            got = received(runner, kind, text)
            if Decimal(repr(float(literal))) == sent:
                assert float(got.strip("[]")) == float(literal), literal
            elif got is not REFUSED:
                last_place = sent.adjusted() + 1 - len("".join(map(str, sent.as_tuple().digits)).rstrip("0"))
                assert abs(Fraction(float(got.strip("[]"))) - Fraction(sent)) <= Fraction(10) ** last_place / 2, literal


@pytest.mark.slow
def test_approver_is_shown_the_digits_that_the_tool_gets(exact):
    shown = []

    def approve(name, arguments, session_id):
        shown.append(arguments)
        return True

    runner = exact.runner(["exact"], approve=approve)

    assert received(runner, "guarded", "12345678901234567.89") == "Decimal('12345678901234567.89')"
    assert received(runner, "guarded", '1, "x": 2') is REFUSED
    assert shown == [{"x": "12345678901234567.89"}]


def test_keys_that_json_would_merge_are_refused(runner):
    assert "'1' is repeated" in runner.call("any", {"x": {1: "a", "1": "b"}})


@pytest.mark.slow
def test_console_passes_on_the_digits_that_were_typed(exact):
    done = exact.hermes("run", "-t", "exact", input="int x=9007199254740993.0\nint x=1 x=2\n")

    assert "9007199254740993" in done.stdout
    assert "x is given twice" in done.stdout


def test_messages_that_carry_values_keep_them_as_written():
    for literal in literals(200):
        text = f'{{"a": [{literal}], "b": 1, "b": "é"}}'
        carried = strict_json.as_written(json.loads(text, **strict_json.VERBATIM))
        assert pairs(carried) == pairs(text)


def pairs(text):
    return json.loads(text, parse_float=Decimal, object_pairs_hook=list)


def test_servers_structured_result_keeps_its_digits():
    line = b'{"jsonrpc": "2.0", "result": {"structuredContent": {"sum": 12345678901234567.89}}}'
    [message] = stdio._parse(line)

    assert content.as_result(message["result"], has_output_schema=True) == '{"sum": 12345678901234567.89}'


MODELS = """
from __future__ import annotations

import dataclasses
from datetime import date
from typing import Literal

from pydantic import BaseModel

from hermes_runner import tool

class Leaf(BaseModel):
    since: date
    n: int = 0

class And(BaseModel):
    args: list[And | Or | Not | Leaf]
    op: Literal["and"] = "and"

class Or(BaseModel):
    args: list[And | Or | Not | Leaf]
    op: Literal["or"] = "or"

@dataclasses.dataclass
class Not:
    args: list[And | Or | Not | Leaf]
    op: Literal["not"]

@tool
def search(x: And | Or | Not | Leaf):
    kinds = []
    while not isinstance(x, Leaf):
        kinds.append(type(x).__name__.lower())
        x = x.args[0]
    return {"repr": [*kinds, x.n]}
"""


@pytest.mark.slow
def test_deep_typed_filter_is_converted_repaired_or_refused(project):
    project.write("tools/filters.py", MODELS)
    runner = project.runner(["filters"])
    operators = random.Random(1).choices(["and", "or", "not"], k=40)

    def nested(leaf):
        for operator in reversed(operators):
            leaf = {"args": [leaf], "op": operator}
        return {"x": leaf}

    for n in (1, 1.0, "1"):
        assert json.loads(runner.call("search", nested({"since": "2030-01-31", "n": n}))) == {"repr": [*operators, 1]}
    assert "'one' is not of type 'integer'" in runner.call("search", nested({"since": "2030-01-31", "n": "one"}))
    assert "write it as in 2030-01-31" in runner.call("search", nested({"since": "0"}))

    def untagged(day):
        return '{"x": ' + '{"args": [' * 40 + f'{{"since": "{day}"}}' + "]}" * 40 + "}"

    assert json.loads(runner.call("search", untagged("2030-01-31"))) == {"repr": [*["and"] * 40, 0]}
    assert json.loads(runner.call("search", untagged("2030-02-31")))["error_type"] == "invalid_arguments"
