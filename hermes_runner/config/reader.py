"""Reads hermes.toml, and reports everything wrong with it at once."""

import itertools
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from hermes_runner.config import egress_values, model_options, values
from hermes_runner.config.settings import ClientSettings, ModelSettings, RunnerSettings, Settings
from hermes_runner.errors import ConfigError, did_you_mean, program
from hermes_runner.protocol import expansion
from hermes_runner.text import textfiles

Keys = Mapping[str, Callable[[Any], Any]]
AnyPath = str | os.PathLike[str]

LIMITS: Keys = {
    "timeout": values.duration,
    "cpu": values.duration,
    "load_timeout": values.duration,
    "memory": values.memory,
    "output": values.size,
    "input": values.size,
    "disk": values.size,
    "processes": values.count(1),
    "open_files": values.count(16),
}
SECTIONS: Mapping[str, Keys] = {
    "limits": LIMITS,
    "sandbox": {
        **LIMITS,
        "read": values.paths,
        "write": values.paths,
        "hide": values.name_patterns,
        "env": values.variables,
        "set_env": values.variable_values,
        "python_path": values.paths,
        "network": values.network,
        "sockets": values.paths,
        "listen": values.listen,
        "subprocess": values.switch,
        "workers": values.count(1),
        "concurrency": values.count(1, most=10_000),
        "idle_timeout": values.duration,
        "fresh": values.switch,
        "home": values.path,
        "cwd": values.path,
        "inherit_cwd": values.switch,
        "secrets": egress_values.secrets,
        "http": egress_values.http,
        "workspace": values.switch,
        "per_session": values.switch,
        "from_session": values.variables,
        "calls": values.calls,
        "approve": values.switch,
        "command": values.command,
        "import": values.imports,
        "prefix": values.prefix,
    },
    "tool": {name: LIMITS[name] for name in ("timeout", "cpu", "output")} | {"approve": values.switch},
    "client": {"token_env": values.variable, "toolsets": values.texts},
    "runner": {
        "confinement": values.one_of("strict", "best-effort"),
        "max_workers": values.count(1),
        "queue_timeout": values.duration,
        "coerce": values.switch,
        "plugins": values.texts,
        "tool_dirs": values.paths,
        "workspace": values.path,
        "log_arguments": values.switch,
        "approval_timeout": values.duration,
        "cgroup": values.switch,
        "proxy": egress_values.proxy,
        "no_proxy": egress_values.no_proxy,
        "ca_bundle": values.path,
    },
    "model": {"name": values.text, "base_url": values.text, "api_key_env": values.text, "options": model_options.parse},
}
_NAMED = ("sandbox", "tool", "client")  # the sections written [kind.NAME]
_URL_KEYS = ("url", "serverUrl", "httpUrl")  # MCP clients name a remote server by these.
# Errors never quote these keys' values.
_MAY_HOLD_SECRETS = ("env", "from_session", "set_env", "secrets", "options", "proxy", "token_env", "command")


def locate_project(chosen: AnyPath | None) -> Path:
    """The project's real path, which need not exist."""
    return Path(os.path.realpath(os.path.expanduser(chosen or os.environ.get("HERMES_PROJECT") or ".")))


def chosen_folder(chosen: AnyPath | None) -> str | None:
    """A folder that is named by a flag or a keyword starts from the current folder, and not from the project's."""
    return None if chosen is None else os.fspath(chosen) and os.path.abspath(os.path.expanduser(chosen))


def find_project(chosen: AnyPath | None) -> Path:
    if not (project := locate_project(chosen)).is_dir():
        raise ConfigError(f"The project folder {project} doesn't exist. Check --project or HERMES_PROJECT.")
    return project


def load(project: AnyPath | None = None, config: AnyPath | dict[str, Any] | None = None, **overrides: Any) -> Settings:
    """`overrides` are limits, `confinement`, `workspace` or `code_mode`. None means not given."""
    folder = find_project(project)
    if isinstance(config, dict):
        return from_document(config, folder, folder / "hermes.toml", overrides, origin="config")
    file = Path(os.path.abspath(os.path.expanduser(config))) if config else folder / "hermes.toml"
    document = read_toml(file) if config or os.path.lexists(file) else {}
    return from_document(document, folder, file, overrides)


