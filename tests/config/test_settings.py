"""Which setting wins, and what is said of a misplaced one."""

import json
import random

import pytest

from hermes_runner import ConfigError
from hermes_runner.config import reader
from hermes_sandbox.policy import GB, KB, MB, Limits

LAYERS = "[limits]\ntimeout = 0.4\n", "[sandbox.slow]\ntimeout = 0.3\n", "[tool.slow]\ntimeout = 0.2\n"


def test_defaults_are_the_documented_ones(project):
    assert reader.load(project.path).limits_for("any", "any") == Limits(60, 60, 20, 512 * MB, MB, 16 * MB, GB, 64, 256)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("layers", "flags", "winner"),
    [(1, [], "400ms"), (2, [], "300ms"), (3, [], "200ms"), (3, ["--timeout", "500ms"], "500ms")],
)
def test_flag_beats_tool_beats_sandbox_beats_limits(project, layers, flags, winner):
    project.tool("slow", "import time; time.sleep(20)")
    project.configure("".join(reversed(LAYERS[:layers])))

    done = project.hermes("run", "-t", "test", *flags, "--call", "slow")

    assert f"its {winner} timeout" in json.loads(done.stdout)["error"]


def test_section_changes_only_its_own_keys_for_its_own_sandbox(project):
    project.configure("[limits]\ncpu = 5\n[sandbox.a]\nmemory = '1GB'\n[tool.one]\noutput = '1KB'")

    settings = reader.load(project.path)

    assert settings.limits_for("a", "one") == Limits(cpu=5, memory=GB, output=KB)
    assert settings.limits_for("b", "two") == Limits(cpu=5)


def test_confinement_flag_beats_the_file(project):
    project.configure("[runner]\nconfinement = 'best-effort'")

    assert reader.load(project.path, confinement="strict").runner.confinement == "strict"


def test_config_replaces_the_projects_file_and_its_paths_are_the_projects(project):
    project.configure("[limits]\ncpu = 5")
    other = project.write("deploy/other.toml", "[limits]\ntimeout = 7")

    settings = reader.load(project.path, other)

    assert settings.limits_for() == Limits(timeout=7)
    assert settings.path("data") == str(project.path / "data")


def test_project_is_the_flag_then_the_variable_then_the_current_folder(project, tmp_path, monkeypatch):
    monkeypatch.chdir(project.write("here/file", "").parent)
    assert reader.load().project == project.path / "here"
    monkeypatch.setenv("HERMES_PROJECT", str(tmp_path))
    assert reader.load().project == tmp_path
    assert reader.load(project.path).project == project.path


def test_environment_beats_dotenv_unless_it_is_empty(project, monkeypatch):
    project.write(".env", "BOTH=file\nexport EMPTY='a b'  # note\nONLY = pa$word#1\n")
    monkeypatch.setenv("BOTH", "environment")
    monkeypatch.setenv("EMPTY", "")

    values = map(reader.load(project.path).variable, ["BOTH", "EMPTY", "ONLY", "NEITHER"])

    assert list(values) == ["environment", "a b", "pa$word#1", None]


def test_dotenv_expands_variables_except_in_single_quotes(project):
    project.write(".env", "FIRST=a\nBARE=${FIRST}b\nDOUBLE=\"${FIRST}c\"\n\nexport SINGLE = 'p${FIRST}${w}d'")

    values = map(reader.load(project.path).variable, ["BARE", "DOUBLE", "SINGLE"])

    assert list(values) == ["ab", "ac", "p${FIRST}${w}d"]


@pytest.mark.parametrize("line", ["WANTED: s3cret", 'WANTED="s3cret', "set WANTED=s3cret", '$env:WANTED = "s3cret"'])
def test_unreadable_dotenv_line_is_named_only_when_its_variable_is_wanted(project, caplog, line):
    project.write(".env", f"BEFORE=1\n\n{line}\nAFTER=2\n")
    settings = reader.load(project.path)

    assert list(map(settings.variable, ["BEFORE", "AFTER", "WANT"])) == ["1", "2", None]
    assert not caplog.records
    with pytest.raises(ConfigError, match=r"\.env, line 3: WANTED can't be read") as raised:
        settings.variable("WANTED")
    assert "s3cret" not in str(raised.value)


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("A=pa${s3cret}word", "not set above it"),
        ('A="pa${s3cret}word"', "not set above it"),
        (r'A="s3cret\new"', "may not start an escape"),
        (r'A="s3cret\\x"', "may not start an escape"),
        ("A=s3cret #1", "may not start a comment"),
        ('A="s3cret"#1', "may not start a comment"),
        ('A="s3cret', "close any quotes"),
        ("A:s3cret", "Write A=value"),
        ("A+=s3cret", "Write A=value"),
        ("\ufeffA=s3cret", "Write A=value"),
    ],
)
def test_dotenv_value_in_doubt_is_refused_and_no_earlier_one_stands_in(project, line, said):
    project.write(".env", f"A=old\n{line}\nUSES=${{A}}\nOTHER=1")
    settings = reader.load(project.path)

    with pytest.raises(ConfigError, match=f"line 2: A can't be read.*{said}") as raised:
        settings.variable("A")
    assert "s3cret" not in str(raised.value)
    with pytest.raises(ConfigError, match=r"line 3: USES .* from line 2"):
        settings.variable("USES")
    assert settings.variable("OTHER") == "1"


