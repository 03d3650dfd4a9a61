"""A `command`: a stdio MCP server, which runs as its worker's child."""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from hermes_runner.config.settings import SandboxConfig, Settings
from hermes_runner.project import code_files, layout, python_path
from hermes_runner.project.command import launch
from hermes_runner.project.command.installers import CommandError
from hermes_runner.protocol import expansion
from hermes_runner.protocol.setups import CommandSetup, LaunchSetup, SearchPath
from hermes_runner.sources.source import ConfiguredSource, Prepared, Site
from hermes_sandbox.policy import Policy
from hermes_sandbox.protocol.replies import MAX_MANIFEST

_ROOT_MODULES_HOOK = layout.PACKAGE / "in_worker/loaders/command/root_modules"
_GROWTH = 8  # An answer can hold its result twice, each time escaped.

# The server is the one program that the worker may start, so none of the user's code runs there first, as a .pth would.
_NO_IMPORTS = SearchPath([str(layout.BUILTIN_TOOLS)])


class Command(ConfiguredSource):
    key = "command"
    loader = "command"
    tools_can_change = True
    expects_concurrency = True

    def pinned_files(self, config: SandboxConfig, project: Path) -> Iterator[Path]:
        return code_files.of_command(config.command, project)

    def prepare(self, config: SandboxConfig, site: Site) -> Prepared:
        """A command that can't start costs only its own sandbox, whose worker says why when it is loaded."""
        if not config.command:  # `hermes exec` brings its own command to a bare section.
            return self._with_imports(CommandSetup(), config, site)
        try:
            _require_values(config, site.settings)
            setup, readable = launching(self.name, config.command, config, site)
        except CommandError as error:
            return Prepared([_NO_IMPORTS, CommandSetup(trouble=str(error))], [])
        largest = max(site.settings.limits_for(self.name, tool).output for tool in (None, *site.settings.tools))
        longest_line = max(_GROWTH * largest, MAX_MANIFEST)
        return Prepared([_NO_IMPORTS, CommandSetup(config.prefix, longest_line), setup], readable)

    def policy(self, config: SandboxConfig, site: Site, imported: Sequence[str]) -> Policy:
        policy = super().policy(config, site, imported)
        if config.inherit_cwd:
            policy = replace(policy, cwd=site.settings.started_in or os.getcwd())
        # Only the keeper can see what another program is refused, so it watches.
        return replace(policy, one_program=True, watch=True)

    @property
    def _sees_users_tools(self) -> bool:
        return False


def _require_values(config: SandboxConfig, settings: Settings) -> None:
    """An empty word in a variable's place could mean another database or folder. Raises CommandError."""
    for template in (*expansion.templates(config.command), *config.set_env.values()):
        for name in expansion.names(template, required=True):
            if name not in (*config.set_env, *config.from_session) and not (settings.variable(name) or "").strip():
                raise CommandError(
                    f"it needs ${{{name}}}, which has no value. Set it in the environment or in the project's .env, "
                    f"or give it a default, as in ${{{name}:-}}"
                )


def launching(
    name: str, command: Sequence[str], config: SandboxConfig, site: Site, by_hand: bool = False
) -> tuple[LaunchSetup, list[str]]:
    """How a worker starts the command, and what its sandbox must read for that. Raises CommandError."""
    synced = site.state.packages(site.settings.project, name)
    found = launch.resolve(command, config, site.settings, site.guard, synced, by_hand)
    own = python_path.resolve(site.code, config.python_path)
    variables, folders = dict(found.variables), list(own.folders)
    if not by_hand and "PYTHONHASHSEED" not in (*config.env, *config.set_env):
        variables["PYTHONHASHSEED"] = "0"  # Servers put sets into their schemas, whose order would break a pin.
    if own.modules:
        variables["HERMES_RUNNER_MODULES"] = json.dumps(own.modules)
        folders.insert(0, str(_ROOT_MODULES_HOOK))
    if folders:
        given = expansion.set_variables(config.set_env, {}).get("PYTHONPATH")
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, [*folders, given]))
    bin_folders = () if "PATH" in (*config.env, *config.set_env) else found.bin_folders
    return LaunchSetup(found.command, variables, bin_folders), [*own.code, *found.readable]
