"""Parsers for single values. Each raises ValueError with the end of a sentence that says what is expected."""

import os
import re
from collections.abc import Callable, Mapping
from typing import Any

from hermes_runner.errors import did_you_mean
from hermes_runner.protocol import expansion
from hermes_sandbox.network import hosts, ports
from hermes_sandbox.policy import GB, KB, MB

_QUANTITY = re.compile(r"\s*([0-9]{1,20}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})\s*([a-z]*)\s*")
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
SET_BY_RUNNER = ("HOME", "HERMES_HOME", "TMPDIR", "RES_OPTIONS")
_CHOOSE_CODE = ("PATH", "PYTHONPATH")
_SECONDS = {
    spelling: seconds
    for spellings, seconds in (
        (("ms",), 0.001),
        (("", "s", "sec", "secs", "second", "seconds"), 1),
        (("m", "min", "mins", "minute", "minutes"), 60),
        (("h", "hr", "hour", "hours"), 3600),
    )
    for spelling in spellings
}
_BYTES = {"b": 1} | {
    letter + ending: size
    for letter, size in (("k", KB), ("m", MB), ("g", GB), ("t", 1024 * GB))
    for ending in ("", "b", "ib")
}
_LONGEST = 20 * 24 * 3600  # poll() counts milliseconds in 31 bits
_LARGEST = 2**50
# Each would be taken as part of a name, and a grant would then make or miss a folder that nobody meant.
_NOT_IN_PATHS = {
    r"[\x00-\x1f\x7f-\x9f]": "is a control character. In double quotes, \\ starts an escape, so put / between folders",
    r"[\u200b\u200e\u200f\u202a-\u202e\ufeff]": "is an invisible character. Type the path again",
    r"\$\{[^}]*\}?|\$\([^)]*\)?|\$[A-Za-z_]\w*|%[A-Za-z_][\w()]*%|\{\{.*\}\}": (
        "is not expanded. Write the path itself, from the project folder or from ~"
    ),
    r"^[A-Za-z]:[/\\]|^[a-z]+://": "doesn't start a path here. Write it from the project folder, from ~ or from /",
    r"\\": "doesn't separate folders here. Put / between them",
    r"\*": "is not expanded. Name the folder, which covers all that is in it",
    r"^\s|\s$": "is at one end of it. Remove the space",
}
_EDITOR_VARIABLE = re.compile(r"(?<!\$)\$\{(workspace(Folder|Root)|userHome|env:|input:)[^}]{0,50}\}")


def duration(value: Any) -> float:
    seconds: float = 0
    if type(value) in (int, float):
        seconds = value
    elif isinstance(value, str) and (match := _QUANTITY.fullmatch(value.lower())) and match[2] in _SECONDS:
        seconds = float(match[1]) * _SECONDS[match[2]]
    if not 0 < seconds <= _LONGEST:
        raise ValueError('expected a time above zero and up to 480h, such as "500ms", "30s", "2m", or seconds')
    return float(seconds)


def size(value: Any) -> int:
    match = _QUANTITY.fullmatch(str(value).lower()) if type(value) in (str, int, float) else None
    if match and not match[2]:
        raise ValueError(f'it has no unit, so it could be bytes or megabytes. Write "{match[1]}MB", or use KB or GB')
    amount = int(float(match[1]) * _BYTES[match[2]]) if match and match[2] in _BYTES else 0
    if not 0 < amount <= _LARGEST:
        raise ValueError('expected a size above zero, such as "64KB", "512MB" or "1.5GB"')
    return amount


def memory(value: Any) -> int:
    if (amount := size(value)) < 24 * MB:
        raise ValueError("Python itself needs most of 24MB, so that is the least")
    return amount


def count(least: int, most: int = 1_000_000) -> Callable[[Any], int]:
    def parse(value: Any) -> int:
        number = int(value) if isinstance(value, str) and re.fullmatch(r"\s*[0-9]{1,9}\s*", value) else value
        if type(number) is not int or not least <= number <= most:
            raise ValueError(f"expected a whole number from {least} to {most}")
        return number

    return parse


def switch(value: Any) -> bool:
    if type(value) is not bool:
        raise ValueError("expected true or false, without quotes")
    return value


def text(value: Any) -> str:
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise ValueError("expected some text in quotes")
    return value


def texts(value: Any) -> tuple[str, ...]:
    if not isinstance(value, str | list):
        raise ValueError('expected a list such as ["a", "b"], or one string')
    return tuple(map(text, [value] if isinstance(value, str) else value))


def path(value: Any) -> str:
    written = text(value)
    for pattern, complaint in _NOT_IN_PATHS.items():
        if found := re.search(pattern, written):
            raise ValueError(f"{found[0][:50]!r} {complaint}")
    if written.startswith("~") and os.path.expanduser(written) == written:
        user = written.partition("/")[0]
        raise ValueError(f"{user[:50]!r} is no user's home. Write ~/ for your own, or ./~ for a name that starts so")
    return written


def paths(value: Any) -> tuple[str, ...]:
    return tuple(map(path, texts(value)))


def _check_template(template: str) -> None:
    if found := _EDITOR_VARIABLE.search(template):
        advice = "Write ${NAME}, and list NAME in env" if ":" in found[0] else "Write what it stands for"
        raise ValueError(f"{found[0]!r} is an editor's variable, which is not expanded. {advice}")
    expansion.names(template)


