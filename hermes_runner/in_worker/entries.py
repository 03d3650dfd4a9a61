"""The two programs that workers run. See `hermes_sandbox.worker.program`."""

import importlib
import json
import sys
from collections.abc import Callable, Mapping
from typing import Any

from hermes_runner.in_worker import importing
from hermes_runner.in_worker.loaded_tool import LoadedTool
from hermes_runner.in_worker.registrations import Registrations
from hermes_runner.in_worker.validator import Validators
from hermes_runner.registry import event_loop, registry
from hermes_runner.text.definition_digest import DIFFERS
from hermes_sandbox.faults import rejected
from hermes_sandbox.worker.program import InThread, Loaded

CHECK_AVAILABILITY = ""  # no tool can have this name. The reply maps each tool to why it is unavailable, or to "".
CHECK_ARGUMENTS = " "  # nor this. The context names a tool, and the reply is its arguments, repaired if need be.


def load_tools(setup: Mapping[str, Any], remark: Callable[[str], None]) -> Loaded:
    importing.prepare(setup)
    validators = Validators(setup["coerce"])
    registry.validate = validators.validate_dispatched
    with Registrations(setup["name"], remark) as registrations:
        importlib.import_module(f"hermes_runner.in_worker.loaders.{setup['loader']}").load(setup, remark)
    tools = {
        entry.name: LoadedTool(entry, validators.make(entry), line, registered_twice)
        for entry, line, registered_twice in registrations.own()
    }
    pins = setup["pins"]
    if pins is not None:  # the runner checks too, but may have offered these from the lock before this worker started
        for name, tool in tools.items():
            tool.hold_to(pins.get(name))

    def handle(name: str, arguments: Any, context: Any) -> bytes:
        if name == CHECK_AVAILABILITY:
            return json.dumps({each: tool.check_availability() for each, tool in tools.items()}).encode()
        if name not in tools:
            if name == CHECK_ARGUMENTS and context["tool"] in tools:
                return tools[context["tool"]].checked(arguments)
            if pins is not None:
                raise rejected("unavailable", DIFFERS)
            raise rejected("load_failed", "its sandbox no longer registers it")
        return tools[name].invoke(arguments, context)

    async def handle_async(name: str, arguments: Any, context: Any, in_thread: InThread) -> bytes:
        if name in tools:
            return await tools[name].invoke_beside_others(arguments, context, in_thread)
        body: bytes = await in_thread(lambda: handle(name, arguments, context))
        return body

    report = {
        "tools": [tool.describe() for tool in tools.values()],
        "needs_jsonschema": any(tool.needs_jsonschema for tool in tools.values()),
    }
    return Loaded(json.dumps(report).encode(), handle, handle_async, event_loop)


def load_toolsets(setup: Mapping[str, Any], _: Callable[[str], None]) -> Loaded:
    importing.prepare(setup)
    previous = sys.modules.get("toolsets")  # without isolation, the host program may have its own
    try:
        entries = importing.import_file("toolsets", setup["builtin"]).TOOLSETS
        if setup["path"]:
            own = importing.import_file("__toolsets__", setup["path"], {"TOOLSETS": entries}).TOOLSETS
            if not isinstance(own, dict):
                raise TypeError(f"TOOLSETS must be a dict, not {type(own).__name__}")
            entries = {**entries, **own}
    finally:
        sys.modules.pop("toolsets", None)
        sys.modules.update({"toolsets": previous} if previous else {})
    return Loaded(json.dumps(entries, default=_plain).encode(), lambda *_: b"")


def _plain(value: object) -> object:
    return sorted(value) if isinstance(value, set | frozenset) else {"unusable": type(value).__name__}
