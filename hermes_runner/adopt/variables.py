"""Keeps an entry's values in its variables, and grants those with the hosts that they name."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from hermes_runner.adopt import arguments, targets
from hermes_runner.adopt.arguments import Given, UnadoptableError
from hermes_runner.adopt.draft import Draft
from hermes_runner.adopt.entry import Entry, Value
from hermes_runner.adopt.targets import Host
from hermes_runner.authoring.learning import tokens
from hermes_runner.config.settings import Settings
from hermes_runner.project import egress

# The client gives the entry's variables to the runner, which is not confined.
_STEERS_RUNNER = re.compile(
    r"(LD|DYLD|HERMES|XDG|OPENSSL|SSL_CERT|GLIBC|MALLOC|COVERAGE|_HERMES\w*|__PYVENV)_\w+|SSLKEYLOGFILE|"
    r"PYTHON(?!(IOENCODING|UNBUFFERED|UTF8|DONTWRITEBYTECODE)$)\w+|HOME|PATH|TMPDIR|TE?MP|GCONV_PATH|LOCPATH|NLSPATH|"
    r"BASH_ENV|RES_OPTIONS|HOSTALIASES|LOCALDOMAIN|RESOLV_HOST_CONF"
)
_CHOOSES_REGISTRY = re.compile(r"(?i)npm_config_(\w*registry|\w*config)|(UV|PIP)_\w*(INDEX|FIND_LINKS|CONFIG_FILE)\w*")
_CHANGES_TLS = re.compile(r"(?i)proxy|ssl|tls|cert|[_-]ca[_-]")  # The gateway wouldn't do as these say.
_NAMES_HOST = re.compile(r"(?i)host(name)?$")
_ADDRESS = re.compile(r"([a-z]+://)?[a-z0-9.-]+(:[0-9]{1,5})?/?")
_SETTING = re.compile(r"[\w+,./-]+", re.ASCII)
_UNKNOWN_TOKEN = "x" * 32  # It stands for a value that only the client has.


def of_entry(entry: Entry) -> list[Given]:
    """The variables that the server is to get."""
    passed = {name: Value(value or "", value) for name, value in entry.passed.items()}
    kept = []
    for name, value in {**passed, **entry.env}.items():
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise UnadoptableError("The name of one of its variables isn't made of letters, digits and _.")
        if _CHOOSES_REGISTRY.fullmatch(name):
            raise UnadoptableError(f"Its {name} may name another registry, and the usual one's package isn't the same.")
        if not _STEERS_RUNNER.fullmatch(name):
            kept.append(Given(name, arguments.settled(value)))
        elif (value.resolved is None or value.resolved != os.environ.get(name)) and (name != "PATH" or entry.is_shared):
            raise UnadoptableError(
                f"Its {name} would reach the runner too, outside the sandbox. Remove it, and adopt again."
            )
    return kept


def ungranted(entry: Entry, settings: Settings) -> str:
    """A warning, if an adopted entry has variables that its sandbox doesn't pass on."""
    config = settings.config_for(entry.sandbox, builtin=False)
    handled = {*config.env, *config.secrets, *config.set_env, "CONFINED_PYTHONPATH"}
    names = [name for name in {**entry.passed, **entry.env} if not (name in handled or _STEERS_RUNNER.fullmatch(name))]
    if not names:
        return ""
    where = f"[sandbox.{entry.sandbox}] in {settings.file}"
    return f"{entry.name} doesn't get {', '.join(names)} from its entry. Add each to env under {where}."


def move_arguments(draft: Draft) -> dict[str, Given]:
    """Any word may be a password, so an argument goes to a variable unless it is known to be something else."""
    moved: dict[str, Given] = {}
    taken = {*draft.entry.env, *draft.entry.passed}
    for given in draft.command.arguments:
        if given.place and not _is_harmless(draft, given, given.place):
            name = "MCP_ARG_" + (re.sub(r"\W+", "_", given.name).strip("_").upper() or str(given.place))
            while name in taken or name in moved:
                name += "_"
            moved[name] = given
            may_be_empty = given.value.resolved == "" or given.value.written.endswith(":-}")
            draft.words[given.place] = f"{given.lead}${{{name}{':-' if may_be_empty else ''}}}"
    return moved


