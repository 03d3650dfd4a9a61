"""The server that the conformance suite expects, over stdio. Its argument is the one revision that it speaks."""

import json
import queue
import sys
import threading
import time

from schemas import CONTACT, IN_A_HEADER

REVISION = sys.argv[1]
IS_STATELESS = REVISION == "2026-07-28"
LISTS = {"listChanged": True}
CAPABILITIES = {"tools": LISTS, "prompts": LISTS, "resources": {"subscribe": True}, "completions": {}, "logging": {}}
INFO = {"name": "conformance", "version": "1"}

IMAGE = {"type": "image", "data": "iVBORw0KGgo=", "mimeType": "image/png"}
AUDIO = {"type": "audio", "data": "UklGRgAAAABXQVZF", "mimeType": "audio/wav"}
CONTENTS = {
    "test://static-text": {"mimeType": "text/plain", "text": "Some text."},
    "test://static-binary": {"mimeType": "image/png", "blob": IMAGE["data"]},
    "test://template/123/data": {"mimeType": "application/json", "text": '{"id": "123"}'},
}
SCHEMAS = {"json_schema_2020_12_tool": CONTACT, "test_custom_headers": IN_A_HEADER}
DEFAULTS = {
    "name": {"type": "string", "default": "John Doe"},
    "age": {"type": "integer", "default": 30},
    "score": {"type": "number", "default": 95.5},
    "status": {"type": "string", "enum": ["active", "inactive", "pending"], "default": "active"},
    "verified": {"type": "boolean", "default": True},
}
PLAIN, TITLED = ["option1", "option2"], [{"const": "value1", "title": "One"}, {"const": "value2", "title": "Two"}]
CHOICES = {
    "untitledSingle": {"type": "string", "enum": PLAIN},
    "titledSingle": {"type": "string", "oneOf": TITLED},
    "legacyEnum": {"type": "string", "enum": ["opt1", "opt2"], "enumNames": ["One", "Two"]},
    "untitledMulti": {"type": "array", "items": {"type": "string", "enum": PLAIN}},
    "titledMulti": {"type": "array", "items": {"anyOf": TITLED}},
}

writing, answers = threading.Lock(), queue.SimpleQueue()


class InputRequired(Exception):
    pass


def send(**message):
    with writing:
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def text(words="Done."):
    return {"type": "text", "text": words}


def embedded(uri="test://embedded"):
    return {"type": "resource", "resource": {"uri": uri, "mimeType": "text/plain", "text": "Some text."}}


def ask(params, *keys, fields=None):
    """Asks a question for each key, one after another."""
    schema = {"type": "object", "properties": fields or {"name": {"type": "string"}}}
    question = {"method": "elicitation/create", "params": {"message": "Who?", "requestedSchema": schema}}
    if not IS_STATELESS:
        send(id="question", **question)
        return [text(f"The answer: {answers.get()}")]
    done = int(params.get("requestState", 0))
    done += keys[done] in params.get("inputResponses", {})
    if done < len(keys):
        raise InputRequired({"inputRequests": {keys[done]: question}, "requestState": str(done)})
    return [text(f"state-ok: {params['inputResponses']}")]


def notify(method, *reports):
    for report in reports:
        send(method=f"notifications/{method}", params=report)
        time.sleep(0.05)
    return [text()]


def log(params):
    is_wanted = not IS_STATELESS or "io.modelcontextprotocol/logLevel" in params["_meta"]
    return notify("message", *[{"level": "info", "data": "Working"}] * (3 if is_wanted else 0))


def progress(params):
    token = params["_meta"]["progressToken"]
    return notify("progress", *({"progressToken": token, "progress": done, "total": 100} for done in (0, 50, 100)))


def add(kind, table):
    table[f"added_{len(table)}"] = lambda _: [text()]
    return notify(f"{kind}/list_changed", {})


