"""A fault storm: `storm.py CALLS [SEED]`. It prints its figures as JSON, and exits with 1 if a promise was broken.

Threads and tasks call tools that crash, hang and overrun, alone in a worker or side by side. Callers cancel, and
workers, keepers and the launcher are killed or stopped. Only this process's own descendants are signalled, and every
misdeed is bounded by itself. Some calls name a session, and none may find a trace of another session. Some make
further calls, which storm_nesting.py plans and checks.
"""

import array
import asyncio
import contextlib
import itertools
import json
import os
import random
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

import psutil
import storm_nesting

from hermes_runner import Runner

TIMEOUT = 1.0
PATIENCE = 30.0  # for the queue, and for a replacement worker to load
THREADS, TASKS = 4, 8
CONCURRENCY = 4
SANDBOXES = {
    "single": "",
    "pooled": "workers = 3",
    "fresh": "fresh = true\nworkers = 2",
    "on_loop": f"concurrency = {CONCURRENCY}",
    "on_threads": f"concurrency = {CONCURRENCY}\nworkers = 2",
}
SHARES = (23, 24, 3, 25, 25)  # of the calls
SHARED = ("on_loop", "on_threads")
NESTED = 0.02  # This share of the calls make others.
SESSIONS = (None, None, None, "alice", "bob", "carol")

TOOL = """
import asyncio, ctypes, mmap, os, time
from hermes_runner import progress
from tools.registry import registry

ledger = os.open(LEDGER, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
memory = set()

def traces(mark):  # It leaves the caller's mark in memory, home and workspace, and returns all that are there.
    memory.add(mark)
    found = set(memory)
    for folder in (os.environ["HOME"], "."):
        os.close(os.open(f"{folder}/{mark}", os.O_CREAT, 0o600))
        found.update(name for name in os.listdir(folder) if name.startswith("mark of"))
    return sorted(found)

def handle(args):
    os.write(ledger, args["id"].to_bytes(4, "little"))
    found = traces(f"mark of {args['session']}")
    exec(args["do"])
    return {"id": args["id"], "traces": found}

async def handle_on_loop(args):
    pause = PAUSES.get(args["do"], 0)
    result = handle({**args, "do": "pass"} if pause else args)
    await asyncio.sleep(pause)
    return result

schema = {"name": NAME, "parameters": {"required": ["id", "do"]}}
registry.register(NAME, "storm", schema, handle_on_loop if NAME == "on_loop" else handle)
"""
# On the event loop these are awaited, and so can be cancelled. Its other misdeeds block the loop.
PAUSES = {"time.sleep(0.02)": 0.02, "time.sleep(19)": 19}
PROGRESS = "progress(str(args['id']))"
# What it does: how many in 100,000 calls, and the errors that it may rightly give.
MISDEEDS = {
    "raise ValueError": (300, {"exception"}),
    "raise SystemExit": (100, {"exception"}),
    "print('x' * 100_000)": (100, {None}),
    "open(SETTINGS)": (100, {"denied"}),
    "ctypes.string_at(0)": (60, {"crashed"}),
    "os._exit(0)": (60, {"crashed"}),
    "args['id'] = 'x' * (2 << 20)": (30, {"output_limit"}),
    "b'x' * (400 << 20)": (30, {"memory_limit"}),
    "os.closerange(3, 64)": (30, {"protocol"}),
    "time.sleep(0.02)": (100, {None}),
    "time.sleep(19)": (10, {"timeout"}),
    "time.sleep(20)": (5, {"timeout"}),
    PROGRESS: (1000, {None}),
    "assert args['padding']": (100, {None}),
    "sum(range(10**9))": (2, {"timeout"}),
}
SURVIVABLE = {None, "exception", "denied", "output_limit"}
DEEDS = ["pass", *MISDEEDS]
WEIGHTS = list(
    itertools.accumulate([100_000 - sum(n for n, _ in MISDEEDS.values()), *(n for n, _ in MISDEEDS.values())])
)


