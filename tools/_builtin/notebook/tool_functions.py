"""The module `hermes_tools`, which has a function for each tool that the current call may use."""

import binascii
import json
import re
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from hermes_runner import ToolError, call_tool
from hermes_runner.in_worker import calling
from tools._builtin.notebook.signatures import Described, Tool, python_names

_DATA_URL = re.compile(r"data:([\w.+-]+/[\w.+-]+)[\w;=.+-]{0,200};base64,([A-Za-z0-9+/=]*)")
_SHOWN = ("image/png", "image/jpeg", "image/gif", "image/webp")

_version = ""
_tools: dict[str, Tool] = {}
_functions: dict[str, Callable[..., Any]] = {}


def callable_tools() -> dict[str, Tool]:
    """By their functions' names. The runner is asked each time, as callers differ and tools are reloaded."""
    global _version, _tools
    version, listing = calling.list_tools(_version)
    if version != _version:
        listed = {tool["name"]: tool for tool in json.loads(listing)}
        _tools = {function: listed[name] for function, name in python_names(listed, taken=["ToolError"]).items()}
        _version = version
        _functions.clear()
    return _tools


class WithFiles(dict[str, Any]):
    """A result that has files. Printed whole, a screenshot would fill the model's context and show it nothing."""

    def __repr__(self) -> str:
        def in_short(url: re.Match[str]) -> str:
            advice = ". display(result) shows it" if url[1] in _SHOWN else ""
            return f"data:{url[1]};base64,[{len(url[2])} characters{advice}]"

        return _DATA_URL.sub(in_short, super().__repr__())

    def images(self) -> Iterator[tuple[bytes, str]]:
        for part in self.get("content", ()):
            match part:
                case {"image_url": {"url": str(text)}} if (url := _DATA_URL.fullmatch(text)) and url[1] in _SHOWN:
                    yield binascii.a2b_base64(url[2]), url[1]


class ToolsModule(ModuleType):
    def __init__(self) -> None:
        super().__init__("hermes_tools", "Each tool that this code may call, as a function.")
        self.ToolError = ToolError

    def __getattr__(self, name: str) -> Any:
        if name == "__all__":
            return dir(self)
        if not name.startswith("__") and (tool := callable_tools().get(name)):
            if name not in _functions:
                _functions[name] = _function(name, tool)
            return _functions[name]
        raise AttributeError(f"hermes_tools has no tool {name!r}", name=name, obj=self)

    def __dir__(self) -> list[str]:
        return ["ToolError", *callable_tools()]


class Loader:
    def create_module(self, _: object) -> ModuleType:
        return ToolsModule()

    def exec_module(self, _: ModuleType) -> None:
        pass


def _function(name: str, tool: Tool) -> Callable[..., Any]:
    described = Described(name, tool)
    order = list(described.properties)

    def function(*arguments: Any, **keywords: Any) -> Any:
        if len(arguments) > len(order) or not keywords.keys().isdisjoint(order[: len(arguments)]):
            raise TypeError(f"These arguments don't fit {described.line}")
        result = call_tool(tool["name"], described.for_tool(dict(zip(order, arguments, strict=False)) | keywords))
        return WithFiles(result) if isinstance(result, dict) and result.get("_multimodal") else result

    function.__name__ = function.__qualname__ = name
    function.__module__, function.__doc__ = "hermes_tools", described.docstring
    function.__annotations__ = {each.name: each.annotation for each in described.signature.parameters.values()}
    vars(function)["__signature__"] = described.signature
    return function
