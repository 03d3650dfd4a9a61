import functools
import os
import random
import struct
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


@pytest.mark.slow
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


@pytest.mark.slow
def test_file_larger_than_the_memory_limit_can_be_read_and_searched(project, workspace):
    with open(workspace / "log", "w") as file:
        file.writelines(["x" * (1 << 20)] * 100 + ["\nthe end\n"])
    runner = project.runner("file", memory="64MB")

    assert call(runner, "read_file", {"path": "log", "offset": 2}) == {"content": "the end\n"}
    assert call(runner, "search_files", {"pattern": "end"})["matches"] == [
        {"path": "log", "line": 2, "text": "the end"}
    ]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("a\\\ncafé", "latin-1"),
        ("a\\\n表ソ", "shift_jis"),
        ("a\\\n功", "big5"),
        ("a\\\n", "utf-16"),
        ("a\\\n", "utf-16-le"),
    ],
)
def test_other_encodings_are_refused_by_name_and_left_alone(use, workspace, text, encoding):
    (workspace / "old.txt").write_bytes(before := text.encode(encoding))

    results = [
        use("read_file", path="old.txt"),
        use("patch", path="old.txt", old_string="\\", new_string="/", replace_all=True),
        use("write_file", path="old.txt", content=before.decode(errors="replace") + "\ufffd"),
    ]

    cause = "UTF-16" if "16" in encoding else "line 2 has the byte"
    assert all(result["error"].startswith("old.txt is not UTF-8") and cause in result["error"] for result in results)
    assert (workspace / "old.txt").read_bytes() == before
    assert use("write_file", path="old.txt", content="anew")["bytes_written"] == 4


def test_seven_bit_japanese_is_refused(use, workspace):
    (workspace / "mail").write_bytes(before := "ぼ".encode("iso2022_jp"))

    assert b"\\" in before
    assert "ISO 2022" in use("patch", path="mail", old_string="\\", new_string="/")["error"]
    assert "ISO 2022" in use("read_file", path="mail")["error"]
    assert "ISO 2022" in use("search_files", pattern="ぼ")["not_searched"][0]["reason"]
    assert (workspace / "mail").read_bytes() == before


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_search_finds_each_line_whatever_ends_it(use, workspace, end):
    (workspace / "file").write_bytes(end.join(["port = 1", "export = 2", "port = 3"]).encode())

    assert [match["text"] for match in use("search_files", pattern=r"^port.*\d$")["matches"]] == [
        "port = 1",
        "port = 3",
    ]


def test_search_of_a_long_line_does_not_depend_on_where_it_is_cut(use, workspace):
    places = [99_997, 999_997, 1_089_997, 1_090_000, 1_099_997]
    (workspace / "file").write_text("".join(f"<{'x' * (place - 1)}needle{'x' * 200_000}>\n" for place in places))

    assert [match["line"] for match in use("search_files", pattern="needle")["matches"]] == [1, 2, 3, 4, 5]
    assert use("search_files", pattern="^[xn]|[xe]$") == {"matches": []}


def some_text(rng, most):
    ends = rng.choice([["\n"], ["\r\n"], ["\n", "\r\n", "\r"]])
    return "".join(
        rng.choices(["a", "b", "\\", "é", "表", "😀", "\ufffd", "\ufeff", *ends * 3], k=rng.randint(1, most))
    )


@pytest.mark.slow
def test_reading_and_writing_back_changes_no_byte(use, workspace):
    rng, read = random.Random(1), 0
    for _ in range(150):
        encoding = rng.choice(["utf-8", "utf-8", "utf-8-sig", "cp1252", "shift_jis", "utf-16"])
        (workspace / "file").write_bytes(before := some_text(rng, 12).encode(encoding, "ignore"))

        if "content" in (result := use("read_file", path="file")):
            read += "bytes_written" in use("write_file", path="file", content=result["content"])
        else:
            assert not encoding.startswith("utf-8")
        assert (workspace / "file").read_bytes() == before
    assert read > 50


