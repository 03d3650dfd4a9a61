"""A server of the official SDK, which speaks both eras. It is run as a command, or imported."""

import warnings

from mcp import MCPDeprecationWarning, types
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import BaseModel

warnings.simplefilter("ignore", MCPDeprecationWarning)
server = MCPServer("notes", version="3.1", instructions="Read before you write.", log_level="CRITICAL")


class Person(BaseModel):
    name: str


@server.tool()
def say(result: dict) -> types.CallToolResult:
    return types.CallToolResult.model_validate(result)


@server.tool(title="Find", annotations=types.ToolAnnotations(read_only_hint=True))
def find(name: str, limit: int = 3) -> Person:
    """Finds a person."""
    if not name:
        raise ToolError("Give a name.")
    return Person(name=name[:limit])


@server.tool()
def fail() -> str:
    raise RuntimeError("Only the log may have this.")


@server.tool()
async def work(ctx: Context) -> str:
    for step in range(3):
        await ctx.info(f"Step {step}")
        await ctx.report_progress(step, 2)
    return "# Done"


@server.tool()
async def greet(ctx: Context) -> str:
    return f"Hello, {(await ctx.elicit('Who are you?', Person)).data.name}."


@server.tool()
async def touch(ctx: Context) -> str:
    await ctx.notify_resource_updated("notes://index")
    return ctx.protocol_version


@server.resource("notes://index", mime_type="text/markdown")
def index() -> str:
    return "* one"


@server.resource("notes://by-id/{id}")
def note(id: int) -> bytes:
    return bytes([id])


@server.prompt()
def review(topic: str) -> str:
    """Reviews a topic."""
    return f"Review {topic}."


@server.completion()
async def complete(ref, argument, context):
    return types.Completion(values=[f"{argument.value}ing"])


if __name__ == "__main__":
    server.run()
