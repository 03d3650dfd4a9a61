"""The Python API. The commands, the agent and the MCP server use nothing below it."""

import contextlib
import functools
import inspect
import os
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Self

from hermes_runner.backends import local
from hermes_runner.backends.backend import NewBackend
from hermes_runner.backends.local import LocalBackend
from hermes_runner.calls import batches
from hermes_runner.calls.caller import ANYONE, Approver, Arguments, Caller, from_keywords
from hermes_runner.calls.dispatcher import Dispatcher
from hermes_runner.catalog.catalog import Catalog
from hermes_runner.config import mapping, reader
from hermes_runner.config.settings import CODE_TOOLSET, Settings
from hermes_runner.errors import ConfigError
from hermes_runner.loading.runtime import Notice, Runtime
from hermes_runner.registry import ToolRegistry
from hermes_runner.results.outcome import Failure, Outcome
from hermes_runner.schemas.formats import Format, for_models
from hermes_runner.session import Session
from hermes_runner.telemetry.events import OnEvent
from hermes_runner.text.printable import printable
from hermes_sandbox.parent import waiting
from hermes_sandbox.parent.call import OnProgress
from hermes_sandbox.system import native


class Runner:
    """Runs a project's tools in confined workers. Safe to share between threads and tasks.

    `toolsets` defaults to all of them. Limits, such as `timeout="5s"` or `memory="1GB"`, override hermes.toml.
    `workspace` is the folder of the calls that have no session.
    `code_mode` offers only `execute_code` and `search_tools`, whose code can call the chosen tools.
    `ray` is the address of a Ray cluster to put the workers on; RunnerError says why it can't be used.
    Warnings go to `on_warning`, or else to the `hermes_runner` logger. Raises ConfigError for a mistake in
    hermes.toml or in the chosen toolsets.

    `approve` is asked before a tool that is marked `approve` runs, and may be async. `on_event` gets each log record.
    With `patience`, it begins without an MCP server that is that many seconds behind the rest, and adds it later.
    """

    def __init__(
        self,
        project: str | os.PathLike[str] | None = None,
        toolsets: Iterable[str] | str | None = None,
        *,
        config: str | os.PathLike[str] | Mapping[str, Any] | None = None,
        confinement: str | None = None,
        workspace: str | os.PathLike[str] | None = None,
        isolate: bool = True,
        reload: bool = False,
        code_mode: bool = False,
        ray: str | None = None,
        on_warning: Callable[[str], None] | None = None,
        approve: Approver | None = None,
        on_event: OnEvent | None = None,
        patience: float | None = None,
        **limits: float | str | None,
    ) -> None:
        # Fixed now, as the host may change its working folder before a reload.
        folder, chosen_workspace = reader.find_project(project), reader.chosen_folder(workspace)
        source: str | dict[str, Any] | None = None
        if isinstance(config, Mapping):
            source = mapping.as_document(config)
        elif config:
            source = os.path.abspath(os.path.expanduser(config))

        def read_settings() -> Settings:
            options = {"confinement": confinement, "workspace": chosen_workspace, "code_mode": code_mode}
            settings = reader.load(folder, source, **options, **limits)
            local.refuse_conflicts(settings, isolate, ray)
            return settings

        _check_callbacks(approve, on_event)
        chosen = list(dict.fromkeys([*_names(toolsets), *([CODE_TOOLSET] if code_mode else [])]))
        runtime = Runtime(read_settings(), chosen, on_warning or log_warning, _backend(isolate, ray), on_event)
        self._runtime = runtime
        self.reloads = reload
        self._dispatcher = Dispatcher(runtime, approve)
        self.registry = _registry_for(self._dispatcher)
        # The garbage collector can run on a thread that holds one of the runtime's locks, so it starts another.
        self._finalizer = weakref.finalize(self.registry, native.Thread, runtime.close)
        self._finalizer.atexit = False
        try:
            self._start(read_settings if reload else None, patience)
        except BaseException:
            self.close()
            raise

    def _start(self, reread_settings: Callable[[], Settings] | None, patience: float | None) -> None:
        runtime = self._runtime
        if reread_settings:
            from hermes_runner.loading.reloader import Reloader

            reloader = Reloader(runtime, reread_settings)  # It is made first, so that it sees an edit during loading.
        loader = runtime.new_loader(self.settings, lazy=True)
        if patience is not None and runtime.backend.isolates:
            loader.patience = patience
        catalog = loader.catalog()
        if any(problem.stops_run for problem in catalog.problems):
            raise ConfigError("\n".join(str(problem) for problem in catalog.problems if problem.is_error))
        for problem in catalog.problems:
            if not problem.expected:
                runtime.warn(str(problem))
        runtime.warn_of_missing_paths(catalog)
        runtime.current.adopt(catalog)
        lacks_server = any(sandbox.fault and sandbox.source.is_toolset for sandbox in catalog.sandboxes.values())
        if (lacks_server or reread_settings) and runtime.backend.isolates:
            from hermes_runner.loading.late_servers import LateServers

            LateServers(runtime, loader.starting)
        if reread_settings:
            runtime.dependents.append(reloader)
            reloader.start()

    def definitions(self, format: Format = "openai") -> list[dict[str, Any]]:
        """The available tools, as a request to that API lists them, with schemas in a form that model APIs accept."""
        definitions = self.registry.get_definitions(self.registry.get_all_tool_names())
        return for_models(definitions, format, self.catalog.stand_ins)

    def call(
        self,
        name: str,
        arguments: Arguments = None,
        *,
        task_id: str | None = None,
        session_id: str | None = None,
        user_task: str | None = None,
        tool_call_id: str | None = None,
        on_progress: OnProgress | None = None,
    ) -> str:
        """Returns the result as JSON text. Whatever goes wrong in the call is a result with an `error`."""
        caller = from_keywords(session_id, task_id, user_task, tool_call_id, on_progress)
        return waiting.run(self._dispatcher.call(name, arguments, caller)).text

    async def acall(
        self,
        name: str,
        arguments: Arguments = None,
        *,
        task_id: str | None = None,
        session_id: str | None = None,
        user_task: str | None = None,
        tool_call_id: str | None = None,
        on_progress: OnProgress | None = None,
    ) -> str:
        """As `call`, on the running event loop. Cancelling it ends the worker, or with `concurrency` just the call."""
        caller = from_keywords(session_id, task_id, user_task, tool_call_id, on_progress)
        return (await self.aoutcome(name, arguments, caller)).text

    def call_many(self, calls: Iterable[tuple[str, Arguments]]) -> list[str]:
        """Runs the calls side by side, as far as each sandbox allows, and returns their results in order."""
        return batches.run(self._dispatcher, calls, ANYONE)

    def session(
        self, id: str, env: Mapping[str, str] | None = None, *, workspace: str | os.PathLike[str] | None = None
    ) -> Session:
        """Makes calls as that session, which has its own workers, homes and workspace. It need not be closed.

        `env` has its values for granted variables, and `workspace` names a folder to use in place of an empty one.
        """
        return Session(self._dispatcher, self.registry, id, env, reader.chosen_folder(workspace))

    def status(self) -> dict[str, Any]:
        """What `hermes runner status --json` shows for this runner."""
        return self._runtime.describe()

    def close(self) -> None:
        """Ends every worker. Calls in progress, and any made later, return a `cancelled` error."""
        self._finalizer.detach()
        self._runtime.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    # The rest is for the commands, the agent and the MCP server. It is not part of the public API.

    @property
    def settings(self) -> Settings:
        return self._runtime.catalog.settings

    @property
    def catalog(self) -> Catalog:
        return self._runtime.catalog

    @property
    def isolated(self) -> bool:
        return self._runtime.backend.isolates

    @property
    def largest_input(self) -> int:
        """The highest `input` limit of any tool."""
        limits = [self.settings.limits_for(), *(tool.limits for tool in self._runtime.catalog.tools.values())]
        return max(each.input for each in limits)

    def would_pause(self, name: str) -> bool:
        return self._dispatcher.would_pause(name)

    def outcome(self, name: str, arguments: Any, caller: Caller = ANYONE) -> Outcome:
        """As `call`, with the kind of failure, the tool's traceback and the result's parts."""
        return waiting.run(self._dispatcher.call(name, arguments, caller))

    async def aoutcome(self, name: str, arguments: Any, caller: Caller = ANYONE) -> Outcome:
        """As `outcome`, on the running event loop."""
        return await waiting.run_async(self._dispatcher.call(name, arguments, caller._replace(on_loop=True)))

    def refuse(self, name: str, failure: Failure, session_id: str | None) -> Outcome:
        """Logs a call that was turned away before it reached the runner."""
        return self._dispatcher.refuse(name, failure, session_id)

    def batch(self) -> contextlib.AbstractContextManager[int]:
        """Surrounds many calls. Gives how many of a stream to have under way, where the user hasn't said."""
        return self._runtime.backend.batch(self._runtime.catalog)

    @contextlib.contextmanager
    def watching(self, on_change: Callable[[], None]) -> Iterator[None]:
        """Meanwhile, `on_change` is called, on any thread, whenever `definitions` may have changed."""
        self._runtime.current.on_change.append(on_change)
        try:
            yield
        finally:
            self._runtime.current.on_change.remove(on_change)

    @contextlib.contextmanager
    def hearing(self, on_notice: Callable[[Notice], None]) -> Iterator[None]:
        """Meanwhile, `on_notice` gets the servers' notifications that belong to no call, on any thread."""
        self._runtime.add_hearer(on_notice)
        try:
            yield
        finally:
            self._runtime.on_notice.remove(on_notice)