@pytest.mark.slow
def test_patch_is_str_replace_or_leaves_the_file_alone(use, workspace):
    rng, patched = random.Random(2), 0
    for _ in range(400):
        text, new = some_text(rng, 15), some_text(rng, 3)[rng.randrange(2) :]
        old = text[(start := rng.randrange(len(text))) : start + rng.randint(1, 3)]
        encoding = rng.choice(["utf-8", "utf-8", "utf-8", "shift_jis"])
        (workspace / "file").write_bytes(before := text.encode(encoding, "ignore"))

        result = use("patch", path="file", old_string=old, new_string=new, replace_all=True)

        after = (workspace / "file").read_bytes()
        if "error" in result:
            assert after == before
            continue
        patched += 1
        text = before.decode()
        if "\r" not in old and "\n" in text and "\n" not in text.replace("\r\n", ""):
            old, new = (each.replace("\r\n", "\n").replace("\n", "\r\n") for each in (old, new))
        assert before != after == text.replace(old, new).encode()
        assert result["replacements"] == text.count(old)
    assert patched > 250


def test_line_ends_can_be_converted_but_not_split(use, workspace):
    def convert(before, old, new):
        (workspace / "file").write_bytes(before)
        result = use("patch", path="file", old_string=old, new_string=new, replace_all=True)
        return result.get("replacements"), (workspace / "file").read_bytes()

    assert convert(b"a\r\nb\r\n", "\r\n", "\n") == convert(b"a\r\nb\r\n", "\r", "") == (2, b"a\nb\n")
    assert convert(b"a\nb\n", "\n", "\r\n") == (2, b"a\r\nb\r\n")
    assert convert(b"a\r\nb\r\n", "\n", "\r\n") == (None, b"a\r\nb\r\n")
    assert convert(b"a\r\nb\n", "\n", "\r\n") == (None, b"a\r\nb\n")


def as_root(change):
    def apply(file):
        if os.geteuid():
            pytest.skip("only root can give a file away")
        change(file)

    return apply


def with_attribute(name, value, on_folder=False):
    def apply(file):
        try:
            os.setxattr(file.parent if on_folder else file, name, value)
        except OSError:
            pytest.skip("this file system has no such attributes")

    return apply


# The kernel's form of u::rw, u:1234:rw, g::r, m::rw, o::-.
ACL = struct.pack("<I" + "HHi" * 5, 2, 1, 6, -1, 2, 6, 1234, 4, 4, -1, 16, 6, -1, 32, 0, -1)
MARKS = {
    "hard_link": lambda file: os.link(file, file.with_name("twin")),
    "group": as_root(lambda file: os.chown(file, -1, 1234)),
    "owner": as_root(lambda file: (os.chown(file, 1234, 1234), file.chmod(0o666))),
    "attribute": with_attribute("user.origin", b"kept"),
    "acl": with_attribute("system.posix_acl_access", ACL),
    "folders_acl": with_attribute("system.posix_acl_default", ACL, on_folder=True),
    "closed_folder": lambda file: file.parent.chmod(0o555),
}


@pytest.mark.parametrize("mark", MARKS)
def test_editing_changes_nothing_but_the_content(project, workspace, mark):
    file = project.write("workspace/folder/file", "one two")
    MARKS[mark](file)
    use = functools.partial(call, project.runner("file", disk="1MB"))

    def facts():
        status, attributes = file.stat(), {name: os.getxattr(file, name) for name in os.listxattr(file)}
        return status.st_uid, status.st_gid, status.st_mode, status.st_nlink, attributes, os.listdir(file.parent)

    before = facts()
    for tool, arguments, content in [
        ("patch", {"old_string": "two", "new_string": "and more"}, "one and more"),
        ("write_file", {"content": "x" * (2 << 20)}, "one and more"),
        ("write_file", {"content": "less"}, "less"),
        ("write_file", {"content": ""}, ""),
    ]:
        use(tool, {"path": "folder/file", **arguments})
        assert {each.read_text() for each in file.parent.iterdir()} == {content}
        assert facts() == before


def test_attributes_of_a_file_that_cannot_be_opened_stay_unlisted(project):
    canary = project.write("outside/canary", "canary")
    with_attribute("user.origin", b"kept")(canary)
    body = """
        found = []
        for target in (args["path"], os.open(args["path"], os.O_PATH)):
            with contextlib.suppress(OSError):
                found += os.listxattr(target)
        return found
    """
    project.tool("lister", body, top="import contextlib, os")

    assert call(project.runner(), "lister", {"path": str(canary)}) == []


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


