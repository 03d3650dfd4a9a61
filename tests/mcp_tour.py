"""Has the SDK's client use all that a server offers, and writes down what it gets. `tour.mjs` does so in TypeScript."""

import warnings

from mcp import MCPDeprecationWarning, MCPError, types

from mcp_clients import HANDSHAKE

HEADING = "The server test asks:\n"


async def tour(connect, plan, heading=""):
    """`connect` takes the client's options. A question must start with `heading`, which is then left out."""
    seen = []

    async def on_log(params):
        seen.append(["log", _plain(params)])

    async def on_progress(*report):
        seen.append(["progress", *report])

    async def on_question(_, params):
        assert params.message.startswith(heading)
        seen.append(["question", {**_plain(params), "message": params.message.removeprefix(heading)}])
        return types.ElicitResult(action="accept", content={"name": "Ada"} if params.mode == "form" else None)

    async def on_roots(_):
        return types.ListRootsResult(roots=[])

    async def note(what, request):
        try:
            result = await request
        except MCPError as error:
            seen.append([what, _plain(error.error)])
            return None
        seen.append([what, _plain(result)])
        return result

    callbacks = {"logging_callback": on_log, "elicitation_callback": on_question, "list_roots_callback": on_roots}
    with warnings.catch_warnings(action="ignore", category=MCPDeprecationWarning):
        async with connect(**callbacks, log_level="info", validate_tool_results=False, cache=None) as client:
            seen.append([_plain(client.server_info), _plain(client.server_capabilities), client.instructions])
            if client.protocol_version == HANDSHAKE:
                await note("level", client.set_logging_level("info"))
            for listing in (client.list_tools, client.list_prompts, client.list_resources):
                page = await note(listing.__name__, listing())
                while page and page.next_cursor is not None:
                    page = await note(listing.__name__, listing(cursor=page.next_cursor))
            await note("templates", client.list_resource_templates())
            for name, arguments in plan["calls"]:
                await note(name, client.call_tool(name, arguments, progress_callback=on_progress))
            for uri in plan["uris"]:
                await note(uri, client.read_resource(uri))
            for name, arguments in plan["prompts"]:
                await note(name, client.get_prompt(name, arguments))
            for reference, argument in plan["completions"]:
                await note("completion", client.complete(reference, argument))
    # The client runs its callbacks in tasks of their own, so only each kind's order is fixed.
    return sorted(seen, key=lambda each: str(each[0]) if each[0] in ("log", "progress") else "")


def _plain(model):
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)
