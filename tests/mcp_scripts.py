"""Writes scripts for `mcp/scripted_server.py`, and makes up what a server could send."""

import base64
import json
import sys
from pathlib import Path

from mcp_clients import HANDSHAKE, STATELESS

EVERYTHING = {"tools": {}, "prompts": {}, "resources": {"subscribe": True}, "completions": {}, "logging": {}}
FORM = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
TEXTS = [
    "",
    "# A heading\n\n* and a list\r\n",
    '{"error": "only a word", "_multimodal": true}',
    '{"result": 1}',
    "12345678901234567890.000",
    "雪 \U0001f600 \u2028 \x1b[31m \0 \\ud800",
    '"}\n{"jsonrpc": "2.0", "id": 1, "result": {}}',
]


def script(revision=HANDSHAKE, tools=("do",), prompts=(), uris=(), templates=(), name="scripted", more=()):
    """Each prompt and resource has the server's name as its text."""
    info = {"name": name, "version": "1.2", "title": "Scripted"}
    greeting = {"capabilities": EVERYTHING, "instructions": f"Ask {name} kindly."}
    results = {
        "tools/list": {"tools": [_named(tool, inputSchema={"type": "object"}) for tool in tools]},
        "prompts/list": {"prompts": [_named(prompt) for prompt in prompts]},
        "resources/list": {"resources": [{"name": name, "uri": uri} for uri in uris]},
        "resources/templates/list": {"resourceTemplates": [{"name": name, "uriTemplate": each} for each in templates]},
        "resources/read": {"contents": [{"uri": "a:b", "text": name}]},
        "prompts/get": {"messages": [{"role": "user", "content": {"type": "text", "text": name}}]},
        "completion/complete": {"completion": {"values": [name]}},
        **{method: {} for method in ("ping", "logging/setLevel", "resources/subscribe", "resources/unsubscribe")},
    }
    if revision == STATELESS:
        results["server/discover"] = {"supportedVersions": [STATELESS], **greeting}
    else:
        results["initialize"] = {"protocolVersion": HANDSHAKE, "serverInfo": info, **greeting}
    return {"info": info, **{method: {"result": result} for method, result in results.items()}, **dict(more)}


def _named(item, **members):
    return item if isinstance(item, dict) else {"name": item, **members}


def section(project, sandbox, its_script, more=""):
    """Writes the server, and returns its part of hermes.toml."""
    project.write("server.py", (Path(__file__).parent / "mcp/scripted_server.py").read_bytes())
    project.write(f"{sandbox}.json", json.dumps(its_script).encode())
    command = ["python", *direct_command(sandbox)[1:]]
    return f'[sandbox.{sandbox}]\ncommand = {json.dumps(command)}\nread = ["{sandbox}.json"]\n{more}\n'


def direct_command(sandbox):
    return [sys.executable, "server.py", f"{sandbox}.json"]


def notification(method, **params):
    return {"method": f"notifications/{method}", "params": params}


def value(random, depth=3):
    kind = random.randrange(5 if depth else 3)
    if kind == 3:
        return [value(random, depth - 1) for _ in range(random.randrange(3))]
    if kind == 4:
        return mapping(random, depth - 1)
    return random.choice(TEXTS if kind else [None, True, False, 0, -1, 2**53 - 1, 0.1, 1e300])


def mapping(random, depth=2):
    keys = random.sample(["error", "result", "content", "_text", "hint", "", "ключ", "resultType"], random.randrange(4))
    return {key: value(random, depth) for key in keys}


def some_of(random, **members):
    return {name: member for name, member in members.items() if random.random() < 0.5}


def contents(random):
    body = random.choice([{"text": random.choice(TEXTS)}, {"blob": _base64(random)}])
    return {"uri": "file:///etc/notes", **body, **some_of(random, mimeType="text/x-any", _meta=mapping(random))}


def block(random):
    own = random.choice(
        [
            {"type": "text", "text": random.choice(TEXTS)},
            {"type": "image", "data": _base64(random), "mimeType": "image/svg+xml"},
            {"type": "audio", "data": _base64(random), "mimeType": "audio/wav"},
            {"type": "resource_link", "uri": "notes://1", "name": random.choice(TEXTS), "size": 3},
            {"type": "resource", "resource": contents(random)},
        ]
    )
    return {**own, **some_of(random, annotations={"audience": ["user"], "priority": 0.5}, _meta=mapping(random))}


def answer(random, result):
    """That result with a `_meta`, or an error in its place."""
    if random.random() < 0.2:
        code = random.choice([-32602, -32603, -32000, 401])
        return {"error": {"code": code, "message": random.choice(TEXTS), **some_of(random, data=value(random))}}
    return {"result": {**result, **some_of(random, _meta={"example.com/trace": value(random)})}}


def tool_answer(random):
    blocks = [block(random) for _ in range(random.randrange(4))]
    more = some_of(random, structuredContent=mapping(random), isError=random.random() < 0.5)
    return answer(random, {"content": blocks, **more})


def tool(random, name):
    properties = {"$filter": {"type": "array"}, "n": {"anyOf": [{"type": "integer"}, {"type": "null"}], "default": 1}}
    schema = {"type": "object", **some_of(random, properties=properties, additionalProperties=False, required=["n"])}
    more = some_of(
        random,
        title=random.choice(TEXTS),
        description=random.choice(TEXTS),
        annotations=some_of(random, readOnlyHint=True, destructiveHint=False, title="A title"),
        outputSchema={"type": "object"},
        icons=[{"src": "data:image/png;base64,AAAA"}],
        _meta=mapping(random),
    )
    return {"name": name, "inputSchema": schema, **more}


def generated(random, revision):
    """A script, and the calls, resources and prompts to try on it."""
    uris, prompts = [f"notes://{number}" for number in range(15)], [f"prompt {number}" for number in range(15)]
    more = {f"resources/read {uri}": answer(random, {"contents": [contents(random)]}) for uri in uris}
    for name in prompts:
        more[f"prompts/get {name}"] = answer(random, {"messages": [{"role": "user", "content": block(random)}]})
    more["resources/list"] = {"result": {"resources": [{"name": "a", "uri": uris[0]}], "nextCursor": "page 2"}}
    more["resources/list page 2"] = {"result": {"resources": [{"name": "b", "uri": uris[1]}]}}
    tools = [*(tool(random, f"{random.choice('zma')}.tool_{number}") for number in range(15)), "do"]
    calls = [["do", {"answer": tool_answer(random)}] for _ in range(60)]
    logs = [notification("message", level="error", data=value(random)) for _ in range(3)]
    steps = [{"progress": step, "total": 3, "message": random.choice(TEXTS[1:])} for step in (0, 0.5, 3)]
    calls.append(["do", {"before": logs, "progress": steps, "answer": {"result": {"content": []}}}])
    plan = {"calls": calls, "uris": uris, "prompts": [[name, {}] for name in prompts], "completions": []}
    return script(revision, tools, prompts, templates=["notes://{id}"], more=more), plan


def _base64(random):
    return base64.b64encode(random.randbytes(random.randrange(1, 40))).decode()
