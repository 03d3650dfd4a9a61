"""JSON-Schema-Test-Suite's draft 2020-12 cases, through real workers. JSON_SCHEMA_SUITE names their folder."""

import json
import os
import re
from pathlib import Path

import jsonschema
import pytest
import referencing.exceptions
from jsonschema_specifications import REGISTRY

from support import call

FOLDER = os.environ.get("JSON_SCHEMA_SUITE")
FILES = sorted(Path(FOLDER).glob("*.json")) if FOLDER else []

TOOLS = """
import json, pathlib
from tools.registry import registry
for name, parameters in json.loads(pathlib.Path(__file__).with_suffix(".json").read_text()).items():
    registry.register(name, "test", {"name": name, "parameters": parameters}, lambda args: {})
"""


def wrapped(schema):
    """Arguments are an object, so the instance goes in a property. An $id keeps the schema's references its own."""
    if isinstance(schema, dict):
        schema = {key: value for key, value in schema.items() if key != "$schema"}
        if re.search(r'"\$(dynamicR|r)ef"', json.dumps(schema)):
            schema.setdefault("$id", "https://example.invalid/case")
    return {"type": "object", "properties": {"value": schema}}


def jsonschemas_verdict(schema, instance):
    """None where it has none to give, as when it needs a remote schema."""
    try:
        return jsonschema.Draft202012Validator(schema, registry=REGISTRY).is_valid(instance)
    except (referencing.exceptions.Unresolvable, re.error):
        return None


@pytest.mark.skipif(not FOLDER, reason="JSON_SCHEMA_SUITE is not set")
def test_verdicts_agree_with_the_suite_wherever_jsonschemas_do(project):
    groups = [group for file in FILES for group in json.loads(file.read_text())]
    groups = {f"t{n}": group for n, group in enumerate(groups) if not needs_a_remote_schema(group["schema"])}
    project.write("tools/suite.py", TOOLS)
    project.write("tools/suite.json", json.dumps({name: wrapped(group["schema"]) for name, group in groups.items()}))
    project.list(*groups)
    project.configure("[runner]\ncoerce = false\n[limits]\nload_timeout = 100")
    runner = project.runner()

    judged, disagreements = 0, []
    for name, group in groups.items():
        for case in group["tests"]:
            if jsonschemas_verdict(group["schema"], case["data"]) is case["valid"]:
                judged += 1
                result = call(runner, name, {"value": case["data"]})
                if result.get("error_type") != (None if case["valid"] else "invalid_arguments"):
                    disagreements.append((group["description"], case["description"], result))

    print(f"{judged} cases judged")
    assert disagreements == []
    assert judged > 1000


def needs_a_remote_schema(schema):
    return bool(re.search(r'"\$(ref|schema|dynamicRef)": "http://localhost:1234', json.dumps(schema))) and (
        jsonschemas_verdict(schema, {}) is None or "localhost" in schema.get("$schema", "")
    )
