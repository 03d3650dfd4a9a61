"""`hermes tools new` writes a working tool and its test, and only ever adds to toolsets.py."""

import codecs
import dataclasses
import json
import os
import stat

import pytest

from hermes_runner.authoring import scaffold
from hermes_runner.config import reader
from hermes_runner.loading import inspection

ENTRY = 'TOOLSETS["mine"] = {"tools": ["a"]}  # é\n'
APPENDED = '\nTOOLSETS["mine"] = {**TOOLSETS["mine"], "tools": [*TOOLSETS["mine"]["tools"], "fresh"]}\n'
WAYS = {
    "empty_tuple": "TOOLSETS['mine'] = dict(tools=())",
    "annotated": 'TOOLSETS: dict = {"other": {"tools": ["a"]}, "mine": {"description": "Mine", "tools": {"b"}}}',
    "function": "from toolsets import create_custom_toolset\ncreate_custom_toolset('mine', 'Mine', tools=['a'])",
    "empty_file": "",
    "only_a_comment": "# nothing yet",
    "own_dict_without_it": "TOOLSETS = {'other': {'tools': ['a']}}",
    "imported": "from toolsets import TOOLSETS\nTOOLSETS['mine'] = {'description': 'Mine', 'includes': ['web']}",
    "single_string": "TOOLSETS['mine'] = {'tools': 'abc'}",
    "none": "TOOLSETS['mine'] = {'tools': None}",
    "shared_list": "BOTH = ['a']\nTOOLSETS['mine'] = {'tools': BOTH}\nTOOLSETS['other'] = {'tools': BOTH}",
    "shared_entry": "TOOLSETS['mine'] = {'tools': ['a']}\nTOOLSETS['other'] = TOOLSETS['mine']",
    "loop": "for name in ('mine', 'other'):\n    TOOLSETS[name] = {'tools': (name + '_tool',)}",
    "defined_twice": "TOOLSETS['mine'] = {'tools': ['a']}\nif False:\n    TOOLSETS['mine'] = {'tools': ['b']}",
    "merged": "TOOLSETS |= {'mine': {'tools': [*TOOLSETS['web']['tools']]}}",
    "main_block": "TOOLSETS['mine'] = {'tools': sorted('ab')}\nif __name__ == '__main__':\n    print(TOOLSETS)",
}
SAVED_AS = {
    "clean": str.encode,
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: codecs.BOM_UTF8 + text.encode(),
    "latin_1": lambda text: f"# -*- coding: latin-1 -*-\n{text}".encode("latin-1"),
    "gbk": lambda text: (
        f"#!/usr/bin/env python\r\n# coding=gbk 中文\r\n{text.replace(chr(10), chr(13) + chr(10))}".encode("gbk")
    ),
}


def toolsets(project):
    found = inspection.read_graph(reader.load(project.path)).toolsets
    return {name: dataclasses.replace(entry, tools=set(entry.tools)) for name, entry in found.items()}


def add(project, toolset="mine"):
    scaffold.new_tool(reader.load(project.path), "fresh", toolset)


def everything_in(project):
    return {path: path.is_file() and path.read_bytes() for path in project.path.rglob("*")}


@pytest.mark.slow
def test_tool_works_and_its_test_passes_in_an_empty_folder(project, run_pytest):
    made = project.hermes("tools", "new", "ticket-search", "--toolset", "支持")

    assert (made.returncode, made.stderr) == (0, "")
    called = project.hermes("run", "-t", "支持", "--call", "ticket-search", "--args", '{"text": "hi"}')
    assert (json.loads(called.stdout), called.stderr) == ({"text": "hi"}, "")
    assert project.hermes("toolsets", "validate").returncode == 0
    assert "= 2 passed in " in run_pytest().stdout
    assert not (project.path / "toolsets.py").exists()


@pytest.mark.slow
def test_name_need_not_be_one_that_a_function_can_have(project):
    names = ["2fa", "import", "tool"]

    for name in names:
        scaffold.new_tool(reader.load(project.path), name, "mine")

    runner = project.runner(["mine"])
    assert [runner.call(name, {"text": "hi"}) for name in names] == ['{"text": "hi"}'] * 3


@pytest.mark.slow
@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
def test_one_statement_is_appended_in_the_files_encoding_and_line_endings(project, save):
    file = project.write("toolsets.py", save(ENTRY))

    add(project)

    assert file.read_bytes() == save(ENTRY + APPENDED)


@pytest.mark.slow
def test_name_that_the_encoding_lacks_is_escaped(project):
    project.write("toolsets.py", SAVED_AS["latin_1"]("TOOLSETS['\\u5de5\\u5177'] = {'tools': []}  # é\n"))

    add(project, "工具")

    assert toolsets(project)["工具"].tools == {"fresh"}


