"""A plugin's settings and state. They are where Hermes Agent keeps them, so that its files can be copied over."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from hermes_runner.in_worker.hermes_agent import documents
from hermes_runner.in_worker.hermes_agent.constants import get_config_path, get_hermes_home

_UNSET = object()
_TYPES = {
    **dict.fromkeys(("str", "string", "secret"), (str,)),
    **dict.fromkeys(("int", "integer"), (int,)),
    **dict.fromkeys(("float", "number"), (int, float)),
    **dict.fromkeys(("bool", "boolean"), (bool,)),
    **dict.fromkeys(("list", "array"), (list,)),
    **dict.fromkeys(("dict", "object"), (dict,)),
}


class PluginSettings:
    """`plugins.entries.ID.settings` in the home's config.yaml. `schema` is the manifest's `config_schema`."""

    def __init__(self, plugin_id: str, schema: object) -> None:
        self._entry = ("plugins", "entries", plugin_id)
        described = schema.items() if isinstance(schema, dict) else ()
        self._schema = {str(key): rules for key, rules in described if isinstance(rules, dict)}

    def get(self, key: str, default: Any = None) -> Any:
        value = self._stored(_steps(key))
        if value is not _UNSET:
            return value
        return self._schema.get(key, {}).get("default") if default is None else default

    def set(self, key: str, value: Any) -> None:
        *parents, last = (*self._entry, "settings", *_steps(key))
        with documents.changing(get_config_path()) as table:
            for name in parents:
                if not isinstance(table.get(name), dict):
                    table[name] = {}
                table = table[name]
            table[last] = value

    def complaints(self) -> Iterator[str]:
        """Say how the settings differ from the schema."""
        for key, rules in self._schema.items():
            value = self._stored(key.split("."))
            place = f"{'.'.join(self._entry)}.settings.{key} in {get_config_path()}"
            kind = str(rules.get("type")).lower()
            if value is _UNSET:
                if rules.get("required") and "default" not in rules:
                    yield f"needs a value for {place}"
            elif kind in _TYPES and type(value) not in _TYPES[kind]:
                yield f"needs the type {kind}, and not {type(value).__name__}, for {place}"

    def _stored(self, steps: Sequence[str]) -> Any:
        document = documents.read(get_config_path())
        for section in ("settings", "config"):  # the second is the older name
            value: Any = document
            for step in (*self._entry, section, *steps):
                value = value.get(step, _UNSET) if isinstance(value, dict) else _UNSET
            if value is not _UNSET:
                return value
        return _UNSET


def _steps(key: str) -> list[str]:
    if not isinstance(key, str) or not re.fullmatch(r"[\w-]+(\.[\w-]+)*", key):
        raise ValueError(f"{key!r} is not a setting's key, such as 'endpoint' or 'retry.attempts'")
    return key.split(".")


class PluginState:
    """`ctx.state`: JSON values that last from run to run."""

    def __init__(self, plugin_id: str) -> None:
        slug = re.sub(r"[^a-z0-9_-]", "-", plugin_id.lower()).strip("-_") or "plugin"
        self._folder_name = f"agent-plugin-{slug}-{hashlib.sha256(plugin_id.encode()).hexdigest()[:8]}"

    @property
    def data_dir(self) -> Path:
        return get_hermes_home() / "plugin-data" / self._folder_name

    @property
    def path(self) -> Path:
        return self.data_dir / "state.json"

    def get(self, key: str, default: Any = None) -> Any:
        return documents.read(self.path).get(key, default)

    def set(self, key: str, value: Any) -> None:
        if not isinstance(key, str):  # JSON would store it under another key
            raise ValueError(f"a key of ctx.state must be a string, not {type(key).__name__}")
        with documents.changing(self.path) as values:
            values[key] = value
