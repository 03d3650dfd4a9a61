"""The catalog that calls are served from. A reload replaces it, and so does news of one sandbox's tools."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Mapping
from dataclasses import replace

from hermes_runner.backends.backend import Backend
from hermes_runner.backends.session_pools import SessionPools
from hermes_runner.catalog import assembly, lint, manifest
from hermes_runner.catalog.catalog import Catalog, Tool
from hermes_runner.catalog.sandbox import Pool, Sandbox
from hermes_runner.loading import loader
from hermes_runner.protocol import requests
from hermes_runner.results.outcome import Failure
from hermes_sandbox.faults import FaultError, rejected
from hermes_sandbox.parent import waiting
from hermes_sandbox.parent.call import Call, OutdatedError
from hermes_sandbox.parent.waiting import Steps
from hermes_sandbox.system import native

_BETWEEN_LISTS = 0.1  # A server can announce changes without end.
_MOST_SESSIONS = 1000  # This many keep lists of their own. An older one's come back when its server next starts.


class _SessionLists:
    """What one session's own servers have reported, where that differs from what everyone is offered."""

    def __init__(self, reports: Mapping[str, tuple[Pool, bytes]]) -> None:
        self.reports = reports  # by sandbox. Each holds only until a reload replaces that sandbox's pool.
        self._latest: tuple[Catalog, Catalog] | None = None  # everyone's, and the session's

    def applied_to(self, shared: Catalog) -> Catalog:
        latest = self._latest
        if latest is None or latest[0] is not shared:
            sandboxes = dict(shared.sandboxes)
            for name, (pool, report) in self.reports.items():
                if name in sandboxes and sandboxes[name].pool is pool:
                    sandboxes[name] = loader.if_changed(sandboxes[name], report) or sandboxes[name]
            latest = self._latest = shared, assembly.assemble(replace(shared, sandboxes=sandboxes))
        return latest[1]


