"""Follows a `$ref` within one schema, which may be invalid."""

from typing import Any
from urllib.parse import unquote

from hermes_runner.schemas.drafts import Schema


class References:
    def __init__(self, root: Schema, schemas: list[Schema]) -> None:
        self._root = root
        self._by_name = {f"#{schema['$anchor']}": schema for schema in schemas if "$anchor" in schema}
        self._by_name |= {str(schema["$id"]): schema for schema in schemas if "$id" in schema}

    def target(self, schema: Schema) -> Any:
        """What its `$ref` points to, if that is in the same document."""
        reference = schema.get("$ref")
        if not isinstance(reference, str):
            return None
        if reference in self._by_name:
            return self._by_name[reference]
        address, _, pointer = reference.partition("#")
        if pointer and not pointer.startswith("/"):
            return None
        found: Any = self._by_name.get(address) if address else self._root
        try:
            for step in pointer.split("/")[1:]:
                found = found[int(step) if isinstance(found, list) else unescape(step)]
        except (LookupError, TypeError, ValueError):
            return None
        return found


def unescape(step: str) -> str:
    """The key that one step of a reference's pointer names."""
    return unquote(step).replace("~1", "/").replace("~0", "~")
