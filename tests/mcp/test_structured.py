"""A tool's title, annotations and output schema, and the structured results that go with one."""

import pytest

from mcp_clients import STATELESS, connect, parsed

pytestmark = pytest.mark.anyio

TOTAL = {"type": "object", "properties": {"total": {"type": "integer"}}, "required": ["total"]}
EITHER = {"type": "object", "anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}
SCHEMAS = {
    "total": {"title": "Total", "annotations": {"readOnlyHint": True, "title": "Sum"}, "outputSchema": TOTAL},
    "anything": {"outputSchema": {"type": "object"}},
    "numbers": {"outputSchema": {"type": "array"}},
    "plain": {},
    "malformed": {"title": 7, "annotations": {"readOnlyHint": "yes"}, "outputSchema": {"type": "object", "$schema": 1}},
    "either": {"parameters": EITHER},
    "either_2020": {"parameters": {"$schema": "https://json-schema.org/draft/2020-12/schema", **EITHER}},
}


@pytest.fixture(autouse=True)
def tools(project):
    """Each returns the JSON text that it is given."""
    project.list(*SCHEMAS)
    project.write(
        "tools/described.py",
        f"""
        from tools.registry import registry

        for name, more in {SCHEMAS!r}.items():
            schema = {{"name": name, "description": "For a test.", **more}}
            registry.register(name=name, toolset="test", schema=schema, handler=lambda args: args["json"])
        """,
    )


@pytest.mark.slow
async def test_a_client_gets_what_the_schema_declares_and_structured_results(project, revision):
    async with connect(project, "stdio", revision) as client:
        listed = {tool.name: tool for tool in (await client.list_tools()).tools}

        async def structured(name, text):
            return (await client.call_tool(name, {"json": text})).structured_content

        total = await client.call_tool("total", {"json": '{"total": 18446744073709551616}'})
        assert total.structured_content == parsed(total) == {"total": 2**64}
        assert await structured("total", '{"error": "no"}') is None
        assert await structured("plain", '{"total": 1}') is None
        assert await structured("anything", '{"a": null, "b": "\\ud800"}') == {"a": None, "b": "\ufffd"}
        assert await structured("numbers", "[1]") == ([1] if revision == STATELESS else None)
        with_parts = '{"_multimodal": true, "content": ["Three."], "structuredContent": {"total": 3}}'
        assert await structured("total", with_parts) == {"total": 3}
        for unsendable in ("[1]", '{"a": 12345678901234567.89}', '{"a": 1e999}', '{"a":' * 200 + "1" + "}" * 200):
            with pytest.raises(RuntimeError, match="did not return structured content"):
                await structured("anything", unsendable)

    tool = listed["total"]
    assert (tool.title, tool.output_schema) == ("Total", TOTAL)
    assert tool.annotations.model_dump(by_alias=True, exclude_none=True) == SCHEMAS["total"]["annotations"]
    assert listed["anything"].output_schema == {"type": "object"}
    for tool in (listed["plain"], listed["malformed"]):
        assert (tool.title, tool.annotations, tool.output_schema) == (None, None, None)
    assert "anyOf" not in listed["either"].input_schema
    assert ("anyOf" in listed["either_2020"].input_schema) == (revision == STATELESS)


def test_model_apis_get_none_of_it(project):
    for definition in project.runner().definitions():
        assert definition["function"].keys() == {"name", "description", "parameters"}


@pytest.mark.slow
async def test_a_soft_error_is_not_held_to_the_output_schema(project):
    async with connect(project, "stdio", STATELESS, "--soft-errors") as client:
        failed, worked = [
            await client.call_tool("total", {"json": text}) for text in ('{"error": "no"}', '{"total": 1}')
        ]
    assert (failed.is_error, parsed(failed), worked.structured_content) == (False, {"error": "no"}, {"total": 1})
