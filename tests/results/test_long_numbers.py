"""A number that a float can't hold keeps its digits, wherever in a server's answer it is."""

import json

import pytest

from hermes_runner import strict_json
from hermes_runner.in_worker.mcp.content import as_result
from hermes_runner.results.outcome import Outcome

LONG = "12345678901234567.89"
IMAGE = {"type": "image", "data": "aGk=", "mimeType": "image/png"}


@pytest.mark.parametrize(
    "answer",
    [
        {"content": [IMAGE], "structuredContent": {"n": "@"}},
        {"content": [], "structuredContent": {"error": "no", "n": "@"}},
        {"content": [], "structuredContent": {"n": "@"}, "isError": True},
        {"content": [IMAGE], "structuredContent": {"n": "@"}, "isError": True},
        {"content": [{"type": "new", "n": "@"}]},
    ],
)
def test_in_a_servers_answer(answer):
    result = as_result(json.loads(json.dumps(answer).replace('"@"', LONG), **strict_json.VERBATIM), True)

    assert LONG in result and "e+16" not in result


def test_in_a_part_of_a_multimodal_result():
    assert Outcome(f'{{"_multimodal": true, "content": [{{"n": {LONG}}}]}}').parts == [f'{{"n": {LONG}}}']
