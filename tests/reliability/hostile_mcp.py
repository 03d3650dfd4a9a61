"""What must hold whatever a confined server's worker, or an MCP client, sends. The first byte chooses the check."""

import asyncio
import contextlib
import json
from pathlib import Path

from hermes_runner.loading.runtime import Notice
from hermes_runner.mcp import answers, elicitation, messages, server, stdio, wire
from hermes_runner.mcp.calls import Calls
from hermes_runner.mcp.listeners import Listeners
from hermes_runner.mcp.request import Interests, Request
from hermes_runner.protocol import asks
from hermes_runner.protocol.asks import Ask, Kind
from hermes_runner.results import server_messages
from hermes_sandbox.faults import FaultError
from mcp_clients import HANDSHAKE, INITIALIZE, STATELESS
from mcp_scripts import FORM, script, section
from support import Project

SECRET = "a-secret-value"
NOTICES = {
    "notifications/message",
    "notifications/resources/updated",
    "notifications/resources/list_changed",
    "notifications/elicitation/complete",
}


def parsed(message):
    """A client must read the same from it as we did, so it is strict JSON on one line."""

    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    assert b"\n" not in message and b"\r" not in message
    return json.loads(message.decode(), parse_constant=refuse, parse_int=str)


class Recorder:
    """Stands for standard output, or for a transport."""

    unread = 0

    def __init__(self):
        self.sent = []
        self.has_room = asyncio.Event()
        self.has_room.set()

    def write(self, message):
        self.sent.append(parsed(wire.one_line(message)))

    async def notify(self, method, params):
        self.sent.append((method, parsed(params)))

    async def ask(self, method, params):
        self.sent.append((method, parsed(wire.one_line(params))))
        return b'{"action": "decline"}'


def request_of(revision, channel=None):
    request = Request(1, "tools/call", {}, channel)
    request.shake_hands(revision, {"elicitation": {"form": {}, "url": {}}}, Interests())
    return request


async def check_answer(_, data):
    try:
        outcome = server_messages.outcome(data)._replace(hint="A hint.")
    except FaultError:
        return
    for revision, soft_errors in ((HANDSHAKE, False), (STATELESS, False), (HANDSHAKE, True)):
        try:
            answer = wire.encode(answers.of_tool(outcome, request_of(revision), soft_errors))
        except wire.RpcError as error:
            answer = error
        response = parsed(wire.response(1, answer))
        assert len(response) == 3 and response["id"] == "1" and "A hint." in str(response)
        assert not {"resultType", "inputRequests", "requestState"} & response.get("result", {}).keys()


async def check_question(_, data):
    ask, client = asks.decode(data), Recorder()
    with contextlib.suppress(LookupError, ValueError):
        if ask:
            await elicitation.Conversation(request_of(HANDSHAKE, client)).elicit("one", ask.name, ask.json)
    assert all(params["message"].startswith("The server one asks:\n") for _, params in client.sent)


async def check_notice(runner, data):
    notification, client, listeners = server_messages.notification(data, [SECRET]), Recorder(), Listeners(runner)
    interests = Interests()
    interests.subscriptions.add((("one", 0), "notes://1"))
    with server.Methods(Calls(runner), listeners, False).connection(client, interests):
        for session in ("another's", None) if notification else ():
            assert client.sent == []
            listeners._hear(Notice("one", session, *notification))
            await asyncio.sleep(0)
    for method, params in client.sent:
        assert method in NOTICES and (method != "notifications/message" or SECRET not in str(params))


async def check_lines(runner, data):
    """No request is answered twice, and none with a fault of ours."""
    output, lines = Recorder(), data.split(b"\n")[:8]
    with contextlib.closing(Calls(runner)) as calls, contextlib.ExitStack() as stack:
        listeners = Listeners(runner)
        connection = stdio._Connection(server.Methods(calls, listeners, False), listeners, output, stack)
        for line in lines:
            reader = messages.Reader(4096)
            reader.feed(line)
            connection.receive(reader)
        if connection._tasks:  # A subscription never ends by itself.
            await asyncio.wait(connection._tasks, timeout=0.03)
        for task in connection._tasks:
            task.cancel()
        await asyncio.sleep(0)
    responses = [message for message in output.sent if "method" not in message]
    assert len(responses) <= len(lines)
    assert all(("result" in response) != ("error" in response) for response in responses)
    assert all(response.get("error", {}).get("message") != "Internal server error" for response in responses)


CHECKS = (check_answer, check_question, check_notice, check_lines)


@contextlib.contextmanager
def target(folder):
    """Gives the function to fuzz. Two real servers stand behind it, which do nothing but answer."""
    with contextlib.closing(Project(Path(folder))) as project, asyncio.Runner() as loop:
        one = section(project, "one", script(prompts=["plan"], uris=["notes://1"]))
        project.configure(one + section(project, "two", script(tools=(), templates=["db://{table}/{row}"])))
        runner = project.runner(["one", "two"])
        yield lambda data: loop.run(CHECKS[data[0] % len(CHECKS) if data else 0](runner, data[1:]))


def seeds():
    text = {"type": "text", "text": "cut \ud83d"}
    forged = {"content": [text], "isError": True, "structuredContent": [1], "resultType": "a", "requestState": "b"}
    for answer in ({"result": forged}, {"error": {"code": -32002, "message": "No.", "data": {"uri": "a:b"}}}):
        yield b"\x00" + json.dumps(answer, indent=1).encode()
    yield b"\x01" + Ask(Kind.ELICIT, "approval", _json({"message": "Run it?", "requestedSchema": FORM})).encode()
    for method in (*sorted(NOTICES), "notifications/cancelled", asks.STARTED):
        yield b"\x02" + Ask(Kind.NOTIFY, method, _json({"level": "info", "data": SECRET, "uri": "notes://1"})).encode()
    envelope = {wire.REVISION: STATELESS, wire.CAPABILITIES: {"elicitation": {}}, wire.LOG_LEVEL: "info"}
    requests = {
        "tools/list": {},
        "tools/call": {"name": "do", "arguments": {"a": "\ud83d"}, "inputResponses": {"name": {"action": "cancel"}}},
        "prompts/get": {"name": "plan", "requestState": "unknown"},
        "resources/list": {},
        "resources/read": {"uri": "db://a/1"},
        "resources/subscribe": {"uri": "notes://1"},
        "completion/complete": {"ref": {"type": "ref/prompt", "name": "plan"}},
        "logging/setLevel": {"level": "info"},
        "subscriptions/listen": {"notifications": {"resourceSubscriptions": ["notes://1"], "toolsListChanged": True}},
    }
    cancel = _json({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}})
    for method, params in requests.items():
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        yield b"\x03" + b"\n".join([_json(INITIALIZE), _json(request), _json({"id": 1, "result": {}})])
        yield b"\x03" + _json({**request, "params": {**params, "_meta": envelope}})
    yield b"\x03" + b"\n".join([_json(INITIALIZE), _json({"jsonrpc": "2.0", "id": 1, "method": "ping"}), cancel])


def _json(value):
    return json.dumps(value).encode()
