import pytest

from agent.mock_model import calling, reply
from support import HERMES
from terminal import Terminal


@pytest.mark.slow
def test_the_person_answers_for_each_call_and_the_model_learns_of_a_no(project, model):
    project.tool("erase")
    project.configure("[tool.erase]\napprove = true\n")
    model.will(reply(None, calling("erase", '{"n": 1}', "a"), calling("erase", '{"n": 2}', "b")), reply("Finished."))
    terminal = Terminal(project, [*HERMES, "run", "-t", "test", *model.flags, "Erase both."])
    for n, answer in ((1, "y"), (2, "n")):
        terminal.expect("needs approval to run")
        assert terminal.expect("[y/N] ").split() == f'with these arguments: {{ "n": {n} }} Run erase?'.split()
        terminal.type(f"{answer}\n")
    terminal.expect("Finished.")
    approved, declined = model.results()
    assert (approved, declined["error_type"]) == ({"n": 1}, "not_approved")
    terminal.close()
