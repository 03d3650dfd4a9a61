"""The values that pydantic would accept and change. Each function says what is wrong with one, or returns ""."""

import json
import re
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from hermes_runner import strict_json

_NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
_SECONDS = {"W": 604_800, "D": 86_400, "H": 3600, "M": 60}
_TOO_FINE = "Python keeps no less than a microsecond. Round it to that"


def of_time(value: Any) -> str:
    return _TOO_FINE if isinstance(value, str) and re.search(r"[.,]\d{6}0*[1-9]", value) else ""


def of_datetime(value: Any) -> str:
    if isinstance(value, str) and ":" not in value and not re.match(r"\d{4}-", value):  # it would be a Unix time
        return "write it as in 2030-01-31 or 2030-01-31T09:30:00Z"
    return of_time(value)


def of_date(value: Any) -> str:
    if isinstance(value, str) and re.search(r":\d\d(?:[.,]\d+)?[+-](?!00:?00)", value):
        return "a date has no time zone. Write it as in 2030-01-31"
    return of_datetime(value)


def of_timedelta(value: Any) -> str:
    if not isinstance(value, str):
        return ""
    if re.match(r"[+-]?P[^T]*[YM]", value):  # they would be 365 and 30 days
        return "years and months have no fixed length. Write it in days, as in P30D"
    if re.match(r"-\d+ ?[dD].*:", value):  # Python's sign is of the days, and pydantic's of the whole
        return "the minus sign may be of the days or of the whole. Write it as in -P1DT2H"
    for digits, unit in re.findall(r"[.,](\d+)([WDHM]?)", value):
        if (Fraction(f"0.{digits}") * _SECONDS.get(unit, 1) * 10**6).denominator > 1:
            return _TOO_FINE
    return ""


def of_float(value: Any) -> str:
    """Check a float, or a complex number, whose text has two floats."""
    if type(value) is not int and not isinstance(value, str):
        return ""
    try:
        for literal in re.findall(_NUMBER, str(value).replace("_", "")):
            strict_json.as_float(literal)
    except strict_json.InexactError as error:
        return str(error)
    return ""


def of_json(value: Any) -> str:
    """pydantic reads the text of a `Json` field with a parser that rounds numbers and drops repeated keys."""
    try:
        json.loads(value, parse_float=strict_json.as_float, object_pairs_hook=strict_json.without_repeats)
    except (TypeError, json.JSONDecodeError, RecursionError):  # pydantic refuses these itself.
        return ""
    except ValueError as error:
        return str(error)
    return ""


# The keys are types of nodes in pydantic's core schema.
BY_TYPE: dict[str, Callable[[Any], str]] = {
    "complex": of_float,
    "date": of_date,
    "datetime": of_datetime,
    "float": of_float,
    "json": of_json,
    "time": of_time,
    "timedelta": of_timedelta,
}