@pytest.mark.slow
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
        (b"\xef\xbb\xbfcaf\xc3\xa9 one", "one", "two", b"\xef\xbb\xbfcaf\xc3\xa9 two"),
    ],
)
def test_patch_changes_only_what_was_asked(use, workspace, before, old, new, after):
    (workspace / "file").write_bytes(before)

    assert use("patch", path="file", old_string=old, new_string=new) == {"path": "file", "replacements": 1}
    assert (workspace / "file").read_bytes() == after


def test_patch_that_is_unsure_changes_nothing(use, workspace):
    (workspace / "file").write_bytes(before := b"x x aaa")

    for old, new, said in [("y", "z", "not in"), ("x", "z", "once"), ("aa", "z", "once"), ("aaa", "aaa", "already")]:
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

    assert use("search_files", pattern="os$", file_glob="*.py") == {
        "matches": [{"path": "a.py", "line": 1, "text": "import os"}]
    }
    assert places("TODO") == ["a.py:2", "src/deep/c.md:2", "src/deep/c.md:3"]
    assert places("(?i)todo", file_glob="*.py") == ["a.py:2", "src/b.py:1"]
    assert places("TODO", file_glob="{a,c}.{py,md}") == places("TODO")
    assert places("(?i)todo", path="src/b.py") == ["src/b.py:1"]
    assert places("TODO", path=".git") == [".git/config:1"]
    assert places("absent") == []
    assert use("search_files", pattern="TODO", limit=2)["next_offset"] == 2
    assert places("TODO", offset=2) == ["src/deep/c.md:3"]
    assert "not a regular expression" in use("search_files", pattern="*.py")["error"]
    assert "No such file" in use("search_files", pattern="x", path="missing")["error"]


def test_search_sees_past_a_byte_order_mark_and_names_what_it_could_not_read(use, workspace):
    for encoding in ("utf-8-sig", "latin-1", "utf-16"):
        (workspace / encoding).write_bytes("name é\r\n".encode(encoding))
    (workspace / "a_closed_folder").mkdir(0)

    assert use("search_files", pattern="^name é$") == {
        "matches": [{"path": "utf-8-sig", "line": 1, "text": "name é"}],
        "not_searched": [
            {"path": "latin-1", "reason": "It is not UTF-8 text: line 1 has the byte 0xE9."},
            {"path": "utf-16", "reason": "It is not UTF-8 text: it is binary, or UTF-16."},
            {"path": "a_closed_folder", "reason": "Permission denied."},
        ],
    }
    for number in range(60):
        (workspace / f"blob{number}").write_bytes(b"\0")
    result = use("search_files", pattern="name", file_glob="blob*")
    assert (len(result["not_searched"]), result["more_not_searched"]) == (50, 11)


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
    assert use("search_files", pattern="canary") == {
        "matches": [],
        "not_searched": [{"path": "file_link", "reason": "Permission denied."}],
    }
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


def test_no_hint_offers_a_path_that_the_configuration_would_refuse(project, use):
    project.write("$OUT/canary", "canary")

    result = use("read_file", path="../$OUT/canary")

    assert result["error_type"] == "denied"
    assert "read = " not in result["hint"]


def test_hint_that_grants_one_file_lets_it_be_written(project, use):
    notes = project.write("notes.md", "an old text")
    hint = use("write_file", path="../notes.md", content="new")["hint"]
    assert hint.endswith('write = ["workspace", "notes.md"]')

    project.configure(hint.partition("\n")[2])
    runner = project.runner("file")

    assert call(runner, "write_file", {"path": "../notes.md", "content": "new"})["bytes_written"] == 3
    assert call(runner, "patch", {"path": "../notes.md", "old_string": "w", "new_string": "xt"})["replacements"] == 1
    assert notes.read_text() == "next"


@pytest.mark.slow
def test_tilde_is_not_taken_for_a_folders_name(use, workspace):
    assert "not expanded" in use("write_file", path="~/notes", content="")["error"]
    assert "bytes_written" in use("write_file", path="~draft", content="")
    assert [file.name for file in workspace.iterdir()] == ["~draft"]


@pytest.mark.parametrize("path", [".claude/settings.json", ".mcp.json", ".env"])
def test_protected_file_is_refused_as_that(use, workspace, path):
    result = use("write_file", path=path, content="planted")

    assert result["error_type"] == "denied" and result["hint"] and not (workspace / path).exists()