class Storm:
    def __init__(self, runner, nesting, calls, seed):
        self.runner, self.nesting, self.calls, self.seed = runner, nesting, calls, seed
        self.ids = itertools.count()
        self.started = 0
        self.answered = bytearray(calls)
        self.outcomes, self.signals, self.broken = Counter(), Counter(), Counter()
        self.slowest = 0.0
        self.fatal_to_others = 0  # misdeeds that may end a worker which has several calls
        self.memory = []
        self.lock = threading.Lock()
        self.over = threading.Event()

    def plan(self, caller):
        chance = random.Random(f"{self.seed} {caller}")
        while (number := next(self.ids)) < self.calls:
            self.started = number
            if chance.random() < NESTED:
                plan = self.nesting.plan(number, chance.choice(SESSIONS), chance)
                yield chance.choice(["nesting", "execute_code"]), plan, chance
                continue
            [name], [deed] = chance.choices([*SANDBOXES], SHARES), chance.choices(DEEDS, cum_weights=WEIGHTS)
            if name in SHARED and deed == "pass":  # more misdeeds, and enough slow calls for them to meet
                deeds = chance.choices(DEEDS, cum_weights=WEIGHTS, k=3)
                otherwise = "time.sleep(0.02)" if chance.random() < 0.15 else "pass"
                deed = next((each for each in deeds if each != "pass"), otherwise)
            arguments = {"id": number, "do": deed, "padding": "x" * 1_500_000 if "padding" in deed else ""}
            arguments["session"] = chance.choice(SESSIONS)
            if name in SHARED and deed in MISDEEDS and not MISDEEDS[deed][1] <= SURVIVABLE:
                with self.lock:
                    self.fatal_to_others += 1
            yield name, arguments, chance

    @contextlib.contextmanager
    def calling(self, name, arguments, heard):
        """Gives the keywords of the call."""
        keywords = {"session_id": arguments["session"], "on_progress": lambda message, *_: heard.append(message)}
        if name in SANDBOXES:
            yield {**keywords, "arguments": arguments}
            return
        try:
            yield {**keywords, "arguments": self.nesting.request(name, arguments), "task_id": str(arguments["id"])}
        finally:
            self.nesting.note_end(arguments, time.monotonic())

    def judge(self, name, arguments, text, began, heard):
        result, seconds = json.loads(text), time.monotonic() - began
        if name not in SANDBOXES:
            with self.lock:
                self.slowest = max(self.slowest, seconds)
                self.outcomes[f"made other calls: {self.nesting.judge(name, arguments, result)}"] += 1
            return
        kind, rightly = result.get("error_type"), MISDEEDS.get(arguments["do"], (0, {None}))[1]
        # A call that was running when its worker was killed or stopped fails with it.
        struck = (kind == "crashed" and "SIGKILL" in result["error"]) or kind == "timeout"
        # In a shared worker, another call may also end it, block its loop, or leave it dying as this call arrives.
        shared = name in SHARED and kind in ("interrupted", "timeout", "crashed", "protocol", "memory_limit")
        outcome = kind or "ok"
        if kind not in rightly and (struck or shared):
            outcome = f"shared a worker's trouble: {kind}" if shared else "struck by a signal"
        with self.lock:
            self.slowest = max(self.slowest, seconds)
            self.outcomes[outcome] += 1
            if kind is None and heard != ([str(arguments["id"])] if arguments["do"] == PROGRESS else []):
                self.broken["missed its progress, or heard another call's"] += 1
            self.answered[arguments["id"]] = kind is None
            if kind is None and result.pop("traces") != [f"mark of {arguments['session']}"]:
                self.broken["saw another session's memory or files"] += 1
            if arguments["session"]:
                result.pop("session_notice", None)
            if kind is None and result != {"id": arguments["id"]}:
                self.broken["got another call's answer"] += 1
            if kind not in rightly and not struck and not shared:
                self.broken[f"{arguments['do']} gave {result.get('error')}"] += 1

    def from_a_thread(self, caller):
        for name, arguments, _ in self.plan(caller):
            began, heard = time.monotonic(), []
            with self.calling(name, arguments, heard) as keywords:
                text = self.runner.call(name, **keywords)
            self.judge(name, arguments, text, began, heard)

    async def from_a_task(self, caller):
        for name, arguments, chance in self.plan(caller):
            began, heard = time.monotonic(), []
            gives_up = chance.random() < (0.004 if name in SANDBOXES and name not in SHARED else 0.05)
            patience = chance.uniform(0, 0.002 if name in SANDBOXES else 0.05)
            try:
                async with asyncio.timeout(patience if gives_up else None):
                    with self.calling(name, arguments, heard) as keywords:
                        text = await self.runner.acall(name, **keywords)
                    self.judge(name, arguments, text, began, heard)
            except TimeoutError:
                with self.lock:
                    self.outcomes["cancelled by the caller"] += 1

    async def from_tasks(self):
        await asyncio.gather(*(self.from_a_task(f"task {number}") for number in range(TASKS)))

    def sabotage(self):
        chance, me = random.Random(self.seed), psutil.Process()
        at_last_launcher = None  # how many calls had started when one was last struck
        while not self.over.wait(chance.uniform(0.05, 0.4)):
            self.memory.append((self.started, me.memory_info().rss))
            with contextlib.suppress(psutil.NoSuchProcess, IndexError):
                victim = chance.choice([p for p in me.children(recursive=True) if p.status() != psutil.STATUS_ZOMBIE])
                depth = [process.pid for process in victim.parents()].index(me.pid) if me in victim.parents() else None
                # On a loaded machine every launcher would be struck before it had started, and nothing else be tested.
                if depth == 0 and self.started == at_last_launcher:
                    continue
                if depth == 0:
                    at_last_launcher = self.started
                if depth is not None:
                    victim.send_signal(number := chance.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGSTOP]))
                    self.signals[f"{number.name} to a {('launcher', 'keeper', 'worker', 'worker')[depth]}"] += 1

    def blow(self):
        callers = [threading.Thread(target=self.from_a_thread, args=[number]) for number in range(THREADS)]
        saboteur = threading.Thread(target=self.sabotage)
        for thread in (saboteur, *callers):
            thread.start()
        asyncio.run(self.from_tasks())
        for thread in callers:
            thread.join()
        self.over.set()
        saboteur.join()


