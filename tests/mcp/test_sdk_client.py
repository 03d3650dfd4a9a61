"""`hermes serve`, as the official client sees it."""

import asyncio

import pytest
from mcp import types

from agent import sample_tools
from mcp_clients import HANDSHAKE, STATELESS, connect, names, parsed
from support import eventually, is_running

pytestmark = pytest.mark.anyio


@pytest.mark.slow
@pytest.mark.parametrize(
    ("transport", "revision"),
    [
        pytest.param("stdio", HANDSHAKE, marks=pytest.mark.core),
        pytest.param("http", STATELESS, marks=pytest.mark.core),
        pytest.param("stdio", STATELESS, marks=pytest.mark.slow),
        pytest.param("http", HANDSHAKE, marks=pytest.mark.slow),
    ],
)
async def test_it_lists_and_calls_the_chosen_tools(project, transport, revision):
    parameters = {"type": "object", "properties": {"text": {"type": "string", "default": None}}, "required": ["text"]}
    project.tool("echo", "return '{ \"text\":  \"%s\" }' % args['text']", parameters=parameters)
    project.tool("other", toolset="elsewhere")
    async with connect(project, transport, revision) as client:
        [tool] = (await client.list_tools()).tools
        result = await client.call_tool("echo", {"text": "汉"})
        refused = await client.call_tool("other")
    assert (tool.name, tool.description, tool.input_schema) == ("echo", "The echo tool.", parameters)
    assert (result.is_error, result.content[0].text) == (False, '{ "text":  "汉" }')
    assert (refused.is_error, parsed(refused)["error_type"]) == (True, "unknown_tool")


@pytest.mark.slow
@pytest.mark.parametrize("soft", [False, True])
async def test_failures_set_is_error_unless_soft_and_the_server_goes_on(project, revision, soft):
    sample_tools.add_crash(project)
    project.tool("own", "return {'error': 'no such ticket'}")
    project.tool("strict", parameters={"type": "object", "required": ["a"]})
    async with connect(project, "stdio", revision, *["--soft-errors"] * soft) as client:
        failures = [await client.call_tool(name) for name in ("crash", "own", "strict")]
        success = await client.call_tool("strict", {"a": 2**64})
    assert [result.is_error for result in failures] == [not soft] * 3
    assert [parsed(result).get("error_type") for result in failures] == ["crashed", None, "invalid_arguments"]
    assert (success.is_error, parsed(success)) == (False, {"a": 2**64})


@pytest.mark.slow
async def test_calls_run_side_by_side(project, transport, revision):
    sample_tools.add_meeting(project)
    async with connect(project, transport, revision) as client:
        results = await asyncio.gather(client.call_tool("left"), client.call_tool("right"))
    assert [parsed(result)["met"] for result in results] == [True, True]


@pytest.mark.slow
async def test_cancelling_a_call_kills_its_worker(project, transport, revision):
    project.tool("sleeper", "time.sleep(args['seconds']); return args", top="import time")
    async with connect(project, transport, revision) as client:
        call = asyncio.create_task(client.call_tool("sleeper", {"seconds": 60}))
        worker = await asyncio.to_thread(sample_tools.busy_worker, project)
        call.cancel()
        await asyncio.to_thread(eventually, lambda: not is_running(worker))
        assert parsed(await client.call_tool("sleeper", {"seconds": 0})) == {"seconds": 0}


@pytest.mark.slow
async def test_a_multimodal_result_becomes_image_content(project, revision):
    sample_tools.add_picture(project)
    async with connect(project, "stdio", revision) as client:
        text, image = (await client.call_tool("picture")).content
    assert (text.text, image.type, image.mime_type, image.data) == (
        "A pixel.",
        "image",
        "image/png",
        sample_tools.PIXEL,
    )


@pytest.mark.slow
async def test_odd_parts_of_a_multimodal_result_become_text(project):
    project.tool("picture", "return {'_multimodal': True, 'error': 'blurred', 'content': PARTS}", top=_ODD_PARTS)
    async with connect(project) as client:
        result = await client.call_tool("picture")
    error, half, link, broken, number = (content.text for content in result.content)
    assert (result.is_error, error, half, number) == (True, '{"error": "blurred"}', "\ufffd", "7")
    assert link == "[image: pictures/a.png]" and "left out" in broken


_ODD_PARTS = """
PARTS = [
    {"type": "text", "text": "\\ud800"},
    {"type": "image_url", "image_url": "pictures/a.png"},
    {"type": "image_url", "image_url": {"url": "data:image/png;base64,not*base64"}},
    7,
]
"""


@pytest.mark.slow
async def test_odd_schemas_break_no_listing_and_are_still_enforced(project, revision):
    sample_tools.add_odd_schemas(project)
    deep = {}
    for _ in range(95):
        deep = {"items": deep}
    project.tool("deep", parameters=deep)
    async with connect(project, "stdio", revision) as client:
        schemas = {tool.name: tool.input_schema for tool in (await client.list_tools()).tools}
        refused = await client.call_tool("nothing")
    assert schemas.keys() == {"deep", *sample_tools.ODD_SCHEMAS}
    assert schemas["untyped"] == {"type": "object", "properties": {"a": {}, "b": {"not": {}}}, "required": ["a"]}
    assert parsed(refused)["error_type"] == "invalid_arguments"


@pytest.mark.parametrize("transport", ["stdio", pytest.param("http", marks=pytest.mark.core)])
@pytest.mark.slow
async def test_large_arguments_meet_the_runners_limit_and_no_other(project, transport):
    project.tool("size", "return {'size': len(args['text'])}")
    project.configure('[limits]\ninput = "6MB"')
    async with connect(project, transport) as client:
        fits, too_large = [await client.call_tool("size", {"text": "a" * size}) for size in (5_000_000, 7_000_000)]
    assert (parsed(fits), parsed(too_large)["error_type"]) == ({"size": 5_000_000}, "invalid_arguments")


@pytest.mark.slow
async def test_reload_tells_a_client_that_shook_hands(project, transport):
    project.tool("old")
    heard = asyncio.Queue()
    async with connect(project, transport, HANDSHAKE, "--reload", message_handler=heard.put) as client:
        assert client.server_capabilities.tools.list_changed
        assert await names(client) == ["old"]
        project.tool("new")
        assert isinstance(await asyncio.wait_for(heard.get(), 60), types.ToolListChangedNotification)
        assert await names(client) == ["new", "old"]


@pytest.mark.slow
async def test_reload_tells_a_stateless_client_that_listens(project, transport):
    project.tool("old")
    async with connect(project, transport, STATELESS, "--reload") as client:
        assert client.server_capabilities.tools.list_changed
        assert await names(client) == ["old"]
        async with client.listen(tools_list_changed=True) as changes:
            project.tool("new")
            await asyncio.wait_for(anext(aiter(changes)), 60)
        assert await names(client) == ["new", "old"]
        assert parsed(await client.call_tool("new", {"a": 1})) == {"a": 1}
