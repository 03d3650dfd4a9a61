"""A snapshot of which tools exist: the sandbox that has each, and why the others can't be had. No I/O."""

import itertools
import json
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from hermes_runner.catalog import pins, servers
from hermes_runner.catalog.diagnostics import Kind, Problem
from hermes_runner.catalog.manifest import Registration
from hermes_runner.catalog.sandbox import Sandbox
from hermes_runner.catalog.servers import Server
from hermes_runner.catalog.toolset_graph import ToolsetGraph
from hermes_runner.config.settings import CODE_TOOLS, Settings
from hermes_runner.errors import nearest, program
from hermes_runner.project.grants import Guard
from hermes_runner.registry import ToolEntry
from hermes_runner.results.outcome import ErrorType, Failure
from hermes_runner.schemas import offered_names
from hermes_runner.schemas.digests import DIFFERS
from hermes_runner.sources.source import Source
from hermes_sandbox.masking import mask
from hermes_sandbox.policy import Limits

_NEEDS_SESSION = "it needs a session that supplies"


def needs_session(names: Iterable[str]) -> str:
    """Says why a tool with `from_session` is unavailable."""
    return f"{_NEEDS_SESSION} {', '.join(names)}"


@dataclass(frozen=True)
class Tool:
    registration: Registration
    sandbox: Sandbox
    limits: Limits
    needs_approval: bool
    forwards: tuple[int, str] | None = None  # It stands for this server's MCP method, which is called as a tool is.

    @property
    def name(self) -> str:
        return self.registration.name

    @cached_property
    def inner_limits(self) -> Limits:
        """These are for a call from code, whose result isn't bound for a model."""
        return self.sandbox.messages.settings.limits_for(self.sandbox.name, self.name, is_inner=True)

    @cached_property
    def is_read_only(self) -> bool:
        annotations = self.registration.schema.get("annotations")
        return bool(self.forwards) or (isinstance(annotations, dict) and annotations.get("readOnlyHint") is True)

    @cached_property
    def listed(self) -> dict[str, Any]:
        """A server's tool as its server lists it, under the name that MCP clients know it by."""
        schema, rest = self.registration.schema, self.registration.definition or {}
        listed = {
            key: schema[key] for key in ("title", "description", "annotations", "outputSchema") if schema.get(key)
        }
        own_name = self.sandbox.config.prefix + rest.get("name", "")
        name = own_name if re.sub("[./]", "_", own_name) == self.name else self.name
        return {"inputSchema": schema.get("parameters", {"type": "object"}), **rest, **listed, "name": name}

    @cached_property
    def described(self) -> bytes:
        """What code that may call it is told, as JSON."""
        tool = self.registration
        return json.dumps({**tool.schema, "name": tool.name, "toolset": tool.toolset}).encode()

    @cached_property
    def renamed(self) -> offered_names.PropertyNames | None:
        """None unless models are offered some of its arguments under other names."""
        names = offered_names.PropertyNames(self.registration.schema.get("parameters"))
        return names if names.stand_ins else None

    @property
    def hidden(self) -> Problem | None:
        """Why a model isn't offered it. Its worker checks again at each call."""
        if not self.registration.unavailable:
            return None
        reason = mask(self.registration.unavailable, self.sandbox.policy.secrets)
        is_builtin = self.sandbox.source.is_builtin
        return Problem(
            Kind.HIDDEN,
            f"{self.registration.name} is hidden: {reason}",
            self.remedy(reason),
            is_builtin or reason.startswith(_NEEDS_SESSION),
        )

    def remedy(self, reason: str) -> str:
        """What the operator must do about its being unavailable, where that is known."""
        if reason == DIFFERS:
            return pins.advice(self.sandbox.messages.settings.project)
        if self.sandbox.config.from_session and reason.startswith(_NEEDS_SESSION):
            return "The host gives a session its values with runner.session(id, env=…)."
        unset = [name for name in self.registration.requires_env if not self.sandbox.policy.env.get(name)]
        return self.sandbox.messages.grant_hints.for_variables(unset) if unset else ""

    def entry(self) -> ToolEntry:
        """The entry for the runner's registry, which holds no code."""
        tool = self.registration
        schema: dict[str, Any] = dict(tool.schema)
        schema.setdefault("parameters", {"type": "object", "properties": {}})
        return ToolEntry(
            name=tool.name,
            toolset=tool.toolset,
            schema=schema,
            check_fn=(lambda: False) if tool.unavailable else None,
            requires_env=tool.requires_env,
            is_async=tool.is_async,
            description=tool.description,
            emoji=tool.emoji,
            max_result_size_chars=tool.max_result_size_chars or None,
            override=tool.override,
        )


