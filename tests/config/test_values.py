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


PATH_KEYS = [f"[sandbox.x]\n{key}" for key in ("read", "write", "python_path", "sockets", "home", "cwd")]
PATH_KEYS += [f"[runner]\n{key}" for key in ("tool_dirs", "workspace", "ca_bundle")]


@pytest.mark.parametrize(
    ("written", "said"),
    [
        ('"${workspaceFolder}"', "'${workspaceFolder}' is not expanded"),
        ('"$HOME/out"', "'$HOME' is not expanded"),
        ('"out-$(date)"', "'$(date)' is not expanded"),
        ('"%APPDATA%/out"', "'%APPDATA%' is not expanded"),
        ('"data/*.csv"', "'*' is not expanded"),
        (r'"out\new"', r"'\n' is a control character"),
        (r'"out\Users"', "Put / between folders"),
        (r'"out\data"', "Put / between folders"),
        (r"'out\new'", "Put / between them"),
        ('"C:/out"', "doesn't start a path"),
        ('"\u202aout"', "invisible"),
        ('"out "', "Remove the space"),
        ('"~no-such-user/out"', "is no user's home"),
    ],
)
def test_path_that_would_name_something_else_is_refused_under_every_key(project, written, said):
    for line in (*(f"{key} = {written}" for key in PATH_KEYS), f"[sandbox.x]\ncommand = [{written}]"):
        project.configure(line)
        with pytest.raises(ConfigError) as raised:
            reader.load(project.path)
        assert said in str(raised.value)


@pytest.mark.parametrize("written", ["~/a b", "./~draft", "50% off", "a%20b%20c", "US$", "$5", "[id]", "数据", "a:b"])
def test_unusual_path_is_kept(project, written):
    assert load(project, f"read = '{written}'") == {"read": (written,)}


def test_editors_variable_is_refused_in_a_command_and_a_shells_is_not(project):
    assert load(project, "command = ['sh', '-c', 'run ${HOME}']")["command"][2] == "run ${HOME}"
    for line in ("command = ['serve', '${workspaceFolder}/docs']", "set_env = { KEY = '${input:key}' }"):
        with pytest.raises(ConfigError, match="an editor's variable"):
            load(project, line)


@pytest.mark.parametrize(("line", "said"), [("read =\u00a0'a'", "00A0"), ("read = “a”", "201C")])
def test_pasted_space_or_quote_is_named(project, line, said):
    with pytest.raises(ConfigError, match=rf"line 2.*U\+{said}"):
        load(project, line)
