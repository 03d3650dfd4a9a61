"""The back end of `--no-isolate`, which runs tools in this process, where a debugger can reach them."""

import contextlib
import importlib
import os
import sys
import threading
import weakref
from collections.abc import Collection, Iterator
from dataclasses import replace
from types import ModuleType
from typing import Any, NoReturn

from hermes_runner.backends.backend import Context, NewPool
from hermes_runner.catalog.catalog import Catalog
from hermes_runner.catalog.sandbox import SessionSpec
from hermes_runner.config.settings import Settings
from hermes_runner.errors import ConfigError
from hermes_runner.hints import grant_hints
from hermes_runner.project import session_homes
from hermes_runner.registry import finish
from hermes_runner.sources.source import Source
from hermes_sandbox.faults import Cause, FaultError
from hermes_sandbox.parent import waiting
from hermes_sandbox.parent.call import Call, IsCurrent, OutdatedError, Reply
from hermes_sandbox.parent.events import Listener, Masked
from hermes_sandbox.parent.scheduler import Backlog
from hermes_sandbox.parent.waiting import Steps
from hermes_sandbox.policy import Policy, Program
from hermes_sandbox.protocol import rate_limit
from hermes_sandbox.protocol.replies import MAX_PROGRESS_TEXT
from hermes_sandbox.worker import current_call, failures
from hermes_sandbox.worker.program import Loaded

_one_at_a_time = threading.RLock()  # the working folder and `sys.modules` belong to the whole process
_PER_SANDBOX = ("tools.", "plugins.", "hermes_plugin_")  # the packages that each worker builds for itself


class InProcessBackend:
    isolates = does_upkeep = False

    def __init__(self, context: Context) -> None:
        self._state = context.state
        self._pools: weakref.WeakSet[InProcessPool] = weakref.WeakSet()

    def prepare(self, settings: Settings, sources: Collection[Source]) -> NewPool:
        for name, section in settings.sandboxes.items():
            if key := next((key for key in ("per_session", "from_session") if section.get(key)), None):
                raise ConfigError(
                    f"{key} in {grant_hints.table('sandbox', name)} can't be used with --no-isolate, because every "
                    f"session would share this process. Run without --no-isolate, or drop {key}."
                )
        return self._new_pool

    def _new_pool(
        self, name: str, policy: Policy, program: Program, listener: Listener, session: SessionSpec | None = None
    ) -> "InProcessPool":
        pool = InProcessPool(policy, program, listener)
        self._pools.add(pool)
        return pool

    def workspace(self, session: str, settings: Settings) -> NoReturn:
        raise ConfigError("A session has no workspace of its own with --no-isolate, or isolate=False.")

    def forget(self, session: str, settings: Settings) -> None:
        session_homes.forget(session, settings, self._state)

    def adopt(self, catalog: Catalog) -> None:
        pass

    def batch(self, catalog: Catalog) -> contextlib.AbstractContextManager[int]:
        return contextlib.nullcontext(1)

    def describe(self) -> dict[str, Any]:
        return {"launcher": None, "workers": []}

    def revision(self) -> object:
        return os.getpid()

    def close(self) -> None:
        for pool in list(self._pools):
            pool.close()


class InProcessPool:
    max_calls = 1
    restarts = 0
    backlog = Backlog()
    confinement = None
    has_workers = False

    def __init__(self, policy: Policy, program: Program, listener: Listener) -> None:
        self._policy = policy
        self._program = program
        self._remark = Masked(listener, policy).remarked
        self._loaded: Loaded | None = None
        self._modules: dict[str, ModuleType] = {}

    def load(self, is_current: IsCurrent | None = None) -> Steps[bytes]:
        yield from ()
        return self._ready().manifest

    def call(self, call: Call) -> Steps[Reply]:
        yield from ()
        sink = _DirectSink(call)
        try:
            handle = self._ready().handle
            with self._running(loading=False), sink.listening():
                call.check_current()  # It may have waited for another thread's call.
                return Reply(handle(call.request), manifest=sink.manifest)
        except FaultError as error:
            return Reply(fault=error.fault, manifest=sink.manifest)

    def drain(self) -> None:
        """There are no workers to end, but a server may have something to save."""
        if self._loaded and (close := self._loaded.close):
            with contextlib.suppress(FaultError), self._running(loading=False):
                self._loaded = None
                finish(close())

    close = drain

    def _ready(self) -> Loaded:
        with self._running(loading=True):
            if self._loaded is None:
                _take_modules()  # what a failed attempt left may have been edited since
                os.environ.update(self._policy.env)
                module, _, name = self._program.entry.partition(":")
                self._loaded = getattr(importlib.import_module(module), name)(self._program.setup, self._remark)
            return self._loaded

    @contextlib.contextmanager
    def _running(self, loading: bool) -> Iterator[None]:
        try:
            for folder in (*self._policy.write, *filter(None, [self._policy.home])):
                if not os.path.lexists(folder):
                    os.makedirs(folder, exist_ok=True)
            with _one_at_a_time, contextlib.chdir(self._policy.cwd or self._policy.home or "."), self._own_modules():
                yield
        except (KeyboardInterrupt, OutdatedError):
            raise
        except BaseException as error:
            fault = error.fault if isinstance(error, FaultError) else failures.raised(error)
            fault = replace(fault, loading=loading and fault.cause is Cause.RAISED)
            raise FaultError(fault.masked(self._policy.secrets)) from None

    @contextlib.contextmanager
    def _own_modules(self) -> Iterator[None]:
        """Each sandbox has its own `tools` package and libraries, as in a worker, and the host program keeps its."""
        others, host_setting = _take_modules(), sys.dont_write_bytecode
        sys.modules.update(self._modules)
        sys.dont_write_bytecode = True  # it is matched by size and second, so it can hide a quick edit
        try:
            yield
        finally:
            sys.dont_write_bytecode = host_setting
            self._modules = _take_modules()
            sys.modules.update(others)


class _DirectSink:
    """Takes what a worker would send beside its reply."""

    def __init__(self, call: Call) -> None:
        self.manifest = b""
        self._call = call
        self._progress_due = 0.0
        self._thread = threading.get_ident()

    def report_progress(self, call_id: int, message: str, done: float | None, total: float | None) -> None:
        allowed, self._progress_due = rate_limit.spend(self._progress_due)
        if allowed and self._call.on_progress:
            self._call.on_progress(message[:MAX_PROGRESS_TEXT], done, total)

    def revise_manifest(self, call_id: int, manifest: bytes) -> None:
        self.manifest = manifest

    def tell(self, call_id: int | None, message: bytes) -> None:
        pass

    def ask(self, call_id: int, body: bytes, is_guessed: bool) -> bytes:
        if threading.get_ident() != self._thread:  # It would wait for ever for the lock that this call holds.
            raise current_call.AskError("without isolation, only the call's own thread can ask for that")
        answerer = self._call.answerer
        answer = answerer and waiting.run(answerer.answer(body, contextlib.nullcontext))
        if not answer:
            raise current_call.AskError("this call has nobody to answer it")
        return answer

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        previous = current_call.sole, current_call.asker
        current_call.sole = (self, 0, self._call.limits.output)
        current_call.asker = self if self._call.answerer else None
        try:
            yield
        finally:
            current_call.sole, current_call.asker = previous


def _take_modules() -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in list(sys.modules) if f"{name}.".startswith(_PER_SANDBOX)}
