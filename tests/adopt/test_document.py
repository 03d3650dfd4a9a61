import copy
import os
import random

import pytest

from client_files import WRITERS
from hermes_runner.adopt.document import Document
from hermes_runner.adopt.syntaxes import JSON, TOML, YAML
from hermes_runner.errors import ConfigError, RunnerError

WORDS = [
    "npx",
    "-y",
    "true",
    "",
    "a b",
    'say "hi"',
    "it's",
    "# no comment",
    "// nor this",
    "x,]",
    "${A:-b}",
    "é😀",
    "\\",
]
NAMES = ["files", "my server", "a.b", "команда", "command", "yes"]
ADDED = {"MOVED": "tok'en\"", "ON": "${input:key}"}


def generated(rng):
    servers = {}
    for name in rng.sample(NAMES, 3):
        entry = servers[name] = {"command": rng.choice(["npx", "/usr/bin/node"])}
        extras = {
            "args": rng.choices(WORDS, k=rng.randrange(4)),
            "env": {key: rng.choice(WORDS) for key in rng.sample(["PATH", "API_TOKEN", "command"], rng.randrange(4))},
            "timeout": 30,
        }
        entry |= {key: value for key, value in extras.items() if rng.random() < 0.7}
    return {"servers": servers, "command": "npx", "other": {"args": ["-y"], "ratio": 1.5}}


@pytest.mark.parametrize("syntax", [JSON, TOML, YAML], ids=lambda syntax: syntax.name)
@pytest.mark.parametrize("seeds", [range(3), pytest.param(range(3, 20), marks=pytest.mark.slow)], ids=["few", "more"])
def test_changes_mean_what_was_asked_and_taking_them_back_gives_the_same_bytes(tmp_path, syntax, seeds):
    file = tmp_path / "config"
    for seed in seeds:
        rng = random.Random(seed)
        original = WRITERS[syntax.name](generated(rng), rng)
        file.write_bytes(original)
        document = Document(file, syntax)
        expected, changes = copy.deepcopy(document.data), {}
        for name, entry in expected["servers"].items():
            wanted = {("command",): "/opt/hermes-runner", ("args",): ["serve", *rng.choices(WORDS, k=2)]}
            wanted |= {("env", key): value for key, value in ADDED.items() if rng.random() < 0.6}
            changes[name] = []
            if "PATH" in entry.get("env", {}):
                changes[name].append(document.rename(("servers", name), ("env", "PATH"), "ITS_PATH"))
                entry["env"]["ITS_PATH"] = entry["env"].pop("PATH")
            changes[name] += [document.put(("servers", name), keys, value) for keys, value in wanted.items()]
            for keys, value in wanted.items():
                (entry.setdefault("env", {}) if keys[1:] else entry)[keys[-1]] = value
        document.save()

        document = Document(file, syntax)
        assert document.data == expected, seed
        for name in rng.sample(list(changes), len(changes)):
            for change in reversed(changes[name]):
                document.take_back(("servers", name), change)
        document.save()
        assert file.read_bytes() == original, seed


def edited(tmp_path, syntax, text, *wanted):
    file = tmp_path / "config"
    file.write_text(text)
    document = Document(file, syntax)
    changes = [document.put(("s",), keys, value) for keys, value in wanted]
    document.save()
    result = file.read_text()
    document = Document(file, syntax)
    for change in reversed(changes):
        document.take_back(("s",), change)
    document.save()
    assert file.read_text() == text
    return result


@pytest.mark.parametrize(
    ("syntax", "before", "after"),
    [
        (
            JSON,
            '{"s": {\n  // why\n  "command": "x", // this\n  "env": {"A": "1"},\n}}',
            '{"s": {\n  // why\n  "command": "y", // this\n  "args": ["z"],\n  "env": {"B": "2", "A": "1"},\n}}',
        ),
        (
            TOML,
            "[s]\ncommand = 'x'  # this\nenv.A = '1'\n\n# next\n[t]\n",
            '[s]\ncommand = "y"  # this\nargs = ["z"]\nenv.A = \'1\'\nenv.B = "2"\n\n# next\n[t]\n',
        ),
        (
            YAML,
            "s:\n  command: x  # this\n  args:\n  - a\n  # about env\n  env:\n    A: '1'\n# end\n",
            's:\n  command: "y"  # this\n  args: ["z"]\n  # about env\n  env:\n    A: \'1\'\n    B: "2"\n# end\n',
        ),
    ],
    ids=["JSON", "TOML", "YAML"],
)
def test_comments_stay_beside_what_they_are_about(tmp_path, syntax, before, after):
    assert edited(tmp_path, syntax, before, (("command",), "y"), (("args",), ["z"]), (("env", "B"), "2")) == after


def test_what_a_yaml_entry_borrows_is_changed_for_it_alone(tmp_path):
    shared = "base: &base {command: x}\nvariables: &variables {A: b}\ns:\n  <<: *base\n"
    wanted = (("command",), "y"), (("args",), ["z"]), (("env", "C"), "d")
    result = edited(tmp_path, YAML, f"{shared}  args:\n  env: *variables\n", *wanted)
    assert result == f'{shared}  args: ["z"]\n  env: {{"A": "b", "C": "d"}}\n  command: "y"\n'


def test_what_a_yaml_entry_lends_is_not_changed(tmp_path):
    with pytest.raises(RunnerError, match="command can't be changed alone"):
        edited(tmp_path, YAML, "s: &s {command: x}\nt: *s\n", (("command",), "y"))


@pytest.mark.parametrize(
    ("syntax", "text", "complaint"),
    [
        (JSON, '/* two\nlines */ {\n"a": "hunter2"\n"b": 1}', r"Expecting ',' delimiter \(at line 4, column 1\)"),
        (JSON, '["hunter2"]', "is not a client's configuration"),
        (TOML, "a = 1\nb = hunter2\n", r"Invalid value \(at line 2, column 5\)"),
        (YAML, "a: 1\nb: *hunter2\n", r"undefined alias \(at line 2, column 4\)"),
        (YAML, "a: 1\nb: hunter2: x\n", r"not allowed here \(at line 2"),
        (YAML, "a: 1\nb: hunter2\x01\n", r"not allowed \(at line 2\)"),
    ],
)
def test_a_malformed_file_gets_its_line_and_the_cause_and_is_not_quoted(tmp_path, syntax, text, complaint):
    (tmp_path / "config").write_text(text)
    with pytest.raises(ConfigError, match=complaint) as caught:
        Document(tmp_path / "config", syntax)
    assert "hunter2" not in str(caught.value).replace(str(tmp_path), "")


def test_a_link_stays_a_link_and_its_file_keeps_its_mode(tmp_path):
    real, link = tmp_path / "real.json", tmp_path / "link.json"
    real.write_text('{"s": {"command": "x"}}')
    real.chmod(0o640)
    link.symlink_to(real.name)
    document = Document(link, JSON)
    document.put(("s",), ("command",), "y")
    document.save()
    assert (link.is_symlink(), real.stat().st_mode & 0o777) == (True, 0o640)
    assert real.read_text() == '{"s": {"command": "y"}}'
    assert sorted(os.listdir(tmp_path)) == ["link.json", "real.json"]


def test_a_file_that_changed_meanwhile_is_not_overwritten(tmp_path):
    file = tmp_path / "config.json"
    file.write_text('{"s": {"command": "x"}}')
    document = Document(file, JSON)
    document.put(("s",), ("command",), "y")
    file.write_text('{"s": {"command": "z"}}')
    with pytest.raises(RunnerError, match="has just been changed"):
        document.save()
    assert file.read_text() == '{"s": {"command": "z"}}'
