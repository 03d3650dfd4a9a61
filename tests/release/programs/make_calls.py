"""In the sample project, makes a call for every kind of result and log record. Prints the results, and a status."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from hermes_runner import Runner, get_toolset_info

HERMES = Path(sys.executable).with_name("hermes")
ACTIONS = ["value", "text", "own_error", "nothing", "raise", "read", "flood", "exit", "junk", "fill", "threads", "grow"]


def hermes(*arguments):
    return subprocess.run([HERMES, *arguments], capture_output=True, check=True, text=True).stdout


def eventually(condition):
    deadline = time.monotonic() + 20
    while True:
        value = condition()
        if value:
            return value
        assert time.monotonic() < deadline, f"{condition.__name__} never came true"
        time.sleep(0.05)


def status_while_waiting():
    status = json.loads(hermes("runner", "status", "--json"))
    tools = [worker["tool"] for runner in status["runners"] for worker in runner["workers"]]
    return status if "wait" in tools else None


def idle_plugin_worker():
    for runner in json.loads(hermes("runner", "status", "--json"))["runners"]:
        for worker in runner["workers"]:
            if (runner["pid"], worker["sandbox"], worker["state"]) == (os.getpid(), "hooked", "idle"):
                return worker["pid"]
    return None


def loss_is_logged():
    return any(json.loads(line)["event"] == "lost" for line in hermes("runner", "logs", "--json").splitlines())


def later_results():
    with HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/"
        sandbox = {"concurrency": 2, "http": [f"GET {url}"]}
        config = {"sandbox": {"later": sandbox}, "tool": {"guarded": {"approve": True}}}
        with Runner(toolsets=["later"], config=config) as runner, runner.session("alice") as alice:
            alice.call("fetch", {"url": url})
            return {"refused": alice.call("guarded", {}), "beside": alice.call_many([("fall_together", {})] * 2)[0]}


with ThreadPoolExecutor() as threads, Runner(toolsets=["sample"]) as runner:
    definitions = runner.definitions()
    results = {action: runner.call("act", {"action": action}) for action in ACTIONS}
    results["invalid"] = runner.call("act", {"action": "unlisted"})
    results |= {name: runner.call(name, {}) for name in ("sleep", "spin", "hidden", "broken", "absent")}

    runner.call("hooked", {})
    os.kill(eventually(idle_plugin_worker), signal.SIGKILL)
    eventually(loss_is_logged)

    waiting = threads.submit(runner.call, "wait", {})
    status = eventually(status_while_waiting)
    results["queued"] = runner.call("wait", {})
    runner.close()
    results["closed"] = waiting.result()

if Path("tools/later.py").exists():
    results |= later_results()

results = {name: json.loads(text) for name, text in results.items()}
info = get_toolset_info("sample")
print(json.dumps({"results": results, "status": status, "definitions": definitions, "toolset_info": info}))
