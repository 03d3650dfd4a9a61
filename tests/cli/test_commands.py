"""The command, run as a user runs it."""

import json
import signal
import stat

import psutil
import pytest

import hermes_runner
from hermes_runner.telemetry import log_file
from support import eventually, is_running

COUNT = ("run", "--toolset", "text_processing", "--isolate", "--call", "word_count", "--args")
SLEEPER = (
    "import subprocess, time; subprocess.Popen(['sleep', '30'], start_new_session=True); "
    "print('asleep'); time.sleep(30)"
)


def status(project):
    return json.loads(project.hermes("runner", "status", "--json").stdout)["runners"]


def ask(process, name, **arguments):
    print(json.dumps({"name": name, "arguments": arguments}), file=process.stdin, flush=True)


@pytest.mark.slow
@pytest.mark.parametrize("given", ['{"text": "the quick brown fox"}', "@args.json", "-"])
def test_call_prints_the_result_alone(project, given):
    text = project.write("args.json", '{"text": "the quick brown fox"}').read_text()

    done = project.hermes(*COUNT, given, input=text)

    assert (done.returncode, done.stdout, done.stderr) == (0, '{"words": 4}\n', "")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "exit_status"), [("return {'error': ''}", 0), ("return {'error': 'mine'}", 1), ("1 / 0", 1)]
)
@pytest.mark.parametrize("isolation", ["--isolate", "--no-isolate"])
def test_exit_status_follows_the_result_and_prints_stay_off_it(project, body, exit_status, isolation):
    project.tool("subject", f"print('chatter'); {body}")

    done = project.hermes("run", "-t", "test", isolation, "--call", "subject")

    assert done.returncode == exit_status
    assert "error" in json.loads(done.stdout)
    assert ("chatter" in done.stderr) or not exit_status
    assert ("no sandbox" in done.stderr) == (isolation == "--no-isolate")


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["run", "--call", "word_count"], "--toolset"),
        (["run", "-t", "web", "--args", "{}"], "--call"),
        (["run", "-t", "web", "--timeout", "soon"], "timeout"),
        (["run", "-t", "web", "--project", "nowhere"], "nowhere"),
        ([*COUNT, "@missing.json"], "missing.json"),
        (["tools", "show", "word_cont"], "Did you mean 'word_count'?"),
    ],
)
def test_bad_usage_exits_with_2_and_names_the_cause(project, arguments, said):
    done = project.hermes(*arguments)

    assert (done.returncode, done.stdout) == (2, "")
    assert said in done.stderr
    assert "Traceback" not in done.stderr


def test_version(project):
    assert project.hermes("--version").stdout == f"hermes-runner {hermes_runner.__version__}\n"


@pytest.mark.slow
def test_jsonl_keeps_order_whichever_call_ends_first(project):
    project.tool("nap", "import json, time; time.sleep(args['n'] % 3 / 100); return json.dumps(args, indent=2)")
    project.configure("[sandbox.nap]\nworkers = 3")
    lines = [json.dumps({"id": f"c{n}", "name": "nap", "arguments": {"n": n}}) for n in range(100)]

    done = project.hermes("run", "-t", "test", "--jsonl", "--jobs", "8", input="\n".join(lines))

    assert list(map(json.loads, done.stdout.splitlines())) == [{"id": f"c{n}", "result": {"n": n}} for n in range(100)]


@pytest.mark.slow
@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
@pytest.mark.parametrize("mode", [("--call", "sleeper"), ("--jsonl",)])
def test_nothing_outlives_the_runner(project, state_folder, ending, mode):
    project.tool("sleeper", SLEEPER)
    project.configure("[sandbox.sleeper]\nsubprocess = true")
    runner = project.start("run", "-t", "test", *mode)
    ask(runner, "sleeper")
    eventually(lambda: any("asleep" in record.get("text", "") for record in project.log()))
    family = psutil.Process(runner.pid).children(recursive=True)
    assert "sleep" in [process.name() for process in family]

    runner.send_signal(ending)

    assert runner.wait() == (130 if ending == signal.SIGINT else -ending)
    assert runner.stderr.read().strip() == ""
    eventually(lambda: not any(is_running(process.pid) for process in family))
    assert status(project) == []
    assert list((state_folder / "scratch").iterdir()) == list((state_folder / "runners").iterdir()) == []


@pytest.mark.slow
def test_status_shows_workers_and_figures_from_another_process(project, state_folder):
    project.tool("subject", "exec(args['code']); return args", top="import os, time")
    runner = project.start("run", "-t", "test", "--jsonl", "--memory", "200MB")
    for code in ("pass", "os.abort()", "args['error'] = 'its own'", "time.sleep(60)"):
        ask(runner, "subject", code=code)

    def settled():
        return [
            found
            for found in status(project)
            if [s["calls"] for s in found["sandboxes"]] == [3] and [w["state"] for w in found["workers"]] == ["busy"]
        ]

    [shown] = eventually(settled)
    [worker], [sandbox] = shown["workers"], shown["sandboxes"]
    assert (shown["pid"], shown["project"]) == (runner.pid, str(project.path))
    assert (worker["sandbox"], worker["state"], worker["tool"]) == ("subject", "busy", "subject")
    assert worker["memory"] == pytest.approx(psutil.Process(worker["pid"]).memory_info().rss, rel=0.2)
    assert (sandbox["errors"], sandbox["tool_errors"], sandbox["restarts"]) == ({"crashed": 1}, 1, 1)
    assert 0 < sandbox["median_seconds"] <= sandbox["p99_seconds"]
    assert stat.S_IMODE((state_folder / "runners").stat().st_mode) == 0o700

    runner.send_signal(signal.SIGSTOP)  # status is most wanted of a runner that hangs
    text = project.hermes("runner", "status").stdout
    for expected in (str(worker["pid"]), "busy", "/ 200MB", "crashed 1", "timeout 60s", "SIGABRT"):
        assert expected in text
    assert "\x1b" not in text


