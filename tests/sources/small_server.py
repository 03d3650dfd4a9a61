"""A stdio MCP server in the standard library alone. Its arguments choose its era and its habits."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

HABITS = sys.argv[1:]
STATELESS = "stateless" in HABITS
VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
CHANGED = os.path.expanduser("~/changed")  # outlasts a restart
SHAPE = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}

writing = threading.Lock()
cancelled, answers, subscriptions, added = [], {}, [], []
meeting = threading.Barrier(20)
SAVED = os.path.expanduser("~/saved")
notes = {"text": Path(SAVED).read_text() if os.path.exists(SAVED) else ""}


def write(text):
    with writing:
        sys.stdout.write(text)
        sys.stdout.flush()


def send(**message):
    write(json.dumps({"jsonrpc": "2.0", **message}) + "\n")


def text(value):
    return {"content": [{"type": "text", "text": value if isinstance(value, str) else json.dumps(value)}]}


def tools():
    schema = {"type": "object"}
    listed = [{"name": name, "description": "For a test.", "inputSchema": schema} for name in ("do", "a.b", *added)]
    shaped = {"name": "shaped", "title": "Shaped", "annotations": {"readOnlyHint": True}, "outputSchema": SHAPE}
    fickle = {"name": "fickle", "description": "After." if os.path.exists(CHANGED) else "Before."}
    return [*listed, {**shaped, "inputSchema": schema}, {**fickle, "inputSchema": {**SHAPE, "required": []}}]


def announce():
    if subscriptions or not STATELESS:
        send(method="notifications/tools/list_changed")


def change(*_):
    open(CHANGED, "w").close()
    announce()
    write("Announced\n")


def attempt(action):
    try:
        action()
    except OSError as error:
        return {"errno": error.errno}
    return {"errno": 0}


def fork():
    if (pid := os.fork()) == 0:
        os._exit(0)
    os.waitpid(pid, 0)


def ask(method):
    send(id=method, method=method, params={})
    while method not in answers:
        time.sleep(0.01)
    return text({"answer": answers[method]})


def perform(arguments, request):
    match arguments:
        case {"answer": answer}:
            return answer
        case {"raw": raw}:
            write(raw.replace("ID", str(request["id"])))
        case {"print": junk}:
            write(junk)
        case {"size": size}:
            return text("x" * size)
        case {"progress": steps}:
            token = request["params"]["_meta"]["progressToken"]
            for step in steps:
                send(method="notifications/progress", params={"progressToken": token, **step})
        case {"exit": status}:
            print("last words", file=sys.stderr, flush=True)
            signal.raise_signal(signal.SIGSEGV) if status == "segv" else os._exit(status)
        case {"close": True}:
            os.close(1)
            time.sleep(30)
        case {"meet": True}:
            meeting.wait(30)
        case {"sleep": seconds}:
            perform({"progress": [{"progress": 0}]}, request)
            time.sleep(seconds)
        case {"clear": True}:
            notes["text"] = ""
        case {"append": more}:
            before = notes["text"]
            time.sleep(0.005)  # Another edit that ran now would be lost.
            notes["text"] = before + more
            return text({"notes": before + more, "pid": os.getpid()})
        case {"ask": method}:
            return ask(method)
        case {"again": True} if "requestState" not in request["params"]:
            return {"resultType": "input_required", "requestState": "kept"}
        case {"change": True}:
            change()
        case {"add": name}:
            added.append(name)
            announce()
        case {"read": path}:
            return text(attempt(lambda: open(path).close()))
        case {"need": path}:
            try:
                open(path).close()
            except OSError as error:
                return {**text(str(error)), "isError": True}
        case {"start": "run"}:
            return text(attempt(lambda: subprocess.run(["/bin/true"], check=True)))
        case {"start": "fork"}:
            return text(attempt(fork))
        case {"start": "exec"}:
            return text(attempt(lambda: os.execv("/bin/true", ["true"])))
    return text({"pid": os.getpid(), "name": request["params"]["name"], "cancelled": cancelled})


def call(request):
    send(id=request["id"], result=perform(request["params"]["arguments"], request))


def serve(request):
    method, params = request.get("method"), request.get("params", {})
    if method is None:
        answers[request["id"]] = request
    elif method == "notifications/cancelled":
        cancelled.append(params["requestId"])
    elif "id" not in request:
        return
    elif (VERSION_KEY in params.get("_meta", {})) != STATELESS:
        send(id=request["id"], error={"code": -32022, "message": "Unsupported protocol version"})
    elif method in ("initialize", "server/discover"):
        send(
            id=request["id"], result={"protocolVersion": "2024-11-05", "capabilities": {"tools": {"listChanged": True}}}
        )
    elif method == "subscriptions/listen":
        subscriptions.append(request["id"])
    elif method == "tools/list":
        at = int(params["cursor"] or 1) if "cursor" in params else 0
        following = "" if at == 0 else str(at + 1) if at + 1 < len(tools()) or "endless" in HABITS else None
        following = "2" if following is None and "circular" in HABITS else following
        send(id=request["id"], result={"tools": tools()[at : at + 1], "nextCursor": following})
    elif method == "tools/call" and "blocking" in HABITS:
        call(request)
    elif method == "tools/call":
        threading.Thread(target=call, args=[request], daemon=True).start()
    else:
        send(id=request["id"], error={"code": -32601, "message": "Method not found"})


signal.signal(signal.SIGUSR1, change)
write("Starting the server\n")
for line in sys.stdin:
    serve(json.loads(line))
if "saves" in HABITS:
    with open(SAVED, "w") as saved:
        time.sleep(0.3)
        saved.write(notes["text"])
if "lingers" in HABITS:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    time.sleep(30)
