"""Choosing the model, and keeping its key."""

import contextlib

import pytest

from agent.mock_model import MockModel, calling, http, reply
from hermes_runner.agent import endpoint
from hermes_runner.config import reader

KEY = "sk-made-up-for-this-test"


@pytest.mark.slow
def test_a_prompt_with_no_model_says_how_to_set_one(project):
    done = project.hermes("run", "-t", "text_processing", "Count these")
    assert (done.returncode, done.stdout) == (2, "")
    assert all(word in done.stderr for word in ("Ollama", "llama.cpp", "--base-url", "[model]", "--call"))
    assert "OLLAMA_CONTEXT_LENGTH" in done.stderr


def test_with_no_prompt_and_no_model_it_is_the_console(project):
    done = project.hermes("run", "-t", "text_processing", input='word_count text="a b"\n', env={"OPENAI_API_KEY": KEY})
    assert done.stdout == '{"words": 2}\n'


@pytest.mark.slow
def test_flags_beat_the_file_which_beats_variables(project, model):
    def used(*flags):
        model.will(reply("Done."))
        project.hermes("run", "-t", "text_processing", *flags, "Go.", env=variables)
        return model.requests[-1]["model"], model.paths[-1]

    variables = {"OPENAI_MODEL": "variable", "OPENAI_BASE_URL": f"{model.url}/variable"}
    assert used() == ("variable", "/v1/variable/chat/completions")
    project.configure(f'[model]\nname = "file"\nbase_url = "{model.url}/file/"')
    assert used() == ("file", "/v1/file/chat/completions")
    flags = ("--model", "flag", "--base-url", f"{model.url}/chat/completions?api-version=1")
    assert used(*flags) == ("flag", "/v1/chat/completions?api-version=1")


@pytest.mark.slow
def test_reload_changes_the_model_for_the_next_prompt(project, model):
    project.configure(f'[model]\nname = "first"\nbase_url = "{model.url}"')
    model.will(reply("One."), reply("Two."))
    process = project.start("run", "-t", "text_processing", "--reload")
    print("Go.", file=process.stdin, flush=True)
    assert process.stdout.readline() == "One.\n"

    project.configure(f'[model]\nname = "second"\nbase_url = "{model.url}"')
    assert any("Reloaded" in line for line in iter(process.stderr.readline, ""))
    process.communicate("Again.\n")

    assert [request["model"] for request in model.requests] == ["first", "second"]


@pytest.mark.slow
def test_a_local_server_needs_no_name_and_no_key(project, model):
    model.will(reply("Done."))
    assert project.hermes("run", "-t", "text_processing", "--base-url", model.url, "Go.").stdout == "Done.\n"
    assert "model" not in model.requests[0] and "Authorization" not in model.headers[0]


def test_a_name_and_a_key_alone_mean_openai(project):
    project.write(".env", f"OPENAI_API_KEY={KEY}")
    found = endpoint.find(reader.load(project.path), "some-model")
    assert str(found) == "https://api.openai.com/v1" and KEY not in repr(found)


@pytest.mark.slow
def test_the_key_can_have_another_name_and_live_in_dotenv(project, model, ask):
    project.configure('[model]\napi_key_env = "OTHER_KEY"')
    project.write(".env", f"OTHER_KEY={KEY}")
    model.will(reply("Done."))
    ask(env={"OPENAI_API_KEY": "not-this-one"})
    assert model.headers[0]["Authorization"] == f"Bearer {KEY}"


@pytest.mark.slow
def test_the_key_reaches_no_worker_no_log_and_no_message(project, model, ask, state_folder):
    project.tool("variables", "print(os.environ); return dict(os.environ)", top="import os")
    project.configure("[runner]\nlog_arguments = true")
    quoting = {"error": {"message": f"Incorrect key: {KEY}"}}
    model.will(reply(None, calling("variables")), http(503, quoting), http(401, quoting))
    done = ask(env={"OPENAI_API_KEY": KEY})
    assert model.headers[0]["Authorization"] == f"Bearer {KEY}"
    assert "HOME" in model.results()[0] and KEY not in str(model.requests)
    assert done.stderr.count("Incorrect key: ***") == 2 and KEY not in done.stderr
    stored = b"".join(path.read_bytes() for path in state_folder.rglob("*") if path.is_file())
    assert b"variables" in stored and KEY.encode() not in stored


@pytest.mark.slow
def test_credentials_in_the_url_are_not_shown(model, ask):
    model.will(http(400, "no"))
    done = ask("--base-url", model.url.replace("//", f"//user:{KEY}@") + f"?key={KEY}")
    assert f"{model.url} answered" in done.stderr and KEY not in done.stderr


@pytest.mark.slow
def test_a_local_server_is_reached_without_the_proxy(model, ask):
    model.will(reply("Done."))
    with contextlib.closing(MockModel()) as proxy:
        done = ask(env={"http_proxy": proxy.url.removesuffix("/v1"), "no_proxy": "", "NO_PROXY": ""})
    assert (done.stdout, proxy.requests) == ("Done.\n", [])


# Flags, hermes.toml's [model], the key, and a part of the message.
MISTAKES = {
    "no_scheme": (["--base-url", "localhost:0/v1"], "", "", "must look like http://"),
    "bad_port": (["--base-url", "http://localhost:port/v1"], "", "", "must look like http://"),
    "key_with_a_line_break": ([], "", f"{KEY}\nmore", "Copy the key again"),
    "key_in_place_of_its_variable": ([], f'api_key_env = "{KEY}"', "", "api_key_env names"),
    "prompt_with_call": (["--call", "echo"], "", "", "take no prompt"),
    "prompt_with_jsonl": (["--jsonl"], "", "", "take no prompt"),
    "no_turns": (["--max-turns", "0"], "", "", "--max-turns"),
}


@pytest.mark.parametrize(("flags", "section", "key", "shown"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_exits_2_before_any_request(project, model, ask, flags, section, key, shown):
    project.configure(f"[model]\n{section}")
    done = ask(*flags, env={"OPENAI_API_KEY": key})
    assert (done.returncode, model.requests) == (2, [])
    assert shown in done.stderr and KEY not in done.stderr


def test_a_blank_prompt_is_refused(ask):
    done = ask(prompt=" ")
    assert done.returncode == 2 and "prompt is empty" in done.stderr


@pytest.mark.slow
def test_a_name_with_no_server_and_no_key_is_refused(project):
    done = project.hermes("run", "-t", "text_processing", "--model", "qwen3", input="")
    assert done.returncode == 2 and "qwen3 has no server" in done.stderr


@pytest.mark.slow
def test_one_call_imports_nothing_of_the_conversation(project):
    arguments = ("run", "-t", "text_processing", "--call", "word_count", "--args", '{"text": "a"}')
    imported = project.hermes(*arguments, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "hermes_runner.calls.dispatcher" in imported
    assert not any(f" {name}\n" in imported for name in ("hermes_runner.agent", "httpx", "rich", "asyncio", "mcp"))
