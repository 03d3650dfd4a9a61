"""Reads [session, arguments] pairs, and prints what the tool `stored` gives for each. No arguments means to forget."""

import json
import sys

from hermes_runner import Runner

results = []
with Runner(toolsets=["mine"]) as runner:
    for session, arguments in json.load(sys.stdin):
        if arguments is None:
            runner.session(session).forget()
        else:
            results.append(json.loads(runner.call("stored", arguments, session_id=session)))
print(json.dumps(results))
