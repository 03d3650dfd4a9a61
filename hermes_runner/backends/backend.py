"""Where workers run. There are three back ends: `local`, `in_process`, and Ray's in `cluster`."""

import abc
import contextlib
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple, Protocol

from hermes_runner.catalog.catalog import Catalog
from hermes_runner.catalog.sandbox import Pool, SessionSpec
from hermes_runner.config.settings import Settings
from hermes_runner.project.state import StateFolder
from hermes_runner.sources.source import Source
from hermes_sandbox.parent.events import Listener
from hermes_sandbox.policy import Policy, Program


class NewPool(Protocol):
    def __call__(
        self, name: str, policy: Policy, program: Program, listener: Listener, session: SessionSpec | None = None, /
    ) -> Pool:
        """It starts nothing. The policy is already the session's, and a cluster needs that only to place it."""


class PlacedPool(abc.ABC):
    """A session's pool whose files are on a machine that can be lost."""

    @abc.abstractmethod
    def take_loss(self) -> str | None:
        """A notice, given once for all its sandboxes, if the session has lost its files along with its workers."""


class Files(Protocol):
    """A session's own workspace, wherever that is. `project.workspace` says what each method must do."""

    def write_file(self, path: str, pieces: Iterable[bytes]) -> None: ...
    def read_file(self, path: str) -> bytes: ...
    def list_files(self) -> list[str]: ...


class Context(NamedTuple):
    """What a back end is made with."""

    settings: Settings
    state: StateFolder
    warn: Callable[[str], None]
    upkeep: Callable[[], None]  # The back end calls this a few times a second, on its own thread.


class Backend(Protocol):
    @property
    def isolates(self) -> bool:
        """Whether tools run outside this process."""

    @property
    def does_upkeep(self) -> bool:
        """Whether its thread is running. If not, each call does the upkeep itself."""

    def prepare(self, settings: Settings, sources: Collection[Source]) -> NewPool:
        """Return a maker of pools for the project as it is now. Each reload calls this again.

        Raises ConfigError for a setting that this back end can't honour.
        """

    def adopt(self, catalog: Catalog) -> None:
        """Calls are served from this catalog from now on."""

    def workspace(self, session: str, settings: Settings) -> Files:
        """Raises RunnerError."""

    def forget(self, session: str, settings: Settings) -> None:
        """Delete a session's homes and its own workspace, once its workers have ended. Raises RunnerError."""

    def batch(self, catalog: Catalog) -> contextlib.AbstractContextManager[int]:
        """Surrounds many calls. Gives how many of a stream to have under way, where the user hasn't said."""

    def describe(self) -> dict[str, Any]:
        """Its part of the status: `launcher`, `workers`, and any more."""

    def revision(self) -> object:
        """Cheap, and different whenever `describe` would be."""

    def close(self) -> None:
        """Returns once its workers have ended."""


NewBackend = Callable[[Context], Backend]
