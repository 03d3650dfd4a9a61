"""The JSON forms of values that `json` doesn't know, such as dates, dataclasses and numpy's numbers.

Classes are recognised by name, so that none of their libraries is imported.
"""

import dataclasses
import json
from collections.abc import Callable, Mapping, MappingView, Set
from typing import Any, NoReturn

_NANOSECONDS = 10**9


class _HoldsFileError(Exception):
    """A `hermes_runner.File` has no form of its own: the whole value around it becomes a multimodal result."""


def encoder(allow_nan: bool) -> Callable[[Any], str]:
    """An ordinary value never leaves `json`'s own encoder."""
    encode = json.JSONEncoder(ensure_ascii=False, allow_nan=allow_nan, default=simpler).encode

    def without_files(value: Any) -> str:
        try:
            return encode(value)
        except TypeError:  # `default` is never asked about a key
            return encode(_with_plain_keys(value))

    def as_text(value: Any) -> str:
        try:
            return without_files(value)
        except _HoldsFileError as found:
            multimodal = found.args[0]._multimodal
        return without_files(multimodal(value, without_files))

    return as_text


def simpler(value: Any) -> Any:
    """Convert a value one step towards JSON. What it holds may need more steps."""
    for kind in type(value).__mro__:
        form = _FORMS.get((kind.__module__.partition(".")[0], kind.__name__))
        if form:
            return form(value)
    if dataclasses.is_dataclass(type(value)):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, MappingView):
        return list(value)  # type: ignore[call-overload]
    if isinstance(value, Set):
        return _in_order(value)
    if hasattr(type(value), "__attrs_attrs__"):
        return {field.name: getattr(value, field.name) for field in value.__attrs_attrs__}
    raise TypeError(f"Object of type {type(value).__name__} is not JSON serializable")


def is_scalar(value: Any) -> bool:
    return value is None or isinstance(value, str | int | float)


def _with_plain_keys(value: Any) -> Any:
    if is_scalar(value):
        return value
    if isinstance(value, list | tuple):
        return [_with_plain_keys(item) for item in value]
    if not isinstance(value, dict):
        return _with_plain_keys(simpler(value))
    plain = {_key(key): _with_plain_keys(item) for key, item in value.items()}
    if len(plain) < len(value):
        raise ValueError("two keys of one dict have the same JSON form")
    return plain


def _key(key: Any) -> str:
    plain = _with_plain_keys(key)
    if not is_scalar(plain):
        raise TypeError(f"a {type(key).__name__} can't be a key")
    return plain if isinstance(plain, str) else json.dumps(plain, allow_nan=False)


def _in_order(members: Set[Any]) -> list[Any]:
    """A set's own order changes from one process to the next."""
    try:
        return sorted(members)
    except TypeError:
        return sorted(members, key=repr)


def _file(value: Any) -> NoReturn:
    raise _HoldsFileError(value)


def _decimal(value: Any) -> str:
    """Text, as most readers of JSON would round a number."""
    if not value.is_finite():
        raise ValueError(f"{value} is not a number that JSON can carry")
    return str(value)


def _row(row: Any) -> dict[str, Any]:
    if len(columns := dict(row)) < len(row):
        raise ValueError("two columns of a row have the same name")
    return columns


def _timedelta(value: Any) -> str:
    microseconds = (value.days * 86_400 + value.seconds) * 10**6 + value.microseconds
    return _duration(microseconds * 1000 + getattr(value, "nanoseconds", 0))  # pandas has them


def _duration(nanoseconds: int) -> str:
    """Write a duration in ISO 8601, such as P1DT2H30M."""
    seconds, fraction = divmod(abs(nanoseconds), _NANOSECONDS)
    minutes, seconds = divmod(seconds, 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    time = "".join(f"{count}{unit}" for count, unit in ((hours, "H"), (minutes, "M")) if count)
    if seconds or fraction or not nanoseconds:
        time += f"{seconds}.{fraction:09}".rstrip("0").rstrip(".") + "S"
    text = "-P" if nanoseconds < 0 else "P"
    if days:
        text += f"{days}D"
    return f"{text}T{time}" if time else text


def _numpy_array(array: Any) -> Any:
    if array.dtype.kind not in "mMV":
        return array.tolist()
    return list(array) if array.ndim else array[()]  # `tolist` would make bare integers of times in nanoseconds


def _numpy_scalar(value: Any) -> Any:
    if value.dtype.names:
        return {name: value[name] for name in value.dtype.names}
    if value.dtype.kind == "c":
        return complex(value)
    if value.dtype.kind != "f":
        return value.item()
    is_rounded = abs(value) > 0 and float(value) != value  # NaN fails the first test, and is refused as a float.
    return str(value) if is_rounded else float(value)  # A long double becomes text, as a Decimal does.


def _numpy_datetime(value: Any) -> str | None:
    return None if value.item() is None else str(value)


def _numpy_timedelta(value: Any) -> Any:
    if not isinstance(value.item(), int):
        return value.item()
    if value.dtype.name.endswith(("Y]", "M]")):
        months = value.astype("timedelta64[M]").item()
        return f"-P{-months}M" if months < 0 else f"P{months}M"
    return _duration(value.astype("timedelta64[ns]").item())


def _pydantic_model(model: Any) -> Any:
    if not hasattr(model, "model_dump"):  # version 1
        fields = model.dict()
        return fields.get("__root__", fields)
    try:
        return model.model_dump(mode="json")
    except ValueError:  # it holds something that pydantic doesn't know, such as an array
        return model.model_dump()


# The keys are a class's top-level package and its name. The nearest base class that is here decides.
_FORMS: dict[tuple[str, str], Callable[[Any], Any]] = {
    ("array", "array"): list,
    ("builtins", "range"): list,
    ("collections", "deque"): list,
    ("collections", "UserList"): list,
    ("collections", "UserString"): str,
    ("datetime", "date"): lambda value: value.isoformat(),
    ("datetime", "time"): lambda value: value.isoformat(),
    ("datetime", "timedelta"): _timedelta,
    ("decimal", "Decimal"): _decimal,
    ("enum", "Enum"): lambda value: value.value,
    ("fractions", "Fraction"): str,
    ("hermes_runner", "File"): _file,
    ("ipaddress", "_IPAddressBase"): str,
    ("pathlib", "PurePath"): str,
    ("sqlite3", "Row"): _row,
    ("types", "SimpleNamespace"): vars,
    ("uuid", "UUID"): str,
    ("zoneinfo", "ZoneInfo"): str,
    ("msgspec", "Struct"): lambda value: {name: getattr(value, name) for name in value.__struct_fields__},
    ("numpy", "ndarray"): _numpy_array,
    ("numpy", "generic"): _numpy_scalar,
    ("numpy", "datetime64"): _numpy_datetime,
    ("numpy", "timedelta64"): _numpy_timedelta,
    ("pandas", "NAType"): lambda _: None,
    ("pandas", "NaTType"): lambda _: None,
    ("pandas", "Period"): str,
    ("pandas", "Interval"): str,
    ("pandas", "Index"): list,
    ("pandas", "ExtensionArray"): list,
    ("pydantic", "BaseModel"): _pydantic_model,
    ("pydantic", "AnyUrl"): str,
    ("pydantic_core", "Url"): str,
}