TOOLS = {
    **{name: lambda _: [text()] for name in ("test_simple_text", "test_error_handling", "test_reconnection", *SCHEMAS)},
    "test_image_content": lambda _: [IMAGE],
    "test_audio_content": lambda _: [AUDIO],
    "test_embedded_resource": lambda _: [embedded()],
    "test_multiple_content_types": lambda _: [text(), IMAGE, embedded()],
    "test_tool_with_logging": log,
    "test_logging_tool": log,
    "test_tool_with_progress": progress,
    "test_trigger_tool_change": lambda _: add("tools", TOOLS),
    "test_trigger_prompt_change": lambda _: add("prompts", PROMPTS),
    "test_elicitation": lambda params: ask(params, "user"),
    "test_streaming_elicitation": lambda params: ask(params, "user"),
    "test_elicitation_sep1034_defaults": lambda params: ask(params, "user", fields=DEFAULTS),
    "test_elicitation_sep1330_enums": lambda params: ask(params, "user", fields=CHOICES),
    "test_input_required_result_elicitation": lambda params: ask(params, "user_name"),
    "test_input_required_result_request_state": lambda params: ask(params, "confirm"),
    "test_input_required_result_tampered_state": lambda params: ask(params, "confirm"),
    "test_input_required_result_multi_round": lambda params: ask(params, "step1", "step2"),
}
PROMPTS = {
    "test_simple_prompt": lambda _: [text()],
    "test_prompt_with_arguments": lambda params: [text(str(params["arguments"]))],
    "test_prompt_with_embedded_resource": lambda params: [embedded(params["arguments"]["resourceUri"])],
    "test_prompt_with_image": lambda _: [IMAGE, text()],
    "test_input_required_result_prompt": lambda params: ask(params, "user_context"),
}


def listed(name, **more):
    return {"name": name, "description": "For the conformance suite.", **more}


def result_of(method, params):
    """Returns None for a method that it doesn't have."""
    match method:
        case "initialize" if not IS_STATELESS:
            return {"protocolVersion": REVISION, "capabilities": CAPABILITIES, "serverInfo": INFO}
        case "server/discover":
            meta = {"io.modelcontextprotocol/serverInfo": INFO}
            return {"supportedVersions": [REVISION], "capabilities": CAPABILITIES, "_meta": meta}
        case "tools/list":  # They only read, so that a question which the suite never answers holds up no other call.
            more = {"annotations": {"readOnlyHint": True}}
            return {
                "tools": [listed(name, inputSchema=SCHEMAS.get(name, {"type": "object"}), **more) for name in TOOLS]
            }
        case "tools/call":
            return {"content": TOOLS[params["name"]](params), "isError": params["name"] == "test_error_handling"}
        case "prompts/list":
            return {"prompts": list(map(listed, PROMPTS))}
        case "prompts/get":
            return {"messages": [{"role": "user", "content": block} for block in PROMPTS[params["name"]](params)]}
        case "resources/list":
            return {"resources": [listed(uri, uri=uri) for uri in CONTENTS]}
        case "resources/templates/list":
            return {"resourceTemplates": [listed("data", uriTemplate="test://template/{id}/data")]}
        case "resources/read":
            return {"contents": [{"uri": params["uri"], **CONTENTS[params["uri"]]}]}
        case "completion/complete":
            return {"completion": {"values": ["paris"]}}
        case "ping" | "logging/setLevel" | "resources/subscribe" | "resources/unsubscribe":
            return {}
    return None


def serve(request):
    params = request.get("params", {})
    try:
        result = result_of(request["method"], params)
        answer = {"error": {"code": -32601, "message": "Method not found"}} if result is None else {"result": result}
    except InputRequired as wanted:
        answer = {"result": {"resultType": "input_required", **wanted.args[0]}}
    except KeyError:
        answer = {"error": {"code": -32002, "message": "Not found", "data": {"uri": params.get("uri")}}}
    send(id=request["id"], **answer)


for message in map(json.loads, sys.stdin):
    if "method" not in message:
        answers.put(message)
    elif "id" in message and message["method"] != "subscriptions/listen":
        threading.Thread(target=serve, args=[message], daemon=True).start()