def log_warning(message: str) -> None:
    import logging

    logging.getLogger("hermes_runner").warning("%s", printable(message))


def _backend(isolate: bool, ray: str | None) -> NewBackend:
    if ray is not None and not isolate:
        raise ConfigError("--no-isolate runs tools in this process, and --ray runs them on a cluster. Choose one.")
    if ray is not None:
        from hermes_runner.cluster import address

        address.check(ray)  # before Ray's import, which is slow and may not be there
        from hermes_runner.cluster.driver.backend import RayBackend

        return functools.partial(RayBackend, address=ray)
    if not isolate:
        from hermes_runner.backends.in_process import InProcessBackend

        return InProcessBackend
    return LocalBackend


def _registry_for(dispatcher: Dispatcher) -> ToolRegistry:
    """Make a registry that works without its runner.

    The dispatcher refers to it only weakly, so that dropping both ends the workers.
    """
    registry = ToolRegistry(dispatcher=functools.partial(_dispatch, dispatcher))
    runtime = dispatcher.runtime
    runtime.current.on_change.append(functools.partial(_update_registry, weakref.ref(registry), runtime))
    return registry


def _dispatch(
    dispatcher: Dispatcher,
    name: str,
    arguments: Arguments,
    task_id: object = None,
    session_id: object = None,
    user_task: object = None,
) -> str:
    caller = from_keywords(session_id, task_id, user_task, None, None)
    return waiting.run(dispatcher.call(name, arguments, caller)).text


def _update_registry(reference: weakref.ref[ToolRegistry], runtime: Runtime) -> None:
    registry = reference()
    if registry:
        registry.replace_all(tool.entry() for tool in runtime.catalog.offered.values())


def _check_callbacks(approve: object, on_event: object) -> None:
    if not (approve is None or callable(approve)):
        raise ConfigError("approve must be a function that takes a tool's name, its arguments and a session's id.")
    if not (on_event is None or callable(on_event)) or inspect.iscoroutinefunction(on_event):
        raise ConfigError("on_event must be a plain function that takes a record. It runs on a thread of its own.")


def _names(toolsets: Iterable[str] | str | None) -> list[str]:
    if toolsets is None:
        return ["all"]
    given = [toolsets] if isinstance(toolsets, str) else toolsets
    return list(dict.fromkeys(name.strip() for item in given for name in item.split(",") if name.strip()))
