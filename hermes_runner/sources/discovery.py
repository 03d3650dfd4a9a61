"""Finds a project's sources of every kind, and checks what they are granted."""

from collections.abc import Container, Mapping

from hermes_runner.config.settings import Settings
from hermes_runner.errors import ConfigError
from hermes_runner.project.grants import Guard
from hermes_runner.project.state import StateFolder
from hermes_runner.sources.command import Command
from hermes_runner.sources.imported import Import
from hermes_runner.sources.plugin import Plugin
from hermes_runner.sources.source import Source
from hermes_runner.sources.tool_file import ToolFile

KINDS: tuple[type[Source], ...] = (ToolFile, Plugin, Command, Import)


def find_sources(settings: Settings, unscanned: Container[str] = ()) -> dict[str, Source]:
    """A source whose name is in `unscanned` may have no claims yet."""
    sources = [source for kind in KINDS for source in kind.find(settings, unscanned)]
    builtin = {source.name for source in sources if source.is_builtin}
    found: dict[str, Source] = {}
    complaints = []
    for source in sources:
        rival = found.get(source.name)
        if rival and not (rival.is_notebook or (rival.is_builtin and source.may_override)):
            can_be_copied = rival.name in builtin and source.code
            advice = ", or copy it into the project's own tools/ to replace the built-in" if can_be_copied else ""
            complaints.append(
                f"{rival.shown(settings.project)} and {source.shown(settings.project)} would both be the sandbox "
                f"{source.name!r}, and so share its grants. Rename one{advice}."
            )
        found[source.name] = source
    if complaints:
        raise ConfigError("\n".join(complaints))
    return found


def checked_guard(settings: Settings, state: StateFolder, sources: Mapping[str, Source]) -> Guard:
    """Raises ConfigError for a grant that is refused."""
    elsewhere = {name: (each.code, each.path) for name, each in sources.items() if each.code and each.needs_own_guard}
    guard = Guard(settings, state, elsewhere)
    guard.check({name: source.config(settings) for name, source in sources.items()})
    return guard
