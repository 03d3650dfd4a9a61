"""Settings that a program gives as a mapping, in place of hermes.toml."""

import os
from collections.abc import Mapping
from typing import Any

from hermes_runner.errors import ConfigError

_DEEPEST = 50


def as_document(config: Mapping[str, Any]) -> dict[str, Any]:
    """A copy in the types that a TOML parser gives, so that the same checks apply and later changes don't."""
    document: dict[str, Any] = _copied(config, "config", 0)
    return document


def _copied(value: Any, place: str, depth: int) -> Any:
    if depth > _DEEPEST:
        raise ConfigError("config nests too deeply, or contains itself.")
    if isinstance(value, Mapping):
        for key in value:
            if not isinstance(key, str):
                raise ConfigError(f"{place} has the key {key!r}. Keys must be strings.")
        return {key: _copied(member, f"{place}[{key!r}]", depth + 1) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [_copied(member, place, depth + 1) for member in value]
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if value is None:
        raise ConfigError(f"{place} is None, which hermes.toml has no way to say. Leave it out to get the default.")
    return value