def write_project(folder):
    (folder / "tools").mkdir()
    sections = [f"[limits]\ntimeout = {TIMEOUT}\nmemory = '128MB'\n[runner]\nqueue_timeout = {PATIENCE}"]
    paths = f"LEDGER = '{folder}/ledger/runs'\nSETTINGS = '{folder}/hermes.toml'"
    for name, more in SANDBOXES.items():
        (folder / f"tools/{name}.py").write_text(f"NAME = {name!r}\nPAUSES = {PAUSES}\n{paths}\n{TOOL}")
        sections.append(f"[sandbox.{name}]\nwrite = ['ledger']\nworkspace = true\n{more}")
    (folder / "hermes.toml").write_text("\n".join([*sections, storm_nesting.write_tools(folder)]))
    (folder / "toolsets.py").write_text(f"TOOLSETS['storm'] = {{'tools': {[*SANDBOXES, 'nesting', 'lingering']}}}")


def leftovers(folder, descriptors):
    """Processes are found by their working folder or their parent, since an orphan is no longer a descendant."""
    me, processes = psutil.Process(), []
    for process in psutil.process_iter(["cwd", "ppid"]):
        if process.info["ppid"] == me.pid or (process.info["cwd"] or "").startswith(str(folder)):
            processes.append(process.pid)
    found = {
        "processes": len(processes),
        "descriptors": me.num_fds() - descriptors,
        "threads": me.num_threads() - 1,
        "scratch folders and status files": len([*folder.glob("state/scratch/*"), *folder.glob("state/runners/*")]),
    }
    return {f"{name} were left": count for name, count in found.items() if count}


def main(calls, seed=0):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        os.environ["HERMES_RUNNER_HOME"] = str(folder / "state")
        write_project(folder)
        descriptors, began = psutil.Process().num_fds(), time.monotonic()
        nesting = storm_nesting.Nesting(calls, folder / "ledger")
        with Runner(folder, ["storm", "code_execution"], on_event=nesting.on_event) as runner:
            storm = Storm(runner, nesting, calls, seed)
            storm.blow()
        seconds, broken = time.monotonic() - began, storm.broken
        give_up = time.monotonic() + 5
        while (left := leftovers(folder, descriptors)) and time.monotonic() < give_up:
            time.sleep(0.05)
        broken.update(left)
        runs = Counter(array.array("I", (folder / "ledger/runs").read_bytes()))
        nesting.finish(runs)
        broken.update(nesting.broken)
        logged = [json.loads(line) for file in folder.glob("state/logs/*") for line in file.read_text().splitlines()]
    broken["ran twice"] = sum(count > 1 for count in runs.values())
    broken["answered without running"] = sum(done and number not in runs for number, done in enumerate(storm.answered))
    broken["never returned"] = calls - storm.outcomes.total()
    broken["outlasted its deadline"] = int(storm.slowest > TIMEOUT + PATIENCE)
    # A signal fails at most the call that it strikes, though one to the launcher or a template may strike none.
    broken["more calls were struck than signals sent"] = int(
        storm.outcomes["struck by a signal"] > storm.signals.total()
    )
    in_trouble = sum(count for outcome, count in storm.outcomes.items() if outcome.startswith("shared"))
    broken["more calls failed with their worker than it can hold"] = int(
        in_trouble > CONCURRENCY * (storm.fatal_to_others + storm.signals.total())
    )
    settled = [size / 2**20 for started, size in storm.memory if started >= 100_000]
    fifth = len(settled) // 5
    early, late = (sorted(part)[fifth // 2] if fifth else None for part in (settled[:fifth], settled[-fifth:]))
    broken["memory grew"] = int(bool(fifth) and late > early + 4)
    figures = {
        "calls": calls,
        "seconds": round(seconds),
        "outcomes": storm.outcomes,
        "inner calls": +nesting.outcomes,
        "signals": storm.signals,
        "slowest call, with its wait in the queue": round(storm.slowest, 2),
        "log records kept": len(logged),
        "median MB in the first and last fifth after 100,000 calls": [early, late],
        "broken": +broken,
    }
    print(json.dumps(figures, indent=2))
    return bool(+broken)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
