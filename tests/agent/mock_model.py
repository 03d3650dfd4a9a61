"""An OpenAI-compatible server on loopback that follows a script, and is as strict about history as real ones."""

import contextlib
import json
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def calling(name, arguments="{}", id="call_1", **extra):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}, **extra}


def reply(content=None, *calls, finish_reason=None, **extra):
    message = {"role": "assistant", "content": content, **({"tool_calls": list(calls)} if calls else {}), **extra}
    finish_reason = finish_reason or ("tool_calls" if calls else "stop")
    return http(200, {"choices": [{"index": 0, "message": message, "finish_reason": finish_reason}]})


def http(status, body, headers=None):
    data = (body if isinstance(body, str) else json.dumps(body)).encode()

    def send(handler):
        handler.send_response(status)
        for name, value in {"Content-Length": len(data), **(headers or {})}.items():
            handler.send_header(name, value)
        handler.end_headers()
        handler.wfile.write(data)

    return send


def hang_up(handler):
    """Sends nothing, and the connection closes."""


def after(wait, step):
    def send(handler):
        wait()
        step(handler)

    return send


class MockModel:
    def __init__(self, roles_alternate=True):
        """Local models' templates need roles to alternate. OpenAI's API doesn't, and frameworks count on that."""
        self.roles_alternate = roles_alternate
        self.script = []
        self.requests = []
        self.headers = []
        self.paths = []
        self.times = []
        self.closing = threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.model = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"
        self.flags = ("--base-url", self.url, "--model", "mock")
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def will(self, *steps):
        self.script += steps

    def sent(self, role):
        """That role's messages in the last request."""
        return [message for message in self.requests[-1]["messages"] if message["role"] == role]

    def results(self):
        return [json.loads(message["content"]) for message in self.sent("tool")]

    def close(self):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        model = self.server.model
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        try:
            _check(request, model.roles_alternate)
            step = model.script.pop(0)
        except Exception as error:
            step = http(400, {"error": {"message": f"the mock refuses this request: {error!r}"}})
        model.headers.append(self.headers)
        model.paths.append(self.path)
        model.times.append(time.monotonic())
        model.requests.append(request)
        with contextlib.suppress(ConnectionError):
            step(self)

    def log_message(self, *_):
        pass


def _check(request, roles_alternate):
    json.dumps(request, ensure_ascii=False, allow_nan=False).encode()
    assert request.get("tools") != [], "tools is empty"
    for tool in request.get("tools", ()):
        assert tool["function"]["parameters"]["type"] == "object", "a schema is not an object's"
    seen, unanswered, previous = set(), [], "assistant"
    for message in request["messages"]:
        role = message["role"]
        if role == "tool":
            assert message["tool_call_id"] == unanswered.pop(0), "a result has no call"
            assert isinstance(message["content"], str), "a result is not text"
        else:
            assert not unanswered, "a call has no result"
            assert (role == "user") == (previous == "assistant") or not roles_alternate, "roles must alternate"
            assert message.get("tool_calls") != [], "tool_calls is empty"
        for call in message.get("tool_calls", ()):
            assert call["id"] and call["id"] not in seen, "an id is empty or repeated"
            assert re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", call["function"]["name"]), "a name is not allowed"
            arguments = json.loads(call["function"]["arguments"])
            assert isinstance(arguments, dict), "arguments are not an object"
            json.dumps(arguments, ensure_ascii=False, allow_nan=False).encode()
            seen.add(call["id"])
            unanswered.append(call["id"])
        previous = role
    assert not unanswered and previous != "assistant", "it is not the model's turn"
