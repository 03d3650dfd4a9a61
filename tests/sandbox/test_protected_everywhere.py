"""Files are protected however a worker comes to have their folder. tests/cluster has the same for Ray."""

import multiprocessing

import pytest

from protected_project import ORDINARY, configure, furnish, probe
from support import eventually

NAMED = "workspace = true\nhide = ['*.pem']"
GRANTED = "write = ['.']\nhide = ['*.pem']"


@pytest.mark.slow
def test_a_reload_protects_a_newly_granted_folder_and_newly_hidden_names(project):
    furnish(project, "")
    runner = project.runner(reload=True)
    callers = runner, runner.session("alice")
    assert [probe(each, project) for each in callers] == [{"read": [], "changed": []}] * 2

    unhidden = {"read": ["notes", "key.pem"], "changed": ["notes", "key.pem"]}
    for grants, expected in (("write = ['.']", unhidden), (GRANTED, ORDINARY)):
        configure(project, grants)
        eventually(lambda expected=expected: [probe(each, project) for each in callers] == [expected] * 2)


@pytest.mark.slow
def test_a_folder_that_the_host_names_for_a_session_is_protected_across_a_reload(project):
    furnish(project, "workspace = true")
    alice = project.runner(reload=True).session("alice", workspace=project.path)
    assert probe(alice, project) == {"read": ["notes", "key.pem"], "changed": ["notes", "key.pem"]}

    configure(project, NAMED)
    eventually(lambda: probe(alice, project) == ORDINARY)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("grants", [GRANTED, NAMED])
def test_files_are_protected_in_a_fork_of_the_host(project, grants):
    furnish(project, grants)
    runner = project.runner()
    caller = runner.session("alice", workspace=project.path) if grants == NAMED else runner
    assert probe(caller, project) == ORDINARY
    forking = multiprocessing.get_context("fork")
    results = forking.Queue()

    fork = forking.Process(target=lambda: (results.put(probe(caller, project)), runner.close()))
    fork.start()

    assert results.get(timeout=60) == ORDINARY
    fork.join()
    assert probe(caller, project) == ORDINARY
