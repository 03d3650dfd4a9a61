import functools
import os
import threading

import pytest

from support import call


@pytest.fixture
def use(project, workspace):
    runner = project.runner("file")
    return lambda tool, **arguments: call(runner, tool, arguments)


def read_all(use, path, **options):
    pages = [use("read_file", path=path, **options)]
    while "next_offset" in (last := pages[-1]):
        pages.append(
            use("read_file", path=path, offset=last["next_offset"], column=last.get("next_column", 1), **options)
        )
    return [page["content"] for page in pages]


def test_what_is_written_is_read_back_exactly(use, workspace):
    text = "第一行\r\nsecond\rstill second\n\nno newline at the end"

    assert use("write_file", path="新/b/c.txt", content=text) == {
        "path": "新/b/c.txt",
        "bytes_written": len(text.encode()),
    }
    assert (workspace / "新/b/c.txt").read_bytes() == text.encode()
    assert use("read_file", path=str(workspace / "新/b/c.txt")) == {"content": text}
    assert use("read_file", path="新/../新/b/c.txt", offset=2.0, limit="2") == {
        "content": "second\rstill second\n\n",
        "next_offset": 4,
    }


def test_empty_file_and_offset_past_the_end(use):
    use("write_file", path="empty", content="")
    use("write_file", path="two", content="a\nb\n")

    assert use("read_file", path="empty") == {"content": ""}
    assert use("read_file", path="two", limit=2) == {"content": "a\nb\n"}
    assert "ends at line 2" in use("read_file", path="two", offset=3)["error"]


@pytest.mark.parametrize(
    "text",
    ["".join(f"line {n}\n" for n in range(150_000)), "short\n" + "汉\x01" * 400_000 + "\nend", "\x01" * 200_000],
    ids=["many_lines", "one_long_line", "two_pages_exactly"],
)
def test_pages_fit_the_output_limit_and_add_up_to_the_file(use, workspace, text):
    (workspace / "big").write_text(text)

    pages = read_all(use, "big", limit=10**9)

    assert len(pages) > 1
    assert "".join(pages) == text


def test_file_larger_than_the_memory_limit_can_be_read_and_searched(project, workspace):
    with open(workspace / "log", "w") as file:
        file.writelines(["x" * (1 << 20)] * 100 + ["\nthe end\n"])
    runner = project.runner("file", memory="64MB")

    assert call(runner, "read_file", {"path": "log", "offset": 2}) == {"content": "the end\n"}
    assert call(runner, "search_files", {"pattern": "end"})["matches"] == [
        {"path": "log", "line": 2, "text": "the end"}
    ]


def test_text_that_is_not_utf8_is_read_with_a_note(use, workspace):
    (workspace / "old").write_bytes("café".encode("latin-1"))

    result = use("read_file", path="old")

    assert result["content"] == "caf\ufffd"
    assert "UTF-8" in result["note"]


def test_path_that_is_no_text_file_says_what_it_is(use, workspace):
    (workspace / "folder").mkdir()
    (workspace / "binary").write_bytes(b"\x89PNG\0\0")
    (workspace / "loop").symlink_to("loop")
    os.mkfifo(workspace / "pipe")
    for_both = {
        "folder": "is a folder",
        "pipe": "not an ordinary",
        "loop": "symbolic links",
        "binary/x": "Not a directory",
    }
    for_both |= {"a\0b": "can't be a file's name", "n" * 300: "too long"}

    for path, said in (for_both | {"missing": "No such file", "binary": "binary"}).items():
        assert said in use("read_file", path=path)["error"]
    for path, said in (for_both | {"new/": "names a folder"}).items():
        assert said in use("write_file", path=path, content="")["error"]


def test_writing_keeps_the_mode_and_goes_through_a_link(use, workspace):
    script = workspace / "run.sh"
    script.write_text("old")
    script.chmod(0o750)
    (workspace / "link").symlink_to("run.sh")

    use("write_file", path="link", content="new")

    assert (script.read_text(), script.stat().st_mode & 0o777) == ("new", 0o750)
    assert (workspace / "link").is_symlink()
    script.chmod(0o444)
    assert "Permission denied" in use("write_file", path="run.sh", content="newer")["error"]
    assert script.read_text() == "new"