def variables(value: Any) -> tuple[str, ...]:
    if isinstance(value, dict):
        raise ValueError("expected a list of the variables' names. Values go in set_env, or in .env if they are secret")
    names = texts(value)
    if not all(_VARIABLE.fullmatch(name) for name in names):
        raise ValueError("expected the names of variables. Their values go in the environment or in .env")
    return names


def variable(value: Any) -> str:
    if not isinstance(value, str) or not _VARIABLE.fullmatch(value):
        raise ValueError("expected the name of a variable. Its value goes in the environment or in .env")
    return value


def variable_values(value: Any) -> dict[str, str]:
    if not isinstance(value, dict):
        raise ValueError('expected a table such as { LOG_LEVEL = "info" }. To pass on the runner\'s own, use env')
    for name, given in value.items():
        if not _VARIABLE.fullmatch(name):
            raise ValueError(f"{name[:50]!r} is not the name of a variable")
        if name in SET_BY_RUNNER:
            raise ValueError(f"the runner sets {name} itself. To choose a sandbox's home, set home")
        if type(given) not in (str, int) or "\0" in str(given):
            raise ValueError(f"the value of {name} must be text in quotes, or a whole number")
        _check_template(str(given))
        if name in _CHOOSE_CODE and expansion.names(str(given)):
            raise ValueError(f"{name} chooses the code that runs, so it can't have a variable. Write out each folder")
    return {name: str(given) for name, given in value.items()}


def network(value: Any) -> tuple[str, ...]:
    if type(value) is bool:
        return (hosts.ANY,) if value else ()
    rules = []
    for rule in texts(value):
        if rule.lower() in ("true", "false", hosts.ANY):
            raise ValueError("for any host write true, and for none write false, without quotes")
        try:
            rules.append(hosts.PUBLIC if rule == hosts.PUBLIC else str(hosts.parse_rule(rule)))
        except ValueError as error:
            raise ValueError(f'{rule!r} should look like "example.com:443": {error}') from None
    return tuple(rules)


def listen(value: Any) -> tuple[int, ...]:
    if type(value) is bool:
        return (ports.ANY,) if value else ()
    try:
        return tuple(dict.fromkeys(map(count(0, 65535), value if isinstance(value, list) else [value])))
    except ValueError:
        raise ValueError("expected ports up to 65535, such as [3000], with 0 for a free one, or true for any") from None


def calls(value: Any) -> bool | tuple[str, ...]:
    try:
        return value if type(value) is bool else texts(value)
    except ValueError:
        raise ValueError('expected toolsets, such as ["web"], or true for all that its caller may use') from None


def command(value: Any) -> tuple[str, ...]:
    is_list_of_text = isinstance(value, list) and all(isinstance(word, str) and "\0" not in word for word in value)
    if not is_list_of_text or not value or not value[0].strip():
        raise ValueError('expected the program and its arguments as a list, such as ["uvx", "mcp-server-time"]')
    path(value[0])
    for template in expansion.templates(value):
        _check_template(template)
    return tuple(value)


def imports(value: Any) -> tuple[str, ...]:
    targets = texts(value)
    if not targets or not all(map(_is_object_path, targets)):
        raise ValueError('expected a module and a name in it, such as "app.billing:refund"')
    return tuple(dict.fromkeys(targets))


def _is_object_path(target: str) -> bool:
    module, _, attributes = target.partition(":")
    return all(part.isidentifier() for part in (*module.split("."), *attributes.split(".")))


def prefix(value: Any) -> str:
    if not isinstance(value, str) or not re.fullmatch(r"[a-zA-Z0-9_-]{0,32}", value):
        raise ValueError('expected up to 32 ASCII letters, digits, _ and -, such as "notes_"')
    return value


def one_of(*choices: str) -> Callable[[Any], str]:
    def parse(value: Any) -> str:
        if (word := str(value).strip().lower()) not in choices:
            expected = " or ".join(f'"{choice}"' for choice in choices)
            raise ValueError(f"expected {expected}. {did_you_mean(word, choices)}".strip(" ."))
        return word

    return parse


def show_duration(seconds: float) -> str:
    return f"{seconds * 1000:g}ms" if seconds < 1 else f"{seconds:.7g}s"


def show_size(amount: int) -> str:
    unit, name = next(((unit, name) for unit, name in ((GB, "GB"), (MB, "MB"), (KB, "KB")) if amount >= unit), (1, "B"))
    return f"{round(amount / unit, 1):g}{name}"


def show_limit(name: str, value: float) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    if name in ("timeout", "cpu", "load_timeout"):
        return show_duration(value)
    return str(value) if name in ("processes", "open_files") else show_size(int(value))


def show_limits(limits: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {show_limit(name, value)}" for name, value in limits.items())


def name_patterns(value: Any) -> tuple[str, ...]:
    """These are lines of a .gitignore, so one that could match nothing in a granted folder is a mistake."""
    patterns = texts(value)
    for pattern in patterns:
        names = pattern.removeprefix("!").removeprefix("./").strip("/").split("/")
        is_outside = names[0] == "~" or {"", ".", ".."} & set(names)
        if is_outside or pattern != pattern.strip() or not pattern.isprintable() or re.search(r"\\\w", pattern):
            raise ValueError(
                f'{pattern!r} matches nothing. Start from a granted folder, as in "data/private/" or "*.pem"'
            )
    return patterns
