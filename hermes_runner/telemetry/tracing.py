"""A call as an OpenTelemetry span, by the GenAI conventions. Import this only once the host has imported the API."""

from opentelemetry import trace

from hermes_runner import __version__
from hermes_runner.catalog.catalog import Tool
from hermes_runner.telemetry.call_record import CallRecord
from hermes_sandbox.masking import mask

_ATTRIBUTES = {  # by their keys in the call's record
    "call_id": "gen_ai.tool.call.id",
    "session": "gen_ai.conversation.id",
    "arguments": "gen_ai.tool.call.arguments",
    "sandbox": "hermes.sandbox",
    "approval": "hermes.approval",
    "parent_id": "hermes.parent_id",
}
_tracer = trace.get_tracer("hermes_runner", __version__)  # it follows a provider that is set later


class CallSpan:
    """A child of the span that is current when it is made. It never becomes current, as calls can share a thread."""

    def __init__(self, name: str, tool: Tool | None) -> None:
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": name[:100],
            "gen_ai.tool.type": "function",
        }
        if tool and (description := tool.registration.schema.get("description")):
            attributes["gen_ai.tool.description"] = mask(description[:4000], tool.sandbox.policy.secrets)[:1000]
        # A model can make up any number of names, and span names should be few.
        self._span = _tracer.start_span(f"execute_tool {name}" if tool else "execute_tool", attributes=attributes)

    def end(self, record: CallRecord) -> None:
        """End the span, which tells no more than the log does."""
        told = {"call_id": f"{record.call_id:016x}", "sandbox": record.sandbox_name, **record.details}
        self._span.set_attributes({name: told[key] for key, name in _ATTRIBUTES.items() if told.get(key)})
        if record.outcome not in ("ok", "paused"):
            self._span.set_attribute("error.type", str(record.outcome))
            self._span.set_status(trace.StatusCode.ERROR, told.get("error"))
        self._span.end()


def is_set_up() -> bool:
    """Libraries import the API whether or not their host uses it."""
    return not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider | trace.NoOpTracerProvider)