def test_reader_never_sees_part_of_a_write(use, workspace):
    versions, seen, done = ["a" * 500_000, "b" * 700_000], set(), threading.Event()
    use("write_file", path="file", content=versions[0])

    def watch():
        while not done.is_set():
            seen.add((workspace / "file").read_text())

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        assert all("bytes_written" in use("write_file", path="file", content=text) for text in versions * 15)
    finally:
        done.set()
        watcher.join()
    assert seen
    assert seen <= set(versions)


def test_failed_write_leaves_the_old_file_and_no_litter(project, workspace):
    (workspace / "file").write_text("old")
    write = functools.partial(call, project.runner("file", disk="1MB"), "write_file")

    assert write({"path": "file", "content": "x" * (2 << 20)})["error_type"] == "disk_limit"
    assert "surrogate" in write({"path": "file", "content": "\ud800"})["error"]
    assert [(file.name, file.read_text()) for file in workspace.iterdir()] == [("file", "old")]


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"a = 1\nb = 2", "b = 2", "b = 二", "a = 1\nb = 二".encode()),
        (b"a.*b", ".*", r"\1", rb"a\1b"),
        (b"a\nb\n", "a\n", "", b"b\n"),
        (b"a\r\nb\r\nc\r\n", "a\nb", "x\ny\nz", b"x\r\ny\r\nz\r\nc\r\n"),
        (b"a\r\nb\nc", "b\nc", "x\ny", b"a\r\nx\ny"),
        (b"\xef\xbb\xbfcaf\xe9 one", "one", "two", b"\xef\xbb\xbfcaf\xe9 two"),
    ],
)
def test_patch_changes_only_what_was_asked(use, workspace, before, old, new, after):
    (workspace / "file").write_bytes(before)

    assert use("patch", path="file", old_string=old, new_string=new) == {"path": "file", "replacements": 1}
    assert (workspace / "file").read_bytes() == after


def test_patch_that_is_unsure_changes_nothing(use, workspace):
    (workspace / "file").write_bytes(before := b"x x aaa caf\xe9")

    for old, new, said in [("y", "z", "not in"), ("x", "z", "once"), ("aa", "z", "once"), ("aaa", "é", "not UTF-8")]:
        assert said in use("patch", path="file", old_string=old, new_string=new)["error"]
    assert use("patch", path="file", old_string="", new_string="z")["error_type"] == "invalid_arguments"
    assert (workspace / "file").read_bytes() == before
    assert use("patch", path="file", old_string="x", new_string="z", replace_all=True)["replacements"] == 2


@pytest.fixture
def tree(project):
    files = {"a.py": "import os\r\nTODO 一\n", "src/b.py": "# todo\n", "src/deep/c.md": "x\nTODO\nTODO\n"}
    for name, text in (files | {".git/config": "TODO", "blob": b"\0TODO"}).items():
        project.write(f"workspace/{name}", text)


def test_search_finds_lines(use, tree):
    def places(pattern, **options):
        return [f"{hit['path']}:{hit['line']}" for hit in use("search_files", pattern=pattern, **options)["matches"]]

    assert use("search_files", pattern="os$") == {"matches": [{"path": "a.py", "line": 1, "text": "import os"}]}
    assert places("TODO") == ["a.py:2", "src/deep/c.md:2", "src/deep/c.md:3"]
    assert places("(?i)todo", file_glob="*.py") == ["a.py:2", "src/b.py:1"]
    assert places("(?i)todo", path="src/b.py") == ["src/b.py:1"]
    assert places("TODO", path=".git") == [".git/config:1"]
    assert places("absent") == []
    assert use("search_files", pattern="TODO", limit=2)["next_offset"] == 2
    assert places("TODO", offset=2) == ["src/deep/c.md:3"]
    assert "not a regular expression" in use("search_files", pattern="*.py")["error"]
    assert "No such file" in use("search_files", pattern="x", path="missing")["error"]