def from_document(
    document: Mapping[str, Any], project: Path, file: Path, overrides: Mapping[str, Any], origin: str = ""
) -> Settings:
    parser = _Parser(f"{origin or file}: ")
    for name in document:
        if name not in SECTIONS:
            parser.complain(f"unknown section or key {name!r}. {_advice(name, SECTIONS)}")
    sandboxes, tools, clients = (parser.named_sections(kind, document.get(kind, {})) for kind in _NAMED)
    limits, runner, model = (
        parser.section(f"[{kind}]", document.get(kind, {}), SECTIONS[kind]) for kind in ("limits", "runner", "model")
    )
    for name, section in sandboxes.items():
        for contradiction in _contradictions(section):
            parser.complain(f"[sandbox.{name}] {contradiction}")
        if "prefix" in section and not {"command", "import"} & document["sandbox"][name].keys():
            parser.complain(
                f"[sandbox.{name}] has prefix, which goes with command or import. A file names its own tools."
            )
    for name in clients:
        if "token_env" not in document["client"][name]:
            parser.complain(f"[client.{name}] needs token_env, the name of the variable that holds its token.")
    parser.prefix = ""
    given = {name: value for name, value in overrides.items() if value is not None}
    confinement = SECTIONS["runner"]["confinement"]
    of_runner: Keys = {"confinement": confinement, "workspace": values.text, "code_mode": values.switch}
    chosen = parser.section("the options", given, {**LIMITS, **of_runner})
    runner |= {key: chosen.pop(key) for key in of_runner if key in chosen}
    if parser.complaints:
        raise ConfigError("\n".join(parser.complaints))
    callers = {name: ClientSettings(**section) for name, section in clients.items()}
    return Settings(
        project, file, RunnerSettings(**runner), ModelSettings(**model), limits, sandboxes, tools, chosen, callers
    )


def _contradictions(section: Mapping[str, Any]) -> Iterator[str]:
    if section.get("fresh") and "home" in section:
        yield "has both fresh and home, but a fresh call's home is temporary. Drop one."
    if section.get("fresh") and section.get("concurrency", 1) > 1:
        yield (
            "has both fresh and concurrency, but a fresh call has a process to itself. "
            "Drop one, or set workers in place of concurrency."
        )
    for first, second in itertools.combinations(("env", "set_env", "secrets"), 2):
        for variable in sorted({*section.get(first, ())} & {*section.get(second, ())}):
            yield f"has {variable} in both {first} and {second}. Drop one."
    for variable in sorted({*section.get("from_session", ())} - {*section.get("env", ()), *section.get("secrets", ())}):
        yield f"has {variable} in from_session, but doesn't grant it. Add it to env or secrets too."
    if section.get("from_session") and section.get("per_session") is False:
        yield "has both from_session and per_session = false, but sessions can't share their values. Drop one."
    if "command" in section and section.get("calls"):
        yield "has both command and calls, but only Python that runs in the worker can call tools. Drop calls."
    if section.get("inherit_cwd") and ("cwd" in section or "command" not in section):
        yield "has inherit_cwd, which goes with command and without cwd. Drop it."
    if "command" in section and "import" in section:
        yield "has both command and import. Give each a sandbox of its own."
    yield from _ungranted_variables(section)


def _ungranted_variables(section: Mapping[str, Any]) -> Iterator[str]:
    granted, set_env = {*section.get("env", ()), *section.get("secrets", ())}, section.get("set_env", {})
    for key, templates, known in (
        ("command", expansion.templates(section.get("command", ())), {*granted, *set_env}),
        ("set_env", set_env.values(), granted),
    ):
        for name in dict.fromkeys(name for template in templates for name in expansion.names(template)):
            uses = f"has ${{{name}}} in {key}"
            if name in values.SET_BY_RUNNER:
                yield f"{uses}, but the runner gives each sandbox its own {name}. Write the path, with ~ for your home."
            elif name in set_env and name not in known:
                yield f"{uses}, but only the variables in env and secrets are expanded there. Write out its value."
            elif name not in known:
                yield f'{uses}, but doesn\'t grant it. Add "{name}" to env, or write $${{{name}}} for that very text.'


