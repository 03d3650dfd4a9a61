"""Tools for an internal ticket API. What they may reach is in ../hermes.toml."""

import os

import httpx

from tools.registry import registry, tool_error, tool_result

# A worker lasts from call to call, and so does its client.
api = httpx.Client(base_url="http://127.0.0.1:8765", timeout=10)


def request(method, path, **options):
    """Connection errors are left to the runner, which can tell a missing grant from a server that is down."""
    response = api.request(method, path, headers={"Authorization": f"Bearer {os.environ['TICKET_TOKEN']}"}, **options)
    if response.status_code == 403:  # which may be the sandbox's answer
        response.raise_for_status()
    if response.is_error:
        return tool_error(response.json()["message"], status=response.status_code)
    return tool_result(response.json())


def ticket_search(args):
    return request("GET", "/tickets", params={"query": args.get("query", ""), "status": args.get("status", "")})


def ticket_get(args):
    return request("GET", f"/tickets/{int(args['id'])}")


def ticket_create(args, session_id=None):
    return request("POST", "/tickets", json={"title": args["title"], "body": args.get("body", ""), "from": session_id})


registry.register(
    name="ticket_search",
    toolset="tickets",
    schema={
        "name": "ticket_search",
        "description": "Find support tickets, and get each one's id, title and status.",
        "parameters": {
            "type": "object",
            "properties": {
                "query": {"type": "string", "description": "Text to look for in titles and bodies."},
                "status": {"type": "string", "enum": ["open", "closed"]},
            },
        },
    },
    handler=ticket_search,
    requires_env=["TICKET_TOKEN"],
)

registry.register(
    name="ticket_get",
    toolset="tickets",
    schema={
        "name": "ticket_get",
        "description": "Read one support ticket in full.",
        "parameters": {"type": "object", "properties": {"id": {"type": "integer", "minimum": 1}}, "required": ["id"]},
    },
    handler=ticket_get,
    requires_env=["TICKET_TOKEN"],
)

registry.register(
    name="ticket_create",
    toolset="tickets",
    schema={
        "name": "ticket_create",
        "description": "Open a support ticket. Search first, in case there is one already.",
        "parameters": {
            "type": "object",
            "properties": {
                "title": {"type": "string", "minLength": 1, "maxLength": 200},
                "body": {"type": "string", "description": "What happened, and how to see it again."},
            },
            "required": ["title"],
        },
    },
    handler=ticket_create,
    requires_env=["TICKET_TOKEN"],
)
