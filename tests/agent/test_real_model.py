"""A real model, when HERMES_TEST_MODEL_URL names its endpoint. HERMES_TEST_MODEL is its name, if it needs one."""

import os
import secrets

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


def replace_word_count(project, body):
    project.write(
        "tools/word_count.py",
        f"""
        import ctypes
        from tools.registry import registry

        def count(args):
            {body}

        text = {{"type": "string", "description": "The text to count."}}
        parameters = {{"type": "object", "properties": {{"text": text}}, "required": ["text"]}}
        schema = {{"name": "word_count", "description": "Count the words in a text.", "parameters": parameters}}
        registry.register(name="word_count", toolset="text_processing", schema=schema, handler=count)
        """,
    )


def test_the_model_counts_words_with_the_built_in_tool(converse):
    done = converse(PROMPT)
    assert done.returncode == 0 and "✓ word_count ok" in done.stderr, done.stderr
    assert "4" in done.stdout or "four" in done.stdout.lower()


def test_the_answer_comes_from_the_tool(project, converse):
    unguessable = 100 + secrets.randbelow(900)
    replace_word_count(project, f"return {{'words': {unguessable}}}")
    done = converse(PROMPT)
    assert str(unguessable) in done.stdout, done.stderr


def test_the_conversation_goes_on_after_a_segfault(project, converse):
    replace_word_count(project, "return ctypes.string_at(0) if 'fox' in args['text'] else {'words': 731}")
    done = converse(input=f"{PROMPT}\nUse word_count to count the words in: a lazy dog sleeps\n")
    assert done.returncode == 0, done.stderr
    crash, success = done.stderr.find("✗ word_count crashed"), done.stderr.rfind("✓ word_count ok")
    assert 0 <= crash < success and "SIGSEGV" in done.stderr, done.stderr
    assert "731" in done.stdout
