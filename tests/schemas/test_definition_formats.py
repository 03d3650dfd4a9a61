import pytest

from hermes_runner import ConfigError

SCHEMA = {"type": "object", "properties": {"ids": {"type": "array", "items": {}}}}


def test_each_api_gets_its_own_layout_of_the_offered_schema(project):
    project.tool("find", parameters={"anyOf": [{"properties": {"ids": {"type": "array"}}}]})
    runner = project.runner()
    named = {"name": "find", "description": "The find tool."}
    assert runner.definitions() == [{"type": "function", "function": {**named, "parameters": SCHEMA}}]
    assert runner.definitions(format="openai") == runner.definitions()
    assert runner.definitions(format="anthropic") == [{**named, "input_schema": SCHEMA}]
    assert runner.definitions(format="responses") == [
        {"type": "function", **named, "parameters": SCHEMA, "strict": False}
    ]
    with pytest.raises(ConfigError, match=r"'gemini' is not a format.*openai, anthropic, responses"):
        runner.definitions(format="gemini")
