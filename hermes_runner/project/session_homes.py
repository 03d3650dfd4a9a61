"""Where each session's homes and its workspace are. None of them lies within another."""

import hashlib
import os
from collections.abc import Callable, Mapping

from hermes_runner.config.settings import SandboxConfig, Settings
from hermes_runner.errors import ConfigError, RunnerError
from hermes_runner.project.state import StateFolder, project_key
from hermes_sandbox.policy import is_within
from hermes_sandbox.storage import scratch

NO_SESSION = "no-session"  # in a chosen `home`, the folder for calls that have none


def key(session: str) -> str:
    """A name that is safe on any file system, whatever the id. Homes are found by it, so it can never change."""
    return hashlib.sha256(session.encode(errors="surrogatepass")).hexdigest()[:32]


def root(settings: Settings, state: StateFolder, chosen_home: str | None = None) -> str:
    """The folder that has KEY/SANDBOX for each session."""
    if chosen_home:
        return f"{chosen_home}/sessions-v1"
    return f"{state.root}/homes/{project_key(settings.project)}.sessions-v1"


def workspace(settings: Settings, state: StateFolder, session: str) -> str:
    """It is beside the session's homes. No sandbox's name starts with a dot."""
    return f"{root(settings, state)}/{key(session)}/.workspace"


def chosen_homes(settings: Settings) -> list[str]:
    """These are the folders that hold sessions' homes, besides the usual one."""
    chosen = (each["home"] for each in settings.sandboxes.values() if each.get("per_session") and "home" in each)
    return [os.path.realpath(settings.path(written)) for written in chosen]


def check(name: str, settings: Settings, configs: Mapping[str, SandboxConfig], resolve: Callable[[str], str]) -> None:
    """Raises ConfigError if a grant reaches this sandbox's chosen `home`. None can reach the usual place."""
    written = configs[name].home
    if written is None:
        return
    home = resolve(written)
    for other, config in configs.items():
        paths = [*config.read, *config.write]
        if config.home and other != name:
            paths.append(config.home)
        for path in paths:
            if is_within(home, [resolve(path)]) or is_within(resolve(path), [home]):
                raise ConfigError(
                    f"{settings.file}: home = {written!r} in [sandbox.{name}] is refused: it holds every session's "
                    f"home, and the grant of {path!r} to {other} reaches it. Name a folder of its own, or drop home."
                )


def forget(session: str, settings: Settings, state: StateFolder) -> None:
    """Delete its own workspace, and its home in every sandbox. Their workers must have ended. Raises RunnerError."""
    for home in (None, *chosen_homes(settings)):
        folder = f"{root(settings, state, home)}/{key(session)}"
        if not os.path.lexists(folder):
            continue
        if os.path.realpath(folder) != folder:
            raise RunnerError(f"{folder} was not deleted, because it leads through a link. Remove the link.")
        try:
            scratch.empty(folder)
            os.rmdir(folder)
        except OSError as error:
            raise RunnerError(f"{folder} could not all be deleted: {error.strerror}.") from None
