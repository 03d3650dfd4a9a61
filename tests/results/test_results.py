"""A result that has an obvious JSON form is given in it."""

import pytest

from support import call

TOP = """
import collections, dataclasses, datetime as dt, decimal, enum, pathlib, sqlite3, types, uuid
import attrs, numpy as np, pandas as pd, pydantic
from tools.registry import tool_result
Point = dataclasses.make_dataclass("Point", ["x"])
Colour = enum.Enum("Colour", {"RED": "red"})
Event = pydantic.create_model("Event", on=(dt.date, ...))
Holder = pydantic.create_model("Holder", held=(object, ...))
day = dt.date(2024, 1, 2)
database = sqlite3.connect(":memory:")
database.row_factory = sqlite3.Row
thirds = np.array([1, 2], np.longdouble) / 3
"""
FORMS = {
    "[np.int64(1), np.float32(0.5), np.bool_(True), np.longdouble(2)]": [1, 0.5, True, 2.0],
    "[np.longdouble(x) == y for x, y in zip(__import__('json').loads(tool_result(thirds)), thirds)]": [True, True],
    "np.arange(4).reshape(2, 2)": [[0, 1], [2, 3]],
    "np.array(['2024-01-02', 'NaT'], 'datetime64[ns]')": ["2024-01-02T00:00:00.000000000", None],
    "[np.timedelta64(5, 'ns'), np.timedelta64(2, 'h'), np.timedelta64(1, 'Y')]": ["PT0.000000005S", "PT2H", "P12M"],
    "np.array([(1, 'a')], [('n', 'i4'), ('s', 'U1')])": [{"n": 1, "s": "a"}],
    "[day, dt.time(3, 4), dt.datetime(2024, 1, 2, tzinfo=dt.UTC)]": [
        "2024-01-02",
        "03:04:00",
        "2024-01-02T00:00:00+00:00",
    ],
    "[dt.timedelta(0), dt.timedelta(1), dt.timedelta(1, 10), -dt.timedelta(0, 90.5)]": [
        "PT0S",
        "P1D",
        "P1DT10S",
        "-PT1M30.5S",
    ],
    "Point(Point({day: {3, 1}}))": {"x": {"x": {"2024-01-02": [1, 3]}}},
    "[database.execute('select 1 as x').fetchone(), types.SimpleNamespace(x=2)]": [{"x": 1}, {"x": 2}],
    "attrs.make_class('Point', ['x'])(day)": {"x": "2024-01-02"},
    "Event(on=day)": {"on": "2024-01-02"},
    "Holder(held=np.arange(2))": {"held": [0, 1]},
    "[decimal.Decimal('1.10'), pathlib.Path('/a'), Colour.RED]": ["1.10", "/a", "red"],
    "[uuid.UUID(int=0)]": ["00000000-0000-0000-0000-000000000000"],
    "types.MappingProxyType({Colour.RED: collections.deque([1]), np.int64(2): {'b': 1}.keys()})": {
        "red": [1],
        "2": ["b"],
    },
    "[pd.Timestamp(day), pd.Timedelta('1h'), pd.NaT, pd.NA]": ["2024-01-02T00:00:00", "PT1H", None, None],
    "{pd.Period('2024-01'): pd.Interval(0, 1)}": {"2024-01": "(0, 1]"},
    "tool_result(on=day)": {"on": "2024-01-02"},
    "np.int64(7)": 7,
    "day": "2024-01-02",
}
NO_FORM = [
    *(
        "np.array([np.nan])",
        "np.float32('inf')",
        "np.longdouble('nan')",
        "decimal.Decimal('NaN')",
        "{np.float32('nan'): 1}",
    ),
    *("Point(b'a')", "np.bytes_(b'a')", "np.complex128(1j)", "[object()]", "Point", "{(1, 2): 3}"),
    "database.execute('select 1 as id, 2 as id').fetchone()",
    *("{day: 1, '2024-01-02': 2}", "(p := Point(1), setattr(p, 'x', {day: p}))[0]"),
]


@pytest.mark.slow
def test_values_are_encoded_and_those_with_no_form_are_refused(project):
    project.tool("give", "return eval(args['code'])", top=TOP)
    project.configure("[limits]\nload_timeout = 100")
    runner = project.runner()

    assert {code: call(runner, "give", {"code": code}) for code in FORMS} == FORMS
    refusals = {code: call(runner, "give", {"code": code}).get("error_type") for code in NO_FORM}
    assert refusals == dict.fromkeys(NO_FORM, "bad_result")


def test_encoding_imports_nothing(project):
    body = "before = set(sys.modules); tool_result({1: {2}}); return sorted(sys.modules.keys() - before)"
    project.tool("give", body, top="import sys\nfrom tools.registry import tool_result")

    assert call(project.runner(), "give") == []