@pytest.mark.parametrize(
    ("text", "value"),
    [
        (r"A=C:\new\table", r"C:\new\table"),
        (r"A='\\server\new' # it's a share", r"\\server\new"),
        (r'A="{\"a\": \"b #c\"}"', '{"a": "b #c"}'),
        (r'A="-----BEGIN KEY-----\nabc\n"', "-----BEGIN KEY-----\nabc\n"),
        ('A="one\r\ntwo"', "one\ntwo"),
        ("B='x${y}'\nA=${B}${NOT_SET:-z}", "x${y}z"),
        ('A="unclosed\nA=mended', "mended"),
    ],
)
def test_dotenv_values(project, text, value):
    project.write(".env", text.encode())

    assert reader.load(project.path).variable("A") == value


@pytest.mark.slow
def test_dotenv_value_arrives_as_written_or_is_refused(project):
    rng, arrived = random.Random(3), 0
    for _ in range(1000):
        middle = rng.choices(["\\", "n", "t", "$", "${no_such}", "{", "}", "#x", " ", "=", "é", "%", "`"], k=4)
        value, quote = f"p{''.join(middle)}d", rng.choice(["", "'", '"'])
        project.write(".env", f"A={quote}{value}{quote}\n")
        try:
            assert reader.load(project.path).variable("A") == value
            arrived += 1
        except ConfigError:
            assert quote != "'"
    assert arrived > 600


def test_hash_inside_a_value_that_is_json_is_no_comment(project):
    project.write(".env", 'A={"a": "b # c"}\n')

    with pytest.raises(ConfigError, match="single quotes"):
        reader.load(project.path).variable("A")


def test_utf16_appended_to_dotenv_is_named_as_the_cause(project):
    project.write(".env", b"BEFORE=1\n" + "WANTED=x\r\n".encode("utf-16-le"))

    with pytest.raises(ConfigError, match=r"\.env, line 2: .* PowerShell"):
        reader.load(project.path).variable("WANTED")


def test_section_named_with_the_files_ending_is_told_to_drop_it(project):
    project.configure("[sandbox.tickets.py]\nenv = 'TOKEN'")

    with pytest.raises(ConfigError, match=r"\[sandbox\.tickets\.py\] should be \[sandbox\.tickets\],"):
        reader.load(project.path)


def test_builtins_grants_can_be_replaced_and_are_not_inherited(project):
    project.configure("[sandbox.terminal]\nsubprocess = false")
    settings = reader.load(project.path)

    assert settings.config_for("terminal", builtin=True).write == ("workspace",)
    assert not settings.config_for("terminal", builtin=True).subprocess
    assert settings.config_for("web", builtin=False).network == ()


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("[limits]\ntimout = 1", "Did you mean 'timeout'?"),
        ("[limit]", "Did you mean 'limits'?"),
        ("[tools.x]", "Did you mean 'tool'?"),
        ("[runner]\nconfinement = 'best_effort'", "Did you mean 'best-effort'?"),
        ("timeout = 1", "It belongs under [limits]"),
        ("[tool.x]\nnetwork = true", "It belongs under [sandbox.NAME]"),
        ("[sandbox]\nread = 'data'", "needs the sandbox's name"),
        ("[[sandbox.x]]", "needs the sandbox's name"),
        ("limits = 3", "must be a section"),
        ("[sandbox.x]\nfresh = true\nhome = 'h'", "both fresh and home"),
    ],
)
def test_misplaced_or_misspelt_key_gets_the_fix(project, text, said):
    project.configure(text)

    with pytest.raises(ConfigError) as raised:
        reader.load(project.path)

    assert said in str(raised.value)


def test_all_mistakes_stop_the_run_together(project):
    project.configure("[limits]\nmemory = 512\ntimout = 1")

    done = project.hermes("run", "-t", "all", "--cpu", "fast", "--call", "word_count")

    assert (done.returncode, done.stdout, done.stderr.count("error: ")) == (2, "", 3)


@pytest.mark.slow
@pytest.mark.parametrize("flag", ["--config", "--project"])
def test_missing_file_or_folder_is_an_error(project, flag):
    done = project.hermes("toolsets", "list", flag, "missing")

    assert done.returncode == 2
    assert str(project.path / "missing") in done.stderr


def test_section_that_matches_nothing_is_a_warning(project):
    project.tool("tickets")
    project.configure("[sandbox.ticket]\n[tool.tikets]")

    assert project.runner().call("tickets") == "{}"
    assert [warning.endswith("Did you mean 'tickets'?") for warning in project.warnings] == [True, True]
