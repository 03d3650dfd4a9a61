"""A stdio MCP server that says what its script, a JSON file, and each call's arguments tell it to."""

import json
import os
import queue
import sys
import threading
import time
from pathlib import Path

SCRIPT = json.loads(Path(sys.argv[1]).read_text())
writing = threading.Lock()
answers = queue.SimpleQueue()
heard = []


def send(**message):
    with writing:
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def perform(request):
    arguments = request["params"].get("arguments", {})
    for notification in arguments.get("before", ()):
        send(**notification)
    if "exit" in arguments:
        os._exit(1)
    if "ask" in arguments:
        send(id="question", method="elicitation/create", params=arguments["ask"])
    report = answers.get() if "ask" in arguments else {"heard": heard, "pid": os.getpid(), **request["params"]}
    send(id=request["id"], **arguments.get("answer", {"result": {"content": [], "structuredContent": report}}))
    for notification in arguments.get("after", ()):
        time.sleep(0.1)  # The call is over by then.
        send(**notification)


def serve(request):
    method, params = request.get("method"), request.get("params", {})
    subject = params.get("cursor") or params.get("uri") or params.get("name") or params.get("level")
    if method is None:
        answers.put(request)
    elif method == "tools/call":
        threading.Thread(target=perform, args=[request], daemon=True).start()
    elif "id" in request:
        heard.append([method, subject])
        unknown = {"error": {"code": -32601, "message": "Method not found"}}
        send(id=request["id"], **SCRIPT.get(f"{method} {subject}") or SCRIPT.get(method) or unknown)


for line in sys.stdin:
    serve(json.loads(line))
