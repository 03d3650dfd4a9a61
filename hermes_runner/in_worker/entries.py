"""The two programs that workers run. See `hermes_sandbox.worker.program`."""

import importlib
import json
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from hermes_runner.in_worker import importing
from hermes_runner.in_worker.arguments.validator import Validators
from hermes_runner.in_worker.loaded_tool import LoadedTool
from hermes_runner.in_worker.registrations import Registrations
from hermes_runner.protocol import requests, setups
from hermes_runner.registry import event_loop, finish, registry
from hermes_runner.schemas.digests import DIFFERS
from hermes_sandbox.faults import rejected
from hermes_sandbox.worker import current_call
from hermes_sandbox.worker.program import InThread, Loaded

if TYPE_CHECKING:
    from hermes_runner.in_worker.mcp.hosting import Servers


def load_tools(setup: setups.Setup, remark: Callable[[str], None]) -> Loaded:
    common = setups.read(setups.CommonSetup, setup)
    importing.prepare(setups.read(setups.SearchPath, setup), common.isolated)
    tools = _Tools(common, remark)
    loader = importlib.import_module(f"hermes_runner.in_worker.loaders.{common.loader}")
    tools.collect(lambda: loader.load(setup, remark))
    close = tools.servers.close if tools.servers else None
    return Loaded(tools.manifest(), tools.handle, tools.handle_async, event_loop, close)


class _Tools:
    def __init__(self, common: setups.CommonSetup, remark: Callable[[str], None]) -> None:
        self.servers: Servers | None = None
        self._sandbox, self._pins = common.name, common.pins
        self._remark = remark
        self._validators = Validators(common.coerce)
        self._tools: dict[str, LoadedTool] = {}
        registry.validate = self._validators.validate_dispatched

    def collect(self, register: Callable[[], Any]) -> None:
        """Its tools become those that the function registers."""
        with Registrations(self._sandbox, self._remark) as registrations:
            returned = register()
        wrap = getattr(returned, "wrap", lambda entry: entry)  # a plugin's hooks
        if hasattr(returned, "servers"):
            self._follow(returned)
        tools = {}
        for entry, line, registered_twice in registrations.own():
            if self.servers:
                tools[entry.name] = self.servers.load_tool(entry, self._validators, line, registered_twice)
            else:
                tools[entry.name] = LoadedTool(wrap(entry), self._validators.make(entry), line, registered_twice)
        if self._pins is not None:  # the runner checks too, but may have offered these before this worker started
            for name, tool in tools.items():
                tool.hold_to(self._pins.get(name))
        self._tools = tools

    def _follow(self, servers: "Servers") -> None:
        """Only a server's tools can change once they are loaded."""
        self.servers = servers
        for server in servers.servers:
            server.on_change = lambda: self._revise(servers.register)

    def _revise(self, register: Callable[[], object]) -> None:
        self.collect(register)
        for name, tool in self._tools.items():
            if tool.differs:  # `tools lock --check` starts another server, which may not show this
                print(f"{name} is not as pinned: {json.dumps(tool.describe()['schema'])[:4000]}", file=sys.stderr)
        if not current_call.revise_manifest(self.manifest()):
            self._remark("changed its tools, and the new list is too long to pass on. Raise output for its sandbox")

    def manifest(self) -> bytes:
        servers = [server.describe() for server in self.servers.servers] if self.servers else []
        return json.dumps({"tools": [tool.describe() for tool in self._tools.values()], "servers": servers}).encode()

    def handle(self, fields: Sequence[Any]) -> bytes:
        request = requests.decode(fields)
        if isinstance(request, requests.Invoke):
            return self._tool(request.tool).invoke(request)
        if isinstance(request, requests.CheckArguments):
            return self._tool(request.tool).checked(request.arguments)
        if isinstance(request, requests.Forward):
            body: bytes = finish(self._servers().forward(request))
            return body
        if isinstance(request, requests.DescribeResults):
            return json.dumps({name: tool.result_shape() for name, tool in self._tools.items()}).encode()
        return json.dumps({name: tool.check_availability() for name, tool in self._tools.items()}).encode()

    async def handle_async(self, fields: Sequence[Any], in_thread: InThread) -> bytes:
        request = requests.decode(fields)
        if isinstance(request, requests.Invoke):
            return await self._tool(request.tool).invoke_beside_others(request, in_thread)
        if isinstance(request, requests.Forward):
            return await self._servers().forward(request)
        if isinstance(request, requests.CheckAvailability) and self.servers:
            await self.servers.refresh()
            current_call.revise_manifest(self.manifest())  # The call that first brought it may have been cancelled.
        body: bytes = await in_thread(lambda: self.handle(fields))
        return body

    def _servers(self) -> "Servers":
        if self.servers is None:
            raise rejected("load_failed", "its sandbox no longer has a server")
        return self.servers

    def _tool(self, name: str) -> LoadedTool:
        if name in self._tools:
            return self._tools[name]
        if self._pins is not None:
            raise rejected("unavailable", DIFFERS)
        raise rejected("load_failed", "its sandbox no longer registers it")


def load_toolsets(setup: setups.Setup, _: Callable[[str], None]) -> Loaded:
    files = setups.read(setups.ToolsetsSetup, setup)
    importing.prepare(setups.read(setups.SearchPath, setup), files.isolated)
    previous = sys.modules.get("toolsets")  # without isolation, the host program may have its own
    try:
        entries = importing.import_file("toolsets", files.builtin).TOOLSETS
        if files.own:
            own = importing.import_file("__toolsets__", files.own, {"TOOLSETS": entries}).TOOLSETS
            if not isinstance(own, dict):
                raise TypeError(f"TOOLSETS must be a dict, not {type(own).__name__}")
            entries = {**entries, **own}
    finally:
        sys.modules.pop("toolsets", None)
        sys.modules.update({"toolsets": previous} if previous else {})
    return Loaded(json.dumps(entries, default=_plain).encode(), lambda *_: b"")


def _plain(value: object) -> object:
    return sorted(value) if isinstance(value, set | frozenset) else {"unusable": type(value).__name__}
