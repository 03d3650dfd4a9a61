"""The Python API."""

import contextlib
import functools
import os
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

from hermes_runner.config import reader
from hermes_runner.config.settings import Settings
from hermes_runner.errors import ConfigError
from hermes_runner.registry import ToolRegistry
from hermes_runner.results import Outcome
from hermes_runner.runtime.dispatcher import Engine
from hermes_runner.text.printable import printable
from hermes_sandbox.parent import waiting
from hermes_sandbox.system import native

Arguments = dict[str, Any] | str | None


class Runner:
    """Runs a project's tools in confined workers. Safe to share between threads and tasks.

    `toolsets` defaults to all of them. Limits, such as `timeout="5s"` or `memory="1GB"`, override hermes.toml.
    `ray` is the address of a Ray cluster to put the workers on; RunnerError says why it can't be used.
    Warnings go to `on_warning`, or else to the `hermes_runner` logger. Raises ConfigError for a mistake in
    hermes.toml or in the chosen toolsets.
    """

    def __init__(
        self,
        project: str | os.PathLike[str] | None = None,
        toolsets: Iterable[str] | str | None = None,
        *,
        config: str | os.PathLike[str] | None = None,
        confinement: str | None = None,
        isolate: bool = True,
        reload: bool = False,
        ray: str | None = None,
        on_warning: Callable[[str], None] | None = None,
        **limits: float | str | None,
    ) -> None:
        def read_settings() -> Settings:
            return reader.load(folder, config_file, confinement=confinement, **limits)

        # Fixed now, as the host may change its working folder before a reload.
        folder, config_file = reader.find_project(project), config and os.path.abspath(os.path.expanduser(config))
        engine = self.engine = _engine(read_settings(), _names(toolsets), on_warning or log_warning, isolate, ray)
        self._stops: list[Callable[[], None]] = [engine.close]
        # The registry works on its own too. It doesn't refer back, or dropping the runner would end nothing.
        self.registry = ToolRegistry(dispatcher=functools.partial(_dispatch, engine))
        # This can run on a thread that holds one of the engine's locks, so closing gets a thread of its own.
        self._finalizer = weakref.finalize(self.registry, native.Thread, functools.partial(_stop, self._stops))
        self._finalizer.atexit = False
        try:
            self._start(read_settings if reload else None)
        except BaseException:
            self.close()
            raise

    def _start(self, reread_settings: Callable[[], Settings] | None) -> None:
        engine, registry = self.engine, weakref.proxy(self.registry)

        def update_registry() -> None:
            with contextlib.suppress(ReferenceError):  # dropped, and about to close
                registry.replace_all(tool.entry() for tool in engine.catalog.tools.values())

        engine.on_change.append(update_registry)
        if reread_settings:
            from hermes_runner.runtime.reloading import Reloader

            reloader = Reloader(engine, reread_settings)  # first, so that it sees an edit made during loading
        sandboxes = engine.find_sandboxes(engine.settings)
        catalog = engine.survey(sandboxes)
        if any(problem.stops_run for problem in catalog.problems):
            raise ConfigError("\n".join(str(problem) for problem in catalog.problems if problem.is_error))
        for problem in catalog.problems:
            if not problem.expected:
                engine.warn(str(problem))
        engine.adopt(sandboxes, catalog)
        if reread_settings:
            self._stops.insert(0, reloader.start())

    def definitions(self) -> list[dict[str, Any]]:
        """The available tools, as OpenAI function definitions."""
        return self.registry.get_definitions(self.registry.get_all_tool_names())

    def call(
        self,
        name: str,
        arguments: Arguments = None,
        *,
        task_id: str | None = None,
        session_id: str | None = None,
        user_task: str | None = None,
    ) -> str:
        """Returns the result as JSON text. Whatever goes wrong in the call is a result with an `error`."""
        context = _context(task_id, session_id, user_task) if task_id or session_id or user_task else None
        return waiting.run(self.engine.call(name, arguments, context)).text

    async def acall(
        self,
        name: str,
        arguments: Arguments = None,
        *,
        task_id: str | None = None,
        session_id: str | None = None,
        user_task: str | None = None,
    ) -> str:
        """As `call`, on the running event loop. Cancelling it ends the worker."""
        context = _context(task_id, session_id, user_task) if task_id or session_id or user_task else None
        return (await waiting.run_async(self.engine.call(name, arguments, context))).text

    def call_many(self, calls: Iterable[tuple[str, Arguments]]) -> list[str]:
        """Runs the calls side by side, as far as each sandbox's `workers` allows, and returns results in order."""
        calls = list(calls)
        results = [""] * len(calls)
        queues: dict[tuple[str, int], list[int]] = {}
        for index, (name, _) in enumerate(calls):
            queues.setdefault(self.engine.lane(name), []).append(index)

        def lane(queue: Iterator[int]) -> waiting.Steps[None]:
            for index in queue:
                results[index] = (yield from self.engine.call(*calls[index], None)).text

        shared = ((iter(queue), min(width, len(queue))) for (_, width), queue in queues.items())
        with self.engine.batch():
            waiting.run_together([lane(queue) for queue, width in shared for _ in range(width)])
        return results

    def outcome(self, name: str, arguments: Any, **context: str | None) -> Outcome:
        """As `call`, with the verdict and the tool's traceback. For the commands: not part of the public API."""
        outcome = waiting.run(self.engine.call(name, arguments, _context(**context)))
        if outcome.own_error is None:
            return outcome
        return outcome._replace(printed=self.engine.supervisor.printed(self.engine.lane(name)[0]))

    async def aoutcome(self, name: str, arguments: Any, **context: str | None) -> Outcome:
        """As `outcome`, on the running event loop."""
        return await waiting.run_async(self.engine.call(name, arguments, _context(**context)))

    def close(self) -> None:
        """Ends every worker. Calls in progress, and any made later, return a `cancelled` error."""
        self._finalizer.detach()
        _stop(self._stops)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()


def log_warning(message: str) -> None:
    import logging

    logging.getLogger("hermes_runner").warning("%s", printable(message))


def _engine(
    settings: Settings, chosen: list[str], warn: Callable[[str], None], isolate: bool, ray: str | None
) -> Engine:
    if ray is None:
        return Engine(settings, chosen, warn, isolate)
    if not isolate:
        raise ConfigError("--no-isolate runs tools in this process, and --ray runs them on a cluster. Choose one.")
    from hermes_runner.cluster import address

    address.check(ray)  # before Ray's import, which is slow and may not be there
    from hermes_runner.cluster.driver.backend import ClusterEngine

    return ClusterEngine(settings, chosen, warn, ray)


def _dispatch(engine: Engine, name: str, arguments: Arguments, **context: object) -> str:
    return waiting.run(engine.call(name, arguments, _context(**context))).text


def _stop(stops: list[Callable[[], None]]) -> None:
    for stop in stops:
        stop()


def _names(toolsets: Iterable[str] | str | None) -> list[str]:
    given = ["all"] if toolsets is None else [toolsets] if isinstance(toolsets, str) else toolsets
    return list(dict.fromkeys(name.strip() for item in given for name in item.split(",") if name.strip()))


def _context(task_id: object = None, session_id: object = None, user_task: object = None) -> dict[str, str]:
    given = {"task_id": task_id, "session_id": session_id, "user_task": user_task}
    return {key: str(value) for key, value in given.items() if value is not None}
