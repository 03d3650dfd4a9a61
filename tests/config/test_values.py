"""Each value of hermes.toml in the ways that people write it."""

import pytest

from hermes_runner import ConfigError
from hermes_runner.config import reader
from hermes_sandbox.policy import MB


def load(project, line):
    project.configure(f"[sandbox.x]\n{line}")
    return reader.load(project.path).sandboxes["x"]


@pytest.mark.parametrize(
    "written", ["512MB", "512 mb", "512M", "512MiB", "0.5GB", ".5g", " 524288 KB ", "536870912B", "512\u00a0MB"]
)
def test_sizes(project, written):
    assert load(project, f'memory = "{written}"') == {"memory": 512 * MB}


@pytest.mark.parametrize(
    ("written", "seconds"),
    [('"500ms"', 0.5), ('"30s"', 30), ('"2m"', 120), ("1.5", 1.5), ('"1.5"', 1.5), ("30", 30), ('"1 Hour"', 3600)],
)
def test_times(project, written, seconds):
    assert load(project, f"timeout = {written}") == {"timeout": seconds}


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("read = 'data'", ("data",)),
        ("write = ['a', 'b c']", ("a", "b c")),
        ("env = 'TOKEN'", ("TOKEN",)),
        ("network = 'API.Example.com:443'", ("api.example.com:443",)),
        ("network = 'public'", ("public",)),
        ("network = true", ("*",)),
        ("network = false", ()),
        ("workers = '4'", 4),
    ],
)
def test_grants(project, line, value):
    assert list(load(project, line).values()) == [value]


def test_choice_may_be_in_capitals(project):
    project.configure("[runner]\nconfinement = 'Best-Effort'")

    assert reader.load(project.path).runner.confinement == "best-effort"


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("memory = 512", 'could be bytes or megabytes. Write "512MB"'),
        ("memory = '512'", "no unit"),
        ("memory = '1MB'", "24MB"),
        ("disk = '1,5GB'", "expected a size"),
        ("output = '-1MB'", "above zero"),
        ("timeout = 0", "above zero"),
        ("timeout = true", "expected a time"),
        ("timeout = nan", "expected a time"),
        ("timeout = inf", "up to 480h"),
        ("timeout = '30MB'", "expected a time"),
        ("workers = 1.5", "whole number"),
        ("subprocess = 'false'", "without quotes"),
        ("network = 'false'", "without quotes"),
        ("network = 'https://example.com/api'", "no scheme"),
        ("read = ''", "some text"),
        ("read = 7", "a list"),
    ],
)
def test_bad_or_ambiguous_value_names_the_file_the_key_and_the_cause(project, line, said):
    with pytest.raises(ConfigError) as raised:
        load(project, line)

    assert str(raised.value).startswith(f"{project.path / 'hermes.toml'}: {line.split()[0]}")
    assert said in str(raised.value)


@pytest.mark.parametrize(
    ("line", "column"),
    [
        ("memory = 512MB", 13),
        ("memory = “512MB”", 10),
        ("memory =\u00a0'512MB'", 9),
        ("env = ['A'，'B']", 11),
        ('read = "data\\docs"', 15),
        ("subprocess = True", 14),
        ("[sandbox.x]", 11),
        ("```", 1),
    ],
)
def test_syntax_error_names_the_line_and_column(project, line, column):
    with pytest.raises(ConfigError, match=f"hermes.toml is not valid TOML: .*line 2, column {column}\\)"):
        load(project, line + "\n")


@pytest.mark.parametrize("line", ["env = ['TOKEN=canary']", "env = {TOKEN = 'canary'}", "env = TOKEN=canary"])
def test_secret_pasted_under_env_is_not_repeated(project, line):
    with pytest.raises(ConfigError) as raised:
        load(project, line)

    assert "canary" not in str(raised.value)