class MissingTool(NamedTuple):
    """A listed tool that can't be had."""

    failure: Failure
    retry: Sandbox | None = None  # a sandbox whose file may load next time


@dataclass(frozen=True)
class Catalog:
    """The tools and sandboxes at one moment. It never changes: a reload, or a late load, makes a new one."""

    settings: Settings
    chosen: Collection[str]  # toolsets
    defined: Mapping[str, Any] = field(default_factory=dict)  # the operator's toolsets, as written
    graph: ToolsetGraph = field(default_factory=lambda: ToolsetGraph({}))
    sources: Mapping[str, Source] = field(default_factory=dict)  # all that the project has
    guard: Guard | None = None  # It judges the folders that a host names for its sessions.
    sandboxes: Mapping[str, Sandbox] = field(default_factory=dict)  # those that have loaded, or failed to
    tools: Mapping[str, Tool] = field(default_factory=dict)
    missing: Mapping[str, MissingTool] = field(default_factory=dict)
    problems: Sequence[Problem] = ()
    unavailable_reason: Failure | None = None  # why nothing can run here
    # This is a cache, by sandbox and tool. It fills as searches ask, and each new catalog starts without it.
    result_shapes: dict[str, Mapping[str, Any]] = field(default_factory=dict, init=False, compare=False)

    @cached_property
    def stand_ins(self) -> Mapping[str, str]:
        """What models are offered in place of the tools' names that their APIs refuse."""
        return offered_names.for_tools({*self.tools, *self.missing})

    @cached_property
    def servers(self) -> list[Server]:
        """The MCP servers whose own toolsets are chosen."""
        chosen = self.graph.resolve(self.chosen).toolsets
        loaded = [sandbox for name, sandbox in sorted(self.sandboxes.items()) if name in chosen and not sandbox.fault]
        return [server for sandbox in loaded for server in servers.of(sandbox)]

    @cached_property
    def methods(self) -> Mapping[str, Tool]:
        """The requests that an MCP client may make of those servers."""
        methods = {}
        for server, method in itertools.product(self.servers, servers.METHODS):
            name, sandbox = server.call_name(method), server.sandbox
            needs_approval = method in servers.WITH_CONTENT and self.settings.needs_approval(sandbox.name)
            registration, limits = Registration(name, sandbox.name, {}), self.settings.limits_for(sandbox.name)
            methods[name] = Tool(registration, sandbox, limits, needs_approval, (server.number, method))
        return methods

    @cached_property
    def offered(self) -> Mapping[str, Tool]:
        """The tools that a model may call itself. In code mode its code calls the rest."""
        is_for_code = self.settings.runner.code_mode
        return {name: tool for name, tool in self.tools.items() if name in CODE_TOOLS or not is_for_code}

    def latest(self, tool: Tool) -> Tool | None:
        """What this catalog has in the place of an earlier catalog's tool."""
        return (self.methods if tool.forwards else self.tools).get(tool.name)

    def real_name(self, offered: str) -> str:
        return next((name for name, stand_in in self.stand_ins.items() if stand_in == offered), offered)

    def unknown(self, name: str) -> Failure:
        if self.unavailable_reason:
            return self.unavailable_reason
        offered = [known for known, tool in self.tools.items() if not tool.registration.unavailable]
        similar = nearest(name, offered, 3)
        if similar:
            choices = f"The nearest: {', '.join(similar)}."
        elif offered:
            choices = f"The tools are: {', '.join(sorted(offered)[:20])}."
        else:
            choices = "There are no tools."
        home = next((toolset.name for toolset in self.graph.toolsets.values() if name in toolset.tools), None)
        hint = f"It is in the toolset {home!r}, which was not chosen." if home else ""
        for owner, sandbox in self.sandboxes.items():
            if not hint and sandbox.fault and sandbox.source.is_toolset:
                trouble, fix = sandbox.messages.load_trouble(sandbox.fault)
                choices += f" The tools of {owner!r} are missing, because {trouble.rstrip('.')}."
                hint = fix or f"`{program()} runner logs {owner}` has more."
        return Failure(ErrorType.UNKNOWN_TOOL, f"There is no tool {name[:100]!r}. {choices}", hint)
