"""What one sandbox was refused, as a trial or its log shows it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field

from hermes_runner.config.settings import SandboxConfig, Settings
from hermes_runner.errors import ConfigError, did_you_mean
from hermes_runner.hints.grant_hints import GrantHints
from hermes_runner.project import state
from hermes_runner.project.state import StateFolder
from hermes_runner.sources import discovery
from hermes_runner.sources.source import Source
from hermes_runner.telemetry import log_file
from hermes_sandbox.faults import Action, Denial, Fault
from hermes_sandbox.policy import is_within

_MOST_RECORDS = 2000


@dataclass(frozen=True)
class Evidence:
    settings: Settings
    sources: Mapping[str, Source]
    state: StateFolder
    sandbox: str
    config: SandboxConfig
    network: tuple[str, ...]  # It includes the hosts that other grants imply.
    hints: GrantHints
    denials: tuple[Denial, ...]
    fault: Fault | None = None  # It says why the call failed, or why its file didn't load.
    own_error: str = ""
    required: Mapping[str, bool] = field(default_factory=dict)  # A hidden tool's `requires_env`, and which it has.


def from_log(settings: Settings, sandbox: str) -> Evidence:
    """Nothing is run. Raises ConfigError."""
    sources = discovery.find_sources(settings)
    if sandbox not in sources:
        advice = did_you_mean(sandbox, sources, otherwise="Check --project.")
        raise ConfigError(f"{settings.project} has no sandbox named {sandbox!r}. {advice}")
    config = sources[sandbox].config(settings)
    guard = discovery.checked_guard(settings, state.usual(), sources)
    logs = [folder.log(settings.project) for folder in state.readable()]
    records = log_file.latest(logs, _MOST_RECORDS, lambda record: _is_denial(record) and record["sandbox"] == sandbox)
    denials = dict.fromkeys(Denial(Action(record["action"]), str(record.get("target", ""))) for record in records)
    unmet = tuple(denial for denial in denials if not _is_granted_by_now(denial, config, settings))
    hints = GrantHints(sandbox, config, settings, guard.objection)
    return Evidence(settings, sources, state.usual(), sandbox, config, _hosts(config), hints, unmet)


def _hosts(config: SandboxConfig) -> tuple[str, ...]:
    return (*config.network, *(host for hosts in config.secrets.values() for host in hosts))


def _is_denial(record: log_file.Record) -> bool:
    return record["event"] == "denied" and record.get("action") in tuple(Action)


def _is_granted_by_now(denial: Denial, config: SandboxConfig, settings: Settings) -> bool:
    match denial.action:
        case Action.READ | Action.WRITE | Action.SOCKET:
            granted = {Action.READ: config.read + config.write, Action.WRITE: config.write}
            paths = granted.get(denial.action, config.sockets)
            return is_within(denial.target, [os.path.realpath(settings.path(path)) for path in paths])
        case Action.NETWORK:
            return any(denial.target in (rule, rule.rpartition(":")[0]) for rule in _hosts(config))
        case Action.SUBPROCESS:
            return config.subprocess
    return False