def is_setting(draft: Draft, given: Given) -> bool:
    """Whether it is an argument that the server's profile names."""
    text, settings = given.value.written, draft.profile.settings if draft.profile else ()
    name = text if given.name == arguments.POSITIONAL else given.name
    return bool(given.place and name in settings and _SETTING.fullmatch(text))


def _is_harmless(draft: Draft, given: Given, place: int) -> bool:
    """Whether it is a path, a profile's setting, a word for the interpreter, or nothing but a host or a port."""
    text = given.value.written
    if not text.strip() or place in draft.paths or is_setting(draft, given):
        return True
    if place < draft.command.interpreter_words:
        return bool(_SETTING.fullmatch(text)) and not given.has_secret_name
    if given.name == "--port":
        return bool(re.fullmatch(r"[0-9]{1,5}", text))
    return bool(_ADDRESS.fullmatch(text) and _hosts(draft, given))


def _hosts(draft: Draft, given: Given) -> list[Host]:
    text = given.value.resolved or ""
    if "://" in text or not _NAMES_HOST.search(given.name):
        return targets.hosts_in_url(text) or targets.addresses(given.name, text)
    port = draft.named([_NAMES_HOST.sub("PORT" if given.name.isupper() else "port", given.name)])
    named = targets.named_host(given.name, text, port[0].value.resolved if port else None)
    if not named and targets.named_host(given.name, text, "1"):
        draft.notes.append(f"Its {given.name} comes with no port, so that host isn't granted.")
    return named or targets.addresses(given.name, text)


def grant_with_hosts(draft: Draft, moved: Mapping[str, Given]) -> None:
    fixed = draft.section.get("set_env", {})
    variables = {**{given.name: given for given in draft.variables if given.name not in fixed}, **moved}
    reached = [host for given in draft.given for host in _hosts(draft, given)]
    secrets: dict[str, list[str]] = {}
    for api in draft.profile.apis if draft.profile else ():
        own = [host for given in draft.named(api.url) for host in _hosts(draft, given)]
        listed = [*own, *(Host(rule, True) for rule in api.hosts_beside([host.rule for host in own]))]
        reached += listed
        names = [name for name, given in variables.items() if given.name in api.tokens]
        if api.tokens and api.hosts and not names and not draft.entry.is_shared and not draft.named(api.url):
            names = [api.tokens[0]]  # Some clients pass on all of their own variables.
        if listed and all(host.takes_secrets for host in listed):
            secrets |= {name: list(dict.fromkeys(host.rule for host in listed)) for name in names}
    known = {name: given.value.resolved or _UNKNOWN_TOKEN for name, given in variables.items()}
    if not draft.profile and all(host.takes_secrets for host in reached):
        secrets = _guessed_secrets(draft, variables, Settings(Path(), Path(), supplied=known))
    if any(_CHANGES_TLS.search(given.name) for given in draft.given):
        secrets = {}
    secrets = {name: own for name, own in secrets.items() if not egress.objection(known.get(name, _UNKNOWN_TOKEN))}
    implied = {rule for own in secrets.values() for rule in own}
    draft.add("network", (host.rule for host in reached if host.rule not in implied))
    draft.add("env", (name for name in variables if name not in secrets))
    draft.section["secrets"] = secrets


def _guessed_secrets(draft: Draft, variables: Mapping[str, Given], settings: Settings) -> dict[str, list[str]]:
    """A token that is bound to the wrong host would be sent there, and wouldn't work at its own."""
    sources = [(host.rule, given.name) for given in draft.given for host in _hosts(draft, given)]
    secrets = {}
    for name, listed in tokens.hosts_of(variables, dict(sources), settings).items():
        own = (rule for rule, source in sources if tokens.belongs_to(variables[name].name, rule, source))
        secrets[name] = [rule for rule in dict.fromkeys(own) if rule in listed]
    return {name: own for name, own in secrets.items() if own}


def note_placeholders(draft: Draft) -> None:
    given = [each for each in draft.given if not arguments.CURRENT_PROJECT.match(each.value.written)]
    if names := dict.fromkeys(name for each in given for name in arguments.placeholders(each.value)):
        draft.notes.append(f"The client fills in {', '.join(f'${{{name}}}' for name in names)}.")
    if unknown := [each for each in given if each.value.resolved is None and not each.has_secret_name]:
        called = ", ".join(each.called for each in unknown)
        draft.notes.append(f"Only the client knows {called}, so no path or host there is granted.")
