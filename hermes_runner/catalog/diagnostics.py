"""Mistakes found in a project, each with its fix."""

from dataclasses import dataclass
from enum import StrEnum


class Kind(StrEnum):
    # These stop a run that touches them.
    UNKNOWN_TOOLSET = "unknown_toolset"
    CYCLE = "cycle"
    BAD_TOOLSET = "bad_toolset"
    CONFIGURATION = "configuration"  # hermes.toml is wrong, or toolsets.py doesn't load
    CLASH = "clash"  # two chosen toolsets have different tools of one name
    UNPROTECTED = "unprotected"  # `approve` or `per_session` is under a name that matches nothing
    # Each of these problems makes a tool unavailable.
    MISSING_TOOL = "missing_tool"
    UNLISTED_TOOL = "unlisted_tool"
    LOAD_FAILED = "load_failed"
    BAD_SCHEMA = "bad_schema"
    BAD_NAME = "bad_name"
    DUPLICATE = "duplicate"
    # This costs a grant.
    MISSING_PATH = "missing_path"
    # These may be intended, and don't fail `validate`.
    HIDDEN = "hidden"
    NOTICE = "notice"


@dataclass(frozen=True)
class Problem:
    kind: Kind
    message: str
    fix: str = ""
    expected: bool = False  # a built-in tool that lacks its extra: not worth a warning at every start

    @property
    def stops_run(self) -> bool:
        return self.kind in (
            Kind.UNKNOWN_TOOLSET,
            Kind.CYCLE,
            Kind.BAD_TOOLSET,
            Kind.CONFIGURATION,
            Kind.CLASH,
            Kind.UNPROTECTED,
        )

    @property
    def is_error(self) -> bool:
        return self.kind not in (Kind.HIDDEN, Kind.NOTICE)

    def __str__(self) -> str:
        return f"{self.message.rstrip('.')}. {self.fix}".rstrip()
