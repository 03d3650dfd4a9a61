"""A tool's schema as MCP lists it. A worker wrote the schema, and one malformed tool would spoil the whole list."""

import json
from typing import Any

from hermes_runner.catalog.catalog import Tool
from hermes_runner.mcp.wire import STATELESS
from hermes_runner.results import presentation
from hermes_runner.schemas.offered_names import with_stand_ins
from hermes_runner.schemas.offered_schema import object_schema, offered

Schema = dict[str, Any]

_DRAFT_2020 = "https://json-schema.org/draft/2020-12/schema"
_OTHER_OUTPUTS = ("array", "number", "integer", "boolean")  # a string comes back wrapped in an object
_MEMBERS = {
    "title": str,
    "description": str,
    "inputSchema": dict,
    "outputSchema": dict,
    "annotations": dict,
    "execution": dict,
    "icons": list,
    "_meta": dict,
}
_ANNOTATIONS = {
    "title": str,
    "readOnlyHint": bool,
    "destructiveHint": bool,
    "idempotentHint": bool,
    "openWorldHint": bool,
}


def tool(offered_tool: Tool, revision: str, with_output: bool = True) -> Schema:
    if offered_tool.registration.definition:
        return _as_its_server_lists(offered_tool.listed, revision, with_output)
    return _from_schema(offered_tool.registration.schema, revision, with_output)


def _as_its_server_lists(listed: Schema, revision: str, with_output: bool) -> Schema:
    """All is kept but what would make a client refuse the list, and with it the tools of other sandboxes."""
    kept: Schema = {name: value for name, value in listed.items() if isinstance(value, _MEMBERS.get(name, object))}
    if kept.get("inputSchema", {}).get("type") != "object":
        kept["inputSchema"] = object_schema(kept.get("inputSchema"))
    if not with_output or (revision != STATELESS and kept.get("outputSchema", {}).get("type") != "object"):
        kept.pop("outputSchema", None)
    if given := kept.get("annotations"):
        kept["annotations"] = {
            key: each for key, each in given.items() if isinstance(each, _ANNOTATIONS.get(key, object))
        }
    return kept


def _from_schema(schema: Schema, revision: str, with_output: bool) -> Schema:
    schema = json.loads(presentation.well_formed(json.dumps(schema, ensure_ascii=False)))
    title = schema.get("title")
    listed = {
        "name": schema["name"],
        "title": title if isinstance(title, str) else None,
        "description": schema.get("description"),
        "inputSchema": _input_schema(schema, revision),
        "outputSchema": output_schema(schema, revision) if with_output else None,
        "annotations": _annotations(schema.get("annotations")),
    }
    return {name: value for name, value in listed.items() if value is not None}


def _input_schema(schema: Schema, revision: str) -> Schema:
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