def read_toml(file: Path) -> dict[str, Any]:
    """Raises ConfigError."""
    import tomllib

    text = textfiles.read(file)
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{file} is not valid TOML: {error}. {_toml_advice(str(error), text)}".strip()) from None


def _toml_advice(complaint: str, text: str) -> str:
    """Advice for mistakes that the error's position doesn't make plain."""
    if complaint.startswith(("Unescaped '\\'", "Invalid hex value")):
        return "In double quotes, \\ starts an escape. Put / between folders, or use single quotes."
    if place := re.search(r"at line (\d+), column (\d+)", complaint):
        found = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1]
        if not found.isascii():
            return f"The character there is U+{ord(found):04X}, which must be in plain quotes. Type that part again."
    return ""


class _Parser:
    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.complaints: list[str] = []

    def complain(self, message: str) -> None:
        self.complaints.append(self.prefix + message.strip())

    def named_sections(self, kind: str, tables: Any) -> dict[str, dict[str, Any]]:
        if not isinstance(tables, dict) or not all(isinstance(table, dict) for table in tables.values()):
            self.complain(f"[{kind}] needs the {kind}'s name, as in [{kind}.NAME]. Limits for all go under [limits].")
            return {}
        return {name: self.section(f"[{kind}.{name}]", table, SECTIONS[kind]) for name, table in tables.items()}

    def section(self, title: str, table: Any, keys: Keys) -> dict[str, Any]:
        if not isinstance(table, dict):
            self.complain(f"{title} must be a section, with its keys on the lines below it.")
            return {}
        parsed = {}
        for key, value in table.items():
            if key == "py" and isinstance(value, dict):
                self.complain(f"{title[:-1]}.py] should be {title}, without the .py.")
                continue
            if key in _URL_KEYS and "command" in keys:
                self.complain(f"{title} has {key}, but a sandbox can only hold a program. {_bridge(title, value)}")
                continue
            if key not in keys:
                self.complain(f"unknown key {key!r} in {title}. {_advice(key, keys)}")
                continue
            try:
                parsed[key] = keys[key](value)
            except ValueError as error:
                shown = "" if key in _MAY_HOLD_SECRETS else f" = {value!r}"[:100]
                self.complain(f"{key}{shown} in {title}: {error}{'' if str(error).endswith('?') else '.'}")
        return parsed


def _bridge(title: str, url: Any) -> str:
    """Only the address's origin is quoted, since a token can be anywhere in the rest."""
    found = re.fullmatch(r"(https?)://(?:[^/]*@)?([\w.-]+|\[[\w:]+\])(:[0-9]+)?([/?#].*)?", str(url), re.ASCII)
    scheme, host, port, rest = found.groups("") if found else ("https", "example.com", "", "/mcp")
    is_plain = rest in ("", "/", "/mcp", "/mcp/", "/sse") and "@" not in str(url)
    words = ["npx", "-y", "mcp-remote", f"{scheme}://{host}{port}{rest}" if is_plain else "URL"]
    if scheme == "http":
        words.append("--allow-http")
    return (
        f"mcp-remote is one that bridges to a remote server. Write this{'' if is_plain else ', with your URL'}, and "
        f"run `{program()} tools sync`:\n{title}\ncommand = {json.dumps(words)}\n"
        f'network = ["{host}{port or (":443" if scheme == "https" else ":80")}"]'
    )


def _advice(key: str, known: Mapping[str, Any]) -> str:
    titles = {kind: f"[{kind}.NAME]" for kind in _NAMED}
    if homes := [titles.get(kind, f"[{kind}]") for kind, keys in SECTIONS.items() if key in keys]:
        return f"It belongs under {' or '.join(homes)}."
    if key == "args" and "command" in known:  # MCP clients' own configurations have this key.
        return "Put the arguments in command, after the program."
    choices = f"The choices are {', '.join(known)}."
    if known is SECTIONS["model"]:
        choices += " Fields of the request go under [model.options]."
    return did_you_mean(key, known, otherwise=choices)
