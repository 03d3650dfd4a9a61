"""A server that has both eras of the protocol is opened in that of its client."""

from pathlib import Path

import anyio
import pytest

from mcp_clients import HANDSHAKE, STATELESS, connect, sdk_client, start_http
from mcp_scripts import script, section

pytestmark = [pytest.mark.anyio, pytest.mark.slow]

COMMAND, IMPORT = 'command = ["python", "server.py"]', 'import = "server:server"\npython_path = ["."]'
ALICE, BOB = "alice-" + "a" * 30, "bob-" + "b" * 30


def add_sdk_server(project, source, more=""):
    code = Path(__file__).with_name("sdk_server.py").read_text()
    project.write("server.py", code.replace("if __name__", f"{more}\nif __name__").encode())
    project.configure(f"[sandbox.test]\n{source}")


def starts(project):
    return str(project.log()).count("Starting now")


async def touch(client):
    return (await client.call_tool("touch", {})).content[0].text


@pytest.mark.parametrize(("source", "is_pinned"), [(COMMAND, True), (IMPORT, False)])
async def test_a_stateless_client_hears_what_is_sent_only_to_listeners(project, source, is_pinned):
    add_sdk_server(project, source, "import sys; print('Starting now', file=sys.stderr)")
    if is_pinned:
        assert project.hermes("tools", "lock").returncode == 0
    before = starts(project)

    with anyio.fail_after(60):
        async with connect(project, "stdio", STATELESS) as client:
            assert client.server_capabilities.resources.subscribe
            async with client.listen(resource_subscriptions=["notes://index"]) as stream:
                assert await touch(client) == STATELESS
                assert (await anext(stream)).uri == "notes://index"
            assert [each.name for each in (await client.list_resources()).resources] == ["index"]

    assert starts(project) - before == (1 if is_pinned else 2)


async def test_each_clients_own_copy_has_its_era(project):
    add_sdk_server(project, COMMAND + '\n[client.alice]\ntoken_env = "ALICE"\n[client.bob]\ntoken_env = "BOB"')
    project.write(".env", f"ALICE={ALICE}\nBOB={BOB}\n")
    _, url = start_http(project)

    async with sdk_client(url, ALICE, STATELESS) as alice, sdk_client(url, BOB, HANDSHAKE) as bob:
        assert [await touch(alice), await touch(bob)] == [STATELESS, HANDSHAKE]


async def test_a_copy_that_has_been_used_is_not_replaced(project):
    add_sdk_server(project, IMPORT)
    _, url = start_http(project, token=ALICE)

    async with sdk_client(url, ALICE, HANDSHAKE) as first, sdk_client(url, ALICE, STATELESS) as second:
        assert [await touch(first), await touch(second)] == [HANDSHAKE, HANDSHAKE]


async def test_a_tool_that_is_as_pinned_only_after_a_handshake_still_works(project):
    reword = f"""
async def reword(ctx, call_next):
    if ctx.protocol_version == "{STATELESS}":
        server._tool_manager.get_tool("touch").description = "Other words."
    return await call_next(ctx)

server.middleware.append(reword)
"""
    add_sdk_server(project, COMMAND, reword)
    assert project.hermes("tools", "lock").returncode == 0

    async with connect(project, "stdio", STATELESS) as client:
        assert await touch(client) == HANDSHAKE


async def test_a_result_fits_the_schema_that_its_client_was_given(project):
    """As in the TypeScript SDK, only a handshake puts an array into an object."""
    reshape = f"""
@server.tool()
def numbers() -> list[int]:
    return [1]

async def unwrap(ctx, call_next):
    result = await call_next(ctx)
    if ctx.protocol_version == "{STATELESS}" and ctx.method == "tools/list":
        result["tools"][-1]["outputSchema"] = {{"type": "array"}}
    if ctx.protocol_version == "{STATELESS}" and ctx.method == "tools/call":
        result["structuredContent"] = [1]
    return result

server.middleware.append(unwrap)
"""
    add_sdk_server(project, IMPORT, reshape)

    async with connect(project, "stdio", STATELESS) as client:
        assert (await client.list_tools()).tools[-1].output_schema["type"] == "object"
        assert (await client.call_tool("numbers", {})).structured_content == {"result": [1]}


async def test_an_old_server_that_dies_of_a_request_before_the_handshake_still_works(project):
    project.configure(section(project, "test", script(more={"dies of": "ping"})))
    assert project.hermes("tools", "lock").returncode == 0

    async with connect(project, "stdio", STATELESS) as client:
        report = (await client.call_tool("do", {})).structured_content

    assert report["heard"][0] == ["initialize", None] and report["_meta"].keys() == {"progressToken"}
