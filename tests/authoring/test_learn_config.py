"""`hermes tools learn` changes a sandbox's grants in hermes.toml, and nothing else there."""

import pytest

from hermes_runner.authoring.learning import config_edit
from hermes_runner.authoring.learning.proposals import KeyChange
from hermes_runner.errors import RunnerError

CHANGES = [KeyChange("read", added=("b",)), KeyChange("subprocess", True)]
GRANTS = {"read": ["a", "b"], "subprocess": True}
NEW = '[sandbox.t]\nread = ["a", "b"]\nsubprocess = true\n'
LAYOUTS = {
    "empty": ("", NEW),
    "no_last_newline": ("# mine", f"# mine\n\n{NEW}"),
    "other_sandbox": ("[sandbox.u]\n# Limits\n[limits]\n", f"[sandbox.u]\n# Limits\n[limits]\n\n{NEW}"),
    "comments": (
        "[sandbox.t]  # t\nread = ['a']  # why\n\n# Limits\n[limits]\n",
        "[sandbox.t]  # t\nread = ['a', \"b\"]  # why\nsubprocess = true\n\n# Limits\n[limits]\n",
    ),
    "long_list": (
        '[sandbox.t]\nsubprocess = false # no\nread = [\n  "a",  # why\n]\n',
        '[sandbox.t]\nsubprocess = true # no\nread = [\n  "a",  # why\n  "b",\n]\n',
    ),
    "one_string": ('[sandbox.t]\nread = "a" # why\n', '[sandbox.t]\nread = ["a", "b"] # why\nsubprocess = true\n'),
    "inline": ('[sandbox]\nt = {read = "a"} # t\n', '[sandbox]\nt = {read = ["a", "b"], subprocess = true} # t\n'),
    "all_inline": ("sandbox = {u = {}}\n", 'sandbox = {u = {}, t = {read = ["a", "b"], subprocess = true}}\n'),
    "dotted": (
        'sandbox.t.read = ["a"]\n[limits]\n',
        'sandbox.t.read = ["a", "b"]\nsandbox.t.subprocess = true\n[limits]\n',
    ),
    "dotted_twice": (
        '[sandbox]\nt.read = "a"\nu.fresh = true\nt.workers = 2\n',
        '[sandbox]\nt.read = ["a", "b"]\nt.subprocess = true\nu.fresh = true\nt.workers = 2\n',
    ),
    "dotted_at_top": (
        'sandbox.t.read = "a"\nsandbox.t.workers = 2\nlimits.cpu = 5\n',
        'sandbox.t.read = ["a", "b"]\nsandbox.t.subprocess = true\nsandbox.t.workers = 2\nlimits.cpu = 5\n',
    ),
    "scattered": (
        '[sandbox.u]\n[limits]\n[sandbox.t]\nread = ["a"]\n[model]\n[sandbox.v]\n',
        f"[sandbox.u]\n[limits]\n{NEW}[model]\n[sandbox.v]\n",
    ),
    "subtable": (
        '[sandbox.t]\nread = ["a"]\n\n[sandbox.t.set_env]\nA = "1"\n',
        f'{NEW}\n[sandbox.t.set_env]\nA = "1"\n',
    ),
    "only_subtable": ('[sandbox.t.set_env]\nA = "1"\n', f'{NEW}\n[sandbox.t.set_env]\nA = "1"\n'),
}


def edited(tmp_path, data):
    file = tmp_path / "hermes.toml"
    file.write_bytes(data)
    config_edit.write(file, "t", CHANGES, GRANTS)
    return file.read_bytes()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_is_kept(tmp_path, layout):
    before, after = LAYOUTS[layout]

    text = edited(tmp_path, before.encode()).decode()

    assert text.replace(", ", ",") == after.replace(", ", ",")  # tomlkit's versions space an inline table differently


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("ending", ["\r\n", "\r"])
def test_byte_order_mark_and_line_endings_are_kept(tmp_path, encoding, ending):
    before, after = (f"\ufeff# é\n{text}".replace("\n", ending).encode(encoding) for text in LAYOUTS["comments"])

    assert edited(tmp_path, before) == after


def test_mixed_line_endings_stay_mixed(tmp_path):
    assert edited(tmp_path, b"# a\n# b\r\n") == b"# a\n# b\r\n\n" + NEW.encode()


def test_link_and_mode_are_kept(tmp_path):
    real, link = tmp_path / "real.toml", tmp_path / "hermes.toml"
    real.touch(0o600)
    link.symlink_to(real)

    config_edit.write(link, "t", CHANGES, GRANTS)

    assert (link.is_symlink(), real.read_text(), real.stat().st_mode & 0o777) == (True, NEW, 0o600)


def test_file_that_cannot_be_edited_is_left_and_the_grants_are_shown(tmp_path):
    with pytest.raises(RunnerError) as raised:
        edited(tmp_path, b"[broken")

    assert NEW in str(raised.value)
    assert (tmp_path / "hermes.toml").read_bytes() == b"[broken"