@pytest.mark.slow
@pytest.mark.parametrize("text", WAYS.values(), ids=WAYS)
def test_only_the_chosen_toolset_changes_however_the_file_is_written(project, text):
    file = project.write("toolsets.py", text)
    before = toolsets(project)

    add(project)

    after = toolsets(project)
    assert after.pop("mine").tools == {"fresh", *getattr(before.pop("mine", None), "tools", ())}
    assert after == before
    assert file.read_text().startswith(text)


@pytest.mark.slow
@pytest.mark.parametrize("text", [None, "TOOLSETS = {'other': {'tools': []}}\n"])
def test_builtin_toolset_is_extended_and_copied_only_into_a_dict_of_the_files_own(project, text):
    builtin = toolsets(project)["text_processing"]
    if text:
        project.write("toolsets.py", text)

    add(project, "text_processing")

    assert toolsets(project)["text_processing"] == dataclasses.replace(builtin, tools={*builtin.tools, "fresh"})
    assert ("word_count" in (project.path / "toolsets.py").read_text()) == bool(text)


@pytest.mark.slow
def test_toolset_that_a_plugin_made_keeps_the_plugins_tools(project):
    project.write("plugins/theirs/__init__.py", "def register(ctx):\n    ctx.register_tool('a', 'mine', {}, dict)")

    add(project)

    assert toolsets(project)["mine"].tools == {"a", "fresh"}


@pytest.mark.slow
def test_tool_that_is_listed_already_and_a_test_written_first_are_left_alone(project):
    project.list("fresh", toolset="my_tools")
    project.write("tests/test_fresh.py", "# mine")
    before = everything_in(project)

    assert project.hermes("tools", "new", "fresh").returncode == 0
    assert everything_in(project).items() > before.items()


@pytest.mark.slow
def test_link_and_mode_of_toolsets_py_survive(project):
    real = project.write("shared/sets.py", "TOOLSETS['mine'] = {'tools': []}\n")
    real.chmod(0o640)
    (project.path / "toolsets.py").symlink_to(real)

    add(project)

    assert (project.path / "toolsets.py").is_symlink()
    assert ("fresh" in real.read_text(), stat.S_IMODE(real.stat().st_mode)) == (True, 0o640)
    assert os.listdir(real.parent) == ["sets.py"]


@pytest.mark.slow
def test_tools_made_at_the_same_time_are_all_listed(project):
    project.hermes("init")
    project.list("greet", toolset="my_tools")

    running = [project.start("tools", "new", f"tool_{number}") for number in range(4)]

    assert [process.wait() for process in running] == [0] * 4
    assert toolsets(project)["my_tools"].tools == {"greet", "tool_0", "tool_1", "tool_2", "tool_3"}


@pytest.mark.slow
def test_replacing_a_builtin_file_is_said(project):
    made = project.hermes("tools", "new", "word_count")

    assert "replaces the built-in word_count" in made.stdout
    assert project.hermes("toolsets", "validate").returncode == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["taken"], "tools/taken.py already exists"),
        (["inside"], "already exists, in tools/other.py"),
        (["theirs"], "the place of plugins/theirs"),
        (["web"], "the place of the built-in tools/web.py"),
        (["registry"], "never be loaded"),
        (["my tool"], "'my_tool'"),
        (["../escape"], "'escape'"),
        (["counter.py"], "'counter'"),
        (["计数"], "ASCII"),
        (["fine", "-t", "all"], "every toolset"),
        (["fine", "-t", "billing"], "only the tools of [sandbox.billing]"),
        (["fine", "-t", "a,b"], "Give one name"),
        (["fine", "-t", ""], "Give one name"),
    ],
)
def test_unusable_name_is_refused_and_nothing_changes(project, arguments, said):
    project.tool("taken")
    project.tool("inside").rename(project.path / "tools/other.py")
    project.write("plugins/theirs/__init__.py", "def register(ctx): pass")
    project.configure("[sandbox.billing]\nimport = ['shlex:quote']")
    before = everything_in(project)

    made = project.hermes("tools", "new", *arguments)

    assert made.returncode == 2
    assert said in made.stderr
    assert everything_in(project) == before


@pytest.mark.slow
@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"\nTOOLSETS = {", "toolsets.py:2"),
        (b"TOOLSETS['mine'] = ['a']", "not a dict"),
        ("TOOLSETS = {}".encode("utf-16"), "UTF-16"),
        (b"class Fixed(dict):\n    __setitem__ = None\nTOOLSETS = Fixed(mine={})", 'Add "fresh" to its tools'),
    ],
)
def test_toolsets_py_that_cannot_take_it_is_explained_and_nothing_changes(project, content, said):
    project.write("toolsets.py", content)
    before = everything_in(project)

    made = project.hermes("tools", "new", "fresh", "-t", "mine")

    assert made.returncode == 2
    assert said in made.stderr
    assert everything_in(project) == before
