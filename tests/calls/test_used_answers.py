"""One yes to a pause is one run."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from hermes_runner.calls import used_answers
from hermes_runner.calls.caller import Answer, Caller
from hermes_runner.project import state


def paused(project):
    project.tool("delete")
    project.configure("[tool.delete]\napprove = true")
    runner = project.runner()
    pause = runner.outcome("delete", {}, Caller(can_pause=True)).pause
    return runner, Caller(answer=Answer(True, pause.terms))


@pytest.mark.slow
def test_runners_that_resume_at_once_run_it_once(project):
    runner, yes = paused(project)

    with ThreadPoolExecutor(6) as threads:
        outcomes = threads.map(lambda each: each.outcome("delete", {}, yes).label, [runner, project.runner()] * 3)

    assert sorted(outcomes) == ["not_approved"] * 5 + ["ok"]


def test_yes_that_cannot_be_recorded_runs_nothing(project):
    runner, yes = paused(project)
    file = state.usual().used_answers(project.path)
    file.write_text("This is no database.")

    assert json.loads(runner.outcome("delete", {}, yes).text)["error_type"] == "not_approved"
    assert str(file) in project.warnings[-1]


def test_no_key_is_used_twice_though_few_are_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(used_answers, "KEPT", 5)
    chance, used = random.Random(1), []

    for latest in range(10, 70):
        key = str(latest - chance.randrange(10)).zfill(2)
        expected = key not in used and sum(each > key for each in used) < 5
        assert used_answers.use(tmp_path / "used", key) == expected
        used += [key] * expected