def test_search_finds_files(use, tree):
    def names(pattern, **options):
        return [hit["path"] for hit in use("search_files", pattern=pattern, target="files", **options)["matches"]]

    assert names("*") == ["a.py", "blob", "src/b.py", "src/deep/c.md"]
    assert names("*.py") == names("**/*.py") == ["a.py", "src/b.py"]
    assert names("deep/*", path="src") == ["src/deep/c.md"]
    assert names("*", path="blob") == ["blob"]


def test_search_result_fits_the_output_limit_and_shows_the_match(use, workspace):
    (workspace / "wide").write_text(("\x01" * 2000 + "needle" + "\x01" * 2000 + "\n") * 1000)

    result = use("search_files", pattern="needle", limit=1000)

    assert result["next_offset"] == len(result["matches"]) > 100
    assert all("needle" in hit["text"] for hit in result["matches"])


@pytest.mark.parametrize("way", ["../outside/canary", "{outside}/canary", "file_link", "folder_link/canary"])
def test_kernel_keeps_every_tool_in_the_workspace(project, use, workspace, way):
    canary = project.write("outside/canary", "canary")
    (workspace / "file_link").symlink_to(canary)
    (workspace / "folder_link").symlink_to(canary.parent)
    path = way.format(outside=canary.parent)

    results = [
        use("read_file", path=path),
        use("write_file", path=path, content="changed"),
        use("write_file", path=os.path.join(os.path.dirname(path) or "..", "new"), content="new"),
        use("patch", path=path, old_string="canary", new_string="changed"),
        use("search_files", path=path, pattern="canary"),
        use("search_files", path=os.path.dirname(path) or "..", pattern="*", target="files"),
    ]

    assert [result["error_type"] for result in results] == ["denied"] * len(results)
    assert "[sandbox.file]" in results[0]["hint"]
    assert use("search_files", pattern="canary") == {"matches": []}
    assert [(file.name, file.read_text()) for file in canary.parent.iterdir()] == [("canary", "canary")]
    assert not (project.path / "new").exists()


def test_projects_tools_are_outside_too(project):
    project.tool("private")

    assert call(project.runner("file"), "read_file", {"path": "../tools/private.py"})["error_type"] == "denied"


def test_code_that_every_sandbox_may_read_is_outside_too(use):
    assert use("read_file", path=os.__file__)["error_type"] == "denied"
    assert use("search_files", path=os.path.dirname(os.__file__), pattern="import")["error_type"] == "denied"


def test_read_grant_opens_a_folder_for_reading_only(project):
    project.write("data/facts", "granted")
    project.configure("[sandbox.file]\nread = ['data']")
    runner = project.runner("file")

    assert call(runner, "read_file", {"path": "../data/facts"}) == {"content": "granted"}
    assert call(runner, "write_file", {"path": "../data/facts", "content": ""})["error_type"] == "denied"


def test_denied_write_names_the_file_that_was_asked_for(project, use):
    folder = project.write("outside/canary", "canary").parent

    result = use("write_file", path="../outside/new", content="new")

    assert f"tried to write {folder}/new," in result["error"]
    assert result["hint"].endswith('write = ["workspace", "outside"]')


def test_hint_that_grants_one_file_lets_it_be_written(project, use):
    notes = project.write("notes.md", "an old text")
    hint = use("write_file", path="../notes.md", content="new")["hint"]
    assert hint.endswith('write = ["workspace", "notes.md"]')

    project.configure(hint.partition("\n")[2])
    runner = project.runner("file")

    assert call(runner, "write_file", {"path": "../notes.md", "content": "new"})["bytes_written"] == 3
    assert call(runner, "patch", {"path": "../notes.md", "old_string": "w", "new_string": "xt"})["replacements"] == 1
    assert notes.read_text() == "next"


def test_tilde_is_not_taken_for_a_folders_name(use, workspace):
    assert "not expanded" in use("write_file", path="~/notes", content="")["error"]
    assert "bytes_written" in use("write_file", path="~draft", content="")
    assert [file.name for file in workspace.iterdir()] == ["~draft"]
