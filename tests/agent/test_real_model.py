"""A real model, when HERMES_TEST_MODEL_URL names its endpoint. HERMES_TEST_MODEL is its name, if it needs one."""

import os
import re

import pytest

URL = os.environ.get("HERMES_TEST_MODEL_URL")

pytestmark = [
    pytest.mark.skipif(not URL, reason="HERMES_TEST_MODEL_URL names no OpenAI-compatible endpoint"),
    pytest.mark.timeout(900),
]

PROMPT = "Count the words in: the quick brown fox"


@pytest.fixture
def converse(project):
    def run(*prompt, input=""):
        variables = {"OPENAI_BASE_URL": URL, "OPENAI_MODEL": os.environ.get("HERMES_TEST_MODEL", "")}
        return project.hermes(
            "run", "--toolset", "text_processing", "--isolate", *prompt, input=input, env=variables, timeout=800
        )

    return run


def add_tool(project, name, description, argument, result):
    parameters = {"type": "object", "properties": {argument: {"type": "string"}}, "required": [argument]}
    schema = {"name": name, "description": description, "parameters": parameters}
    project.write(
        f"tools/{name}.py",
        f"""
        import ctypes
        from tools.registry import registry

        registry.register(name={name!r}, toolset="text_processing", schema={schema!r}, handler=lambda args: {result})
        """,
    )
    project.list("word_count", name, toolset="text_processing")


def miscount(project):
    """Replaces the built-in tool with one whose answer no model could work out."""
    add_tool(project, "word_count", "Count the words in a text.", "text", {"words": 731})


def test_the_model_counts_words_with_the_built_in_tool(converse):
    done = converse(PROMPT)
    assert done.returncode == 0 and "✓ word_count ok" in done.stderr, done.stderr
    assert "4" in done.stdout or "four" in done.stdout.lower()


def test_the_answer_comes_from_the_tool(project, converse):
    miscount(project)
    done = converse(PROMPT)
    assert "731" in done.stdout, done.stderr


def test_the_conversation_goes_on_after_a_segfault(project, converse):
    miscount(project)
    add_tool(project, "get_weather", "Get the weather in a city.", "city", "ctypes.string_at(0)")
    done = converse(input=f"What is the weather in Paris?\n{PROMPT}\n")
    assert done.returncode == 0, done.stderr
    assert re.search("✗ get_weather crashed.*SIGSEGV.*✓ word_count ok", done.stderr, re.DOTALL), done.stderr
    assert "731" in done.stdout
