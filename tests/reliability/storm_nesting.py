"""The storm's calls that make other calls, from a tool file or from `execute_code`, and what must hold of those."""

import array
import json
import struct
from collections import Counter, defaultdict

LEAVES = ("single", "pooled", "fresh", "on_loop", "on_threads", "lingering")  # One outer call calls each at most once.
LINGERS = 4.0
GRACE = 2.0  # for a cancelled call's worker to be ended

NEST = """
import os, threading, time
from hermes_runner import ToolError, call_tool

def nest(args):
    if args["depth"] > 1:
        return call_tool("nesting", {**args, "depth": args["depth"] - 1})
    results = {}
    def make(name, arguments):
        try:
            results[name] = call_tool(name, arguments)
        except ToolError as error:
            results[name] = error.result
    threads = [threading.Thread(target=make, args=each, daemon=True) for each in args["inner"].items()]
    for thread in threads:
        thread.start()
        if args["then"] == "take turns":
            thread.join()
    if args["then"] in ("leave", "crash"):
        give_up = time.monotonic() + args["patience"]
        while not os.path.exists(args["inner"]["lingering"]["began"]) and time.monotonic() < give_up:
            time.sleep(0.005)
        return {} if args["then"] == "leave" else os._exit(1)
    for thread in threads:
        thread.join()
    return results
"""
_TOOL = (
    f"{NEST}\nfrom tools.registry import registry\nregistry.register('nesting', 'storm', {{'name': 'nesting'}}, nest)"
)
# It would outlast any outer call. It notes that it has begun, and when it ends.
_LINGERING = """
import os, struct, time
from tools.registry import registry

def handle(args):
    open(args["began"], "w").close()
    time.sleep({seconds})
    with open({late!r}, "ab") as file:
        file.write(struct.pack("Id", args["outer"], time.monotonic()))

registry.register("lingering", "storm", dict(name="lingering"), handle)
"""
_SECTIONS = """
[sandbox.nesting]
calls = true
workers = 2
read = ["ledger"]
[sandbox.code]
read = ["ledger"]
[sandbox.lingering]
write = ["ledger"]
timeout = 20
"""
_DEEDS = {"pass": None, "time.sleep(0.02)": None, "raise ValueError": "exception"}
_MANNERS = {"take turns": 40, "wait for all": 35, "leave": 20, "crash": 4, "time out": 1}
_TROUBLES = {"crashed", "timeout", "interrupted", "protocol", "memory_limit"}  # These come from the rest of the storm.


def write_tools(folder):
    """Returns their part of hermes.toml."""
    (folder / "tools/nesting.py").write_text(_TOOL)
    (folder / "tools/lingering.py").write_text(_LINGERING.format(seconds=LINGERS, late=f"{folder}/ledger/late"))
    (folder / "ledger").mkdir()
    return _SECTIONS


class Nesting:
    """An outer call's number is its `task_id`, which its inner calls inherit. Their numbers follow the storm's."""

    def __init__(self, calls, ledger):
        self.calls, self._ledger = calls, ledger
        self.broken, self.outcomes = Counter(), Counter()
        self._ended = array.array("d", bytes(8 * calls))  # when each outer call came back
        self._recorded = bytearray(calls)  # It has a bit for each of LEAVES, and one for the outer call.
        self._answered = bytearray(calls)
        self._records = defaultdict(list)  # of the inner calls whose outer calls have none yet

    def plan(self, number, session, chance):
        [then] = chance.choices([*_MANNERS], _MANNERS.values())
        inner = {
            name: {"id": self._id(number, name), "do": chance.choice([*_DEEDS]), "session": session}
            for name in chance.sample(LEAVES[:-1], chance.randint(1, 3))
        }
        if then in ("leave", "crash", "time out"):
            inner["lingering"] = {"outer": number, "began": f"{self._ledger}/began-{number}"}
        patience, depth = chance.choice([0, 0.01, 0.8, 0.8]), chance.choice([1, 1, 2])
        return {"id": number, "session": session, "inner": inner, "then": then, "patience": patience, "depth": depth}

    def _id(self, number, name):
        return self.calls + number * len(LEAVES) + LEAVES.index(name)

    @staticmethod
    def request(name, plan):
        return plan if name == "nesting" else {"code": f"{NEST}\nimport json\nprint(json.dumps(nest({plan!r})))"}

    def note_end(self, plan, now):
        self._ended[plan["id"]] = now

    def judge(self, name, plan, result):
        """Returns the outer call's outcome."""
        if kind := result.get("error_type"):
            was_passed_on = kind == "exception" and plan["depth"] > 1 and "ToolError" in result["error"]
            if kind not in _TROUBLES and not was_passed_on:
                self.broken[f"{name} gave {result['error']}"] += 1
            return kind
        results = json.loads(result["output"]) if name == "execute_code" else result
        results.pop("session_notice", None)
        if results.keys() != (set() if plan["then"] == "leave" else plan["inner"].keys()):
            self.broken["lost an inner call's result"] += 1
        for leaf, got in results.items():
            arguments, kind = plan["inner"][leaf], got and got.get("error_type")
            self._answered[plan["id"]] |= 1 << LEAVES.index(leaf)
            self.outcomes[kind or "ok"] += 1
            if kind in _TROUBLES or leaf == "lingering":
                continue
            if kind != _DEEDS[arguments["do"]]:
                self.broken[f"an inner {arguments['do']} gave {got}"] += 1
            elif not kind and got != {"id": arguments["id"], "traces": [f"mark of {plan['session']}"]}:
                self.broken["an inner call got another's answer, or another session's worker"] += 1
        return "ok"

    def on_event(self, event):
        if event["event"] != "call" or "task_id" not in event:
            self.broken["an inner call's record has no task"] += "parent_id" in event
            return
        number = int(event["task_id"])
        if self._recorded[number]:
            self.broken["a record came after its outer call's"] += 1
        elif "parent_id" in event:
            self._records[number].append(event)
        else:
            self._check_family(number, event, self._records.pop(number, []))

    def _check_family(self, number, outer, records):
        parent = outer["call_id"]
        self._recorded[number] = 1 << len(LEAVES)
        self.broken["an inner call has two records"] += len(records) - len({each["tool"] for each in records})
        for record in reversed(records):  # A call in the middle ends after those that it made.
            self.broken["a record has the wrong parent or session"] += record["parent_id"] != parent or record.get(
                "session"
            ) != outer.get("session")
            if record["tool"] == "nesting":
                parent = record["call_id"]
            else:
                self._recorded[number] |= 1 << LEAVES.index(record["tool"])
                self.outcomes["cancelled with its outer call"] += record["outcome"] == "cancelled"

    def finish(self, runs):
        """Takes the numbers of all the calls that ran."""
        late = (self._ledger / "late").read_bytes() if (self._ledger / "late").exists() else b""
        self.outcomes["running when its outer call ended"] = len([*self._ledger.glob("began-*")])
        for inner in (each for each in runs if each >= self.calls):
            number, leaf = divmod(inner - self.calls, len(LEAVES))
            self.broken["an inner call ran with no record"] += not self._recorded[number] & 1 << leaf
        self.broken["an inner call was answered with no record"] = sum(
            bool(answered & ~recorded) for answered, recorded in zip(self._answered, self._recorded, strict=True)
        )
        self.broken["an inner call's parent has no record"] = len(self._records)
        self.broken["an inner call ran on after its outer call"] = sum(
            time > self._ended[number] + GRACE for number, time in struct.iter_unpack("Id", late)
        )