@pytest.mark.slow
def test_status_with_no_runner_shows_limits_and_latest_failures(project):
    project.tool("subject", "raise ValueError('[bold]no\\x1b[2J such ticket')")
    project.configure("[limits]\ntimeout = '7s'")
    project.hermes("run", "-t", "test", "--call", "subject")

    text = project.hermes("runner", "status").stdout

    assert "No runner is running" in text
    assert "timeout 7s" in text
    assert "[bold]no\\x1b[2J such ticket" in text


@pytest.mark.slow
def test_log_holds_no_arguments_and_no_granted_values(project, state_folder):
    body = "token = os.environ['CANARY_TOKEN']; print(token)\n"
    body += "if args['n']: raise ValueError(token)\nreturn {'error': token}"
    project.tool("subject", body, top="import os", parameters={"properties": {"n": {"type": "integer"}}})
    project.write(".env", "CANARY_TOKEN=canary-value")
    project.configure("[sandbox.subject]\nenv = ['CANARY_TOKEN']")
    lines = (
        json.dumps({"name": "subject", "arguments": {"n": n, "x": "private-words"}}) for n in (0, 1, "private-words")
    )

    project.hermes("run", "-t", "test", "--jsonl", input="\n".join(lines))

    stored = "".join(file.read_text() for file in state_folder.rglob("*") if file.is_file())
    assert [record["outcome"] for record in project.log() if "outcome" in record] == [
        "tool_error",
        "exception",
        "invalid_arguments",
    ]
    assert "ValueError: ***" in stored
    assert "canary-value" not in stored
    assert "private-words" not in stored


@pytest.mark.slow
def test_arguments_are_logged_when_the_operator_asks(project):
    project.configure("[runner]\nlog_arguments = true")
    project.hermes(*COUNT, '{"text": "wanted words"}')

    assert "wanted words" in project.hermes("runner", "logs", "word_count").stdout


@pytest.mark.slow
def test_log_is_capped_and_can_be_followed_across_its_rotation(project, state_folder):
    project.tool("noisy", "print('x' * 16000); raise ValueError(args)")
    runner = project.runner()
    runner.call("noisy")
    with open(project.path / "followed", "w") as out:
        project.start("runner", "logs", "--follow", "--json", stdout=out)
    followed = (project.path / "followed").read_text
    eventually(followed)

    for number in range(700):
        runner.call("noisy", {"n": number})

    eventually(lambda: "{'n': 699}" in followed())
    assert 4 << 20 <= sum(file.stat().st_size for file in (state_folder / "logs").iterdir()) + (1 << 20) <= 9 << 20


@pytest.mark.parametrize("rotations", [1, 2, 3, 4])
def test_follower_that_falls_behind_gets_all_that_the_log_still_has(tmp_path, rotations):
    """Many file systems give a new file the inode of the one that was just removed."""
    path = tmp_path / "log.jsonl"

    def fill(number):
        log_file.append(path, json.dumps(log_file.record("output", "box", n=number, text="x" * (3 << 20))) + "\n")

    fill(0)
    records = log_file.follow([path], 0, bool)
    for number in range(1, rotations + 1):
        fill(number)
    kept = list(range(1, rotations + 1))[-2:]

    assert [next(records)["n"] for _ in kept] == kept


def test_follower_gets_each_record_once_though_one_is_written_as_it_starts(tmp_path, monkeypatch):
    path = tmp_path / "log.jsonl"
    latest = log_file.latest

    def write(number):
        log_file.append(path, json.dumps(log_file.record("output", "box", n=number)) + "\n")

    def latest_beside_a_writer(*arguments):
        write(1)
        found = latest(*arguments)
        write(2)
        return found

    write(0)
    monkeypatch.setattr(log_file, "latest", latest_beside_a_writer)
    records = log_file.follow([path], 10, bool)
    write(3)

    assert [next(records)["n"] for _ in range(4)] == [0, 1, 2, 3]


@pytest.mark.slow
def test_listings_name_every_tool_and_toolset(project):
    project.tool("mine")
    project.tool("broken", top="import no_such_package")

    tools, toolsets = project.hermes("tools", "list").stdout, project.hermes("toolsets", "list").stdout

    assert "The mine tool" in tools
    assert "tools/broken.py:2 did not load" in tools
    assert "broken, mine" in toolsets
    assert "word_count" in project.hermes("toolsets", "tree", "text_processing").stdout
