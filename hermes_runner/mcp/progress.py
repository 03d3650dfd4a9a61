"""Passes a call's progress on to the client that asked for it."""

import asyncio
import math
import threading

from hermes_runner.mcp import wire
from hermes_runner.mcp.request import Request, optional
from hermes_runner.text.printable import printable
from hermes_sandbox.parent.call import OnProgress

_STEP = 0.001  # too small to show, or to overtake the tool's own count


def reporter(request: Request) -> OnProgress | None:
    """Gives an `on_progress` that never waits, if the request asks for progress. Raises RpcError."""
    token = optional(request.meta, "progressToken", wire.Id)
    if token is None:
        return None
    loop, thread = asyncio.get_running_loop(), threading.get_ident()
    last: float | None = None

    def report(message: str, done: float | None, total: float | None) -> None:
        nonlocal last
        if threading.get_ident() != thread:  # Without isolation, a tool calls this on its own thread.
            loop.call_soon_threadsafe(report, message, done, total)
            return
        if request.is_for_server:
            given = {"progress": done or 0, "total": total, "message": message or None}
            params = {name: value for name, value in given.items() if value is not None}
            request.outbox.add("notifications/progress", wire.encode({"progressToken": token, **params}))
            return
        last = _increased(last, done)
        if not math.isfinite(last):
            return
        params = {"progressToken": token, "progress": last}
        if total is not None and last <= total < math.inf:
            params["total"] = total
        if message:
            params["message"] = printable(message)
        request.outbox.add("notifications/progress", wire.encode(params))

    return report


def _increased(last: float | None, done: float | None) -> float:
    """MCP requires a higher number each time, and a tool may give none, or start counting again."""
    if last is None:
        return done or 0.0
    if done is not None and done > last:
        return done
    return max(round(last + _STEP, 6), math.nextafter(last, math.inf))
