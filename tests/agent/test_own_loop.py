"""The example in docs/agents.md, run as it is printed."""

import os
import re
import sys

import pytest

from agent.mock_model import calling, reply
from support import REPOSITORY


@pytest.mark.slow
def test_the_documented_loop_runs_tools_and_survives_bad_calls(project, model):
    example, *_ = re.findall(r"```python\n(.*?)```", (REPOSITORY / "docs/agents.md").read_text("utf-8"), re.DOTALL)
    calls = (calling("word_count", '{"text": "the quick brown fox"}', "a"), calling("word_count", "{}", "b"))
    model.will(reply(None, *calls), reply("Four."))
    variables = {**os.environ, "OPENAI_BASE_URL": model.url, "OPENAI_MODEL": "mock", "no_proxy": "*"}
    process = project.start(project.write("loop.py", example), command=[sys.executable], env=variables)
    assert process.communicate(timeout=100) == ("Four.\n", "")
    counted, refused = model.results()
    assert (counted, refused["error_type"]) == ({"words": 4}, "invalid_arguments")
