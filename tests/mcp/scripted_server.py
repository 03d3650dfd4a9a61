"""A stdio MCP server that says what its script, a JSON file, and each call's arguments tell it to."""

import json
import os
import queue
import sys
import threading
import time
from pathlib import Path

SCRIPT = json.loads(Path(sys.argv[1]).read_text())
IS_STATELESS = "server/discover" in SCRIPT
INFO = "io.modelcontextprotocol/serverInfo"
writing = threading.Lock()
answers = queue.SimpleQueue()
heard = []


def send(**message):
    with writing:
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def answer(request, members):
    if IS_STATELESS and "result" in members:
        result = {"resultType": "complete", **members["result"]}
        if request["method"] not in ("tools/call", "prompts/get", "completion/complete"):
            result |= {"ttlMs": 0, "cacheScope": "private"}
        members = {"result": {**result, "_meta": {**result.get("_meta", {}), INFO: SCRIPT["info"]}}}
    send(id=request["id"], **members)


def relist(names):
    SCRIPT["tools/list"] = {"result": {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in names]}}
    send(method="notifications/tools/list_changed")


def perform(request):
    params = request["params"]
    arguments = params.get("arguments", {})
    for notification in arguments.get("before", ()):
        send(**notification)
    if "lists" in arguments:
        relist(arguments["lists"])
    if "exit" in arguments:
        os._exit(1)
    for step in arguments.get("progress", ()):
        send(method="notifications/progress", params={"progressToken": params["_meta"]["progressToken"], **step})
    report = {"heard": heard, "pid": os.getpid(), **params}
    if "ask" in arguments and not IS_STATELESS:
        send(id="question", method="elicitation/create", params=arguments["ask"])
        report = answers.get()
    elif "ask" in arguments:
        if "inputResponses" not in params:
            questions = {arguments.get("key", "name"): {"method": "elicitation/create", "params": arguments["ask"]}}
            answer(request, {"result": {"resultType": "input_required", "inputRequests": questions}})
            return
        report = {"result": params["inputResponses"].popitem()[1]}
    answer(request, arguments.get("answer", {"result": {"content": [], "structuredContent": report}}))
    if "after" in arguments:
        time.sleep(0.2)  # The call is over by then.
    if "lists after" in arguments:
        time.sleep(0.2)
        relist(arguments["lists after"])
    for notification in arguments.get("after", ()):
        send(**notification)


def serve(request):
    method, params = request.get("method"), request.get("params", {})
    subject = params.get("cursor") or params.get("uri") or params.get("name") or params.get("level")
    if method == SCRIPT.get("dies of", ""):
        os._exit(1)
    if method is None:
        answers.put(request)
    elif method == "tools/call":
        threading.Thread(target=perform, args=[request], daemon=True).start()
    elif "id" in request and method != "subscriptions/listen":
        heard.append([method, subject])
        unknown = {"error": {"code": -32601, "message": "Method not found"}}
        answer(request, SCRIPT.get(f"{method} {subject}") or SCRIPT.get(method) or unknown)


if "waits for" in SCRIPT:
    give_up = time.monotonic() + 100
    while not os.path.exists(SCRIPT["waits for"]) and time.monotonic() < give_up:
        time.sleep(0.02)
if "needs" in SCRIPT and not os.path.exists(SCRIPT["needs"]):
    sys.exit("It is not there yet.")
for notification in SCRIPT.get("begins with", ()):
    send(**notification)
for line in sys.stdin:
    serve(json.loads(line))
