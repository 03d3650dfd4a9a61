"""Tools for the results and log records that the first release doesn't have."""

import asyncio
import os
import urllib.request

from hermes_runner import tool

_arrived = []


@tool(toolset="later")
def guarded() -> dict:
    """Needs approval."""
    return {}


@tool(toolset="later")
async def fall_together() -> dict:
    """Ends its worker once two calls are in it."""
    _arrived.append(None)
    if len(_arrived) == 2:
        os._exit(7)
    await asyncio.sleep(10)
    return {}


@tool(toolset="later")
def fetch(url: str) -> dict:
    """Sends a request through the gateway."""
    with urllib.request.urlopen(url, timeout=10) as response:
        return {"status": response.status}