class CurrentCatalog:
    def __init__(self, catalog: Catalog, backend: Backend, upkeep: Callable[[], None]) -> None:
        self.catalog = catalog
        self.on_change: list[Callable[[], None]] = []  # called, on any thread, when the catalog has been replaced
        self._backend = backend
        self._upkeep = upkeep
        self._of_sessions: dict[str | None, _SessionLists] = {}  # The oldest is first.
        self.reset_after_fork()

    def reset_after_fork(self) -> None:
        self._lock = native.RLock()
        self._poller = Poller(lambda: self.catalog, self._ask)
        # These servers, by sandbox and session, are being asked for new lists. True means that one must be asked again.
        self._changed: dict[tuple[str, str | None], bool] = {}
        self._changed_lock = native.Lock()

    def of(self, session: str | None) -> Catalog:
        """The catalog as that session has it. Its own copy of a server may list other tools than everyone's does."""
        own = self._of_sessions.get(session)
        return own.applied_to(self.catalog) if own else self.catalog

    def forget(self, session: str) -> None:
        with self._lock:
            self._of_sessions.pop(session, None)

    def adopt(self, catalog: Catalog) -> None:
        """Serve calls from it from now on. Calls on sandboxes that are no longer wanted finish first."""
        with self._lock:
            previous, self.catalog = self.catalog, catalog
            pools = {sandbox.pool for sandbox in catalog.sandboxes.values()}
            for sandbox in previous.sandboxes.values():
                if sandbox.pool not in pools:
                    sandbox.pool.drain()
            self._backend.adopt(catalog)
            for listener in list(self.on_change):
                listener()
        if self._backend.isolates:  # otherwise tool code would run on a thread of the host's
            self._poller.start()
        self._upkeep()

    def update(self, change: Callable[[Catalog], Catalog]) -> None:
        """Adopt a catalog that is made from the current one, with no other adopted in between."""
        with self._lock:
            self.adopt(change(self.catalog))

    def find_by_loading(self, name: str, session: str | None) -> Steps[Tool | Failure]:
        """A file that failed to load is tried again, as often as its pool's back-off allows. Raises OutdatedError."""
        catalog = self.of(session)
        missing = catalog.missing.get(name)
        if missing is None:
            return catalog.tools.get(name) or catalog.unknown(name)
        if missing.retry is None:
            return missing.failure
        sandbox = yield from loader.load(missing.retry, functools.partial(self._has_pool_of, missing.retry))
        if not sandbox.fault:
            sandbox = self.admit(missing.retry, sandbox) or sandbox
        if sandbox.fault and self._latest(sandbox):
            return sandbox.messages.failure(sandbox.fault, name, sandbox.policy.limits)
        return (yield from self.find_by_loading(name, session))

    def admit(self, before: Sandbox, loaded: Sandbox) -> Sandbox | None:
        """Take in a sandbox that has loaded late, and return it as it is then. None if a reload has overtaken it.

        A server is kept out if it shows a mistake that would have stopped the runner from starting.
        """
        with self._lock:
            latest = self._latest(before)
            if latest is None or latest.pin != before.pin:
                if loaded.pool is not before.pool:
                    loaded.pool.drain()
                return None
            if loaded.source.is_toolset and not loaded.fault and (mistakes := self._mistakes_with(loaded)):
                fault = replace(rejected("load_failed", mistakes).fault, loading=True)
                loaded = replace(
                    latest, pool=loaded.pool, manifest_pool=loaded.manifest_pool, spec=loaded.spec, fault=fault
                )
            self._replace(loaded)
            return loaded

    def _mistakes_with(self, sandbox: Sandbox) -> str:
        new = assembly.assemble(replace(self.catalog, sandboxes={**self.catalog.sandboxes, sandbox.name: sandbox}))
        problems = (*new.problems, *lint.find(new, thorough=False))
        return " ".join(str(each) for each in problems if each.stops_run and each not in self.catalog.problems)

    def note_availability(self, asked: Sandbox, reasons: Mapping[str, object]) -> None:
        with self._lock:
            if latest := self._latest(asked):
                updated = _with_availability(latest, reasons)
                if updated.registrations != latest.registrations:
                    self._replace(updated)

    def note_manifest(self, asked: Sandbox, latest_manifest: bytes) -> None:
        with self._lock:
            if asked.messages.session is not None:
                self._note_for_session(asked, asked.messages.session, latest_manifest)
            elif (latest := self._latest(asked)) and (changed := loader.if_changed(latest, latest_manifest)):
                self._replace(changed)

    def _note_for_session(self, asked: Sandbox, session: str, report: bytes) -> None:
        shared = self.catalog.sandboxes.get(asked.name)
        if not (shared and shared.servers and self._has_pool_of(asked)):
            return
        before = self._of_sessions[session].reports if session in self._of_sessions else {}
        reports = {name: each for name, each in before.items() if name != asked.name}
        if loader.if_changed(shared, report):
            reports[asked.name] = shared.pool, report
        if reports == before:
            return
        if reports:
            self._of_sessions[session] = _SessionLists(reports)
        else:
            del self._of_sessions[session]
        if len(self._of_sessions) > _MOST_SESSIONS:
            del self._of_sessions[next(iter(self._of_sessions))]
        for listener in list(self.on_change):
            listener()

    def note_lists_changed(self, name: str, session: str | None) -> None:
        """A server has announced new tools or prompts. They are fetched on another thread."""
        copy = name, session
        with self._changed_lock:
            is_being_asked, self._changed[copy] = copy in self._changed, True
            if not is_being_asked:
                try:
                    native.Thread(functools.partial(self._fetch_lists, copy))
                except RuntimeError:  # No thread can be had now, and the server's next call will bring them.
                    del self._changed[copy]

    def _fetch_lists(self, copy: tuple[str, str | None]) -> None:
        while True:
            with self._changed_lock:
                if not self._changed.pop(copy):
                    return
                self._changed[copy] = False
            sandbox = self._copy_of(*copy)
            if sandbox and sandbox.pool.has_workers:
                self._ask(sandbox)
            native.sleep(_BETWEEN_LISTS)

    def _copy_of(self, name: str, session: str | None) -> Sandbox | None:
        shared = self.catalog.sandboxes.get(name)
        if shared is None or session is None:
            return shared
        return shared.pool.of(session) if isinstance(shared.pool, SessionPools) else None

    def _ask(self, sandbox: Sandbox) -> None:
        """Ask a worker what has become of its tools."""
        limits = sandbox.policy.limits
        limits = replace(limits, timeout=limits.load_timeout)
        is_current = functools.partial(self._has_pool_of, sandbox)
        call = Call("", requests.CheckAvailability(), limits, is_current=is_current, read_only=True)
        with contextlib.suppress(FaultError, OutdatedError):  # Its tools then stay as they are.
            reply = waiting.run(sandbox.pool.call(call))
            if reply.manifest:
                self.note_manifest(sandbox, reply.manifest)
            self.note_availability(sandbox, manifest.read_object(reply.result()))

    def close(self) -> None:
        self._poller.stop()

    def _has_pool_of(self, sandbox: Sandbox) -> bool:
        latest = self._copy_of(sandbox.name, sandbox.messages.session)
        return latest is not None and latest.pool is sandbox.pool

    def _latest(self, sandbox: Sandbox) -> Sandbox | None:
        """That sandbox as the catalog has it now. None if a reload has replaced it."""
        latest = self.catalog.sandboxes.get(sandbox.name)
        return latest if latest and latest.pool is sandbox.pool else None

    def _replace(self, sandbox: Sandbox) -> None:
        sandboxes = {**self.catalog.sandboxes, sandbox.name: sandbox}
        self.adopt(assembly.assemble(replace(self.catalog, sandboxes=sandboxes)))


