import contextlib

import pytest

from agent.mock_model import MockModel


@pytest.fixture
def model():
    with contextlib.closing(MockModel()) as made:
        yield made


@pytest.fixture
def ask(project, model):
    """Runs one prompt against the mock, with a tool `echo` that counts its calls."""
    project.tool(
        "echo", "return {'got': args, 'call': next(calls)}", top="from itertools import count\ncalls = count(1)"
    )

    def run(*flags, prompt="Go.", **options):
        return project.hermes("run", "--toolset", "test", *model.flags, *flags, *filter(None, [prompt]), **options)

    return run
