"""A tool's schema as MCP lists it. A worker wrote the schema, and one malformed tool would spoil the whole list."""

import json
from typing import Any

from hermes_runner.mcp.wire import STATELESS
from hermes_runner.results import presentation
from hermes_runner.schemas.offered_names import with_stand_ins
from hermes_runner.schemas.offered_schema import object_schema, offered

Schema = dict[str, Any]

_DRAFT_2020 = "https://json-schema.org/draft/2020-12/schema"
_OTHER_OUTPUTS = ("array", "number", "integer", "boolean")  # a string comes back wrapped in an object
_ANNOTATIONS = {
    "title": str,
    "readOnlyHint": bool,
    "destructiveHint": bool,
    "idempotentHint": bool,
    "openWorldHint": bool,
}


def tool(schema: Schema, revision: str, with_output: bool = True) -> Schema:
    schema = json.loads(presentation.well_formed(json.dumps(schema, ensure_ascii=False)))
    title = schema.get("title")
    listed = {
        "name": schema["name"],
        "title": title if isinstance(title, str) else None,
        "description": schema.get("description"),
        "inputSchema": input_schema(schema, revision),
        "outputSchema": output_schema(schema, revision) if with_output else None,
        "annotations": _annotations(schema.get("annotations")),
    }
    return {name: value for name, value in listed.items() if value is not None}


def input_schema(schema: Schema, revision: str) -> Schema:
    """In the form that model APIs accept, unless both the schema and the client's revision ask for the whole draft."""
    parameters = with_stand_ins(schema.get("parameters"))
    names_its_draft = isinstance(parameters, dict) and parameters.get("$schema") == _DRAFT_2020
    if names_its_draft and revision == STATELESS:
        return object_schema(parameters)
    return object_schema(offered(parameters))


def output_schema(schema: Schema, revision: str) -> Schema | None:
    """The output schema, if this revision allows it. Revisions with a handshake allow only an object's schema."""
    output = schema.get("outputSchema")
    if not isinstance(output, dict) or not isinstance(output.get("$schema", ""), str):
        return None
    if output.get("type") == "object":
        repaired = object_schema(output)
        return repaired if "properties" in output else {key: repaired[key] for key in repaired if key in output}
    if output.get("type") in _OTHER_OUTPUTS and revision == STATELESS:
        return output
    return None


def _annotations(given: object) -> Schema | None:
    if not isinstance(given, dict):
        return None
    valid = {name: given[name] for name, kind in _ANNOTATIONS.items() if isinstance(given.get(name), kind)}
    return valid or None