_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 30.0


def worth_asking(catalog: Catalog) -> list[Sandbox]:
    """The sandboxes with a hidden tool that could come back.

    A variable, an extra or a pin can't change without a reload.
    """
    hidden = (tool for tool in catalog.tools.values() if tool.registration.unavailable)
    sandboxes = {tool.sandbox.name: tool.sandbox for tool in hidden if not tool.remedy(tool.registration.unavailable)}
    return [sandbox for sandbox in sandboxes.values() if not sandbox.source.is_builtin]


def _with_availability(sandbox: Sandbox, reasons: Mapping[str, object]) -> Sandbox:
    """`reasons` says, by name, why tools are unavailable, and is empty for those that aren't."""
    registrations = []
    for tool in sandbox.registrations:
        reason = reasons.get(tool.name)
        if isinstance(reason, str) and bool(reason) != bool(tool.unavailable):
            tool = dataclasses.replace(tool, unavailable=reason[:500])
        registrations.append(tool)
    return dataclasses.replace(sandbox, registrations=tuple(registrations))


class Poller:
    """Asks about hidden tools on a thread of its own, less and less often. It ends once there are none."""

    def __init__(self, catalog: Callable[[], Catalog], ask: Callable[[Sandbox], None]) -> None:
        self._catalog = catalog
        self._ask = ask
        self._active = native.Lock()
        self._open = native.Lock()
        self._open.acquire()

    def start(self) -> None:
        if worth_asking(self._catalog()) and self._active.acquire(blocking=False):
            try:
                native.Thread(self._run)
            except RuntimeError:  # no thread can be had now. The next change of the catalog tries again.
                self._active.release()

    def stop(self) -> None:
        with contextlib.suppress(RuntimeError):  # stopped already
            self._open.release()

    def _run(self) -> None:
        pause = _FIRST_PAUSE
        while worth_asking(self._catalog()):
            if self._open.acquire(timeout=pause):
                return
            for sandbox in worth_asking(self._catalog()):
                self._ask(sandbox)
            pause = min(2 * pause, _LONGEST_PAUSE)
        self._active.release()
        self.start()  # A tool may have been hidden just now.
