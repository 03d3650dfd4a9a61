"""`File`, from the handler to the result."""

import base64
import os

import pytest

from hermes_runner import File
from support import call

TOP = "import os, sys, tempfile\nfrom hermes_runner import File\nfrom tools.registry import tool_error, tool_result"


def url(mime_type, data):
    return f"data:{mime_type};base64,{base64.b64encode(data).decode()}"


def file(name, mime_type, data):
    return {"type": "file", "file": {"filename": name, "file_data": url(mime_type, data)}}


def text(words):
    return {"type": "text", "text": words}


CSV = file("a.csv", "text/csv", b"1,2")
FORMS = {
    "csv": [CSV],
    "File(b'x', name='A.PNG')": [{"type": "image_url", "image_url": {"url": url("image/png", b"x")}}],
    "File(b'')": [file("file.bin", "application/octet-stream", b"")],
    "File(b'x', mime_type='text/csv; charset=UTF-8')": [file("file.csv", "text/csv;charset=utf-8", b"x")],
    "['Here:', csv, {'rows': 1}]": [text("Here:"), CSV, text('{"rows": 1}')],
    "(csv, {}, None)": [CSV, text("{}"), text("null")],
    "{'rows': 1, 'out': [csv]}": [text('{"rows": 1, "out": ["a.csv"]}'), CSV],
    "tool_result(out=csv)": [text('{"out": "a.csv"}'), CSV],
    "{'_multimodal': True, 'content': [{'type': 'text', 'text': 'Here:'}, csv]}": [text("Here:"), CSV],
}


@pytest.mark.parametrize(("isolate", "concurrency"), [(True, 1), (True, 4), (False, 1)])
def test_files_become_parts_of_a_multimodal_result(project, isolate, concurrency):
    body = """
        with tempfile.TemporaryDirectory() as folder:
            with open(f"{folder}/a.csv", "w") as out:
                out.write("1,2")
            csv = File(f"{folder}/a.csv")
        return eval(args["code"])
    """
    project.tool("give", body, top=TOP)
    project.configure(f"[sandbox.give]\nconcurrency = {concurrency}")
    runner = project.runner(isolate=isolate)
    for code, content in FORMS.items():
        assert call(runner, "give", {"code": code}) == {"_multimodal": True, "content": content}, code
    failed = call(runner, "give", {"code": "tool_error('no', log=csv)"})
    assert failed == {"_multimodal": True, "error": "no", "content": [text('{"log": "a.csv"}'), CSV]}
    for code in ("{csv: 1}", "[csv, object()]", "[csv, float('nan')]"):
        assert call(runner, "give", {"code": code})["error_type"] == "bad_result", code


def test_only_what_the_sandbox_may_read_is_read(project):
    secret = project.write("private/a.csv", "canary")
    project.write("data/a.csv", "1,2")
    (project.path / "data/link.csv").symlink_to(secret)
    os.mkfifo(project.path / "data/pipe")
    project.tool("give", "return File(args['path'])", top=TOP)
    project.configure('[sandbox.give]\nread = ["data"]')
    runner = project.runner(timeout="10s")

    def give(path):
        return call(runner, "give", {"path": str(project.path / path)})

    assert give("data/a.csv")["content"] == [CSV]
    for path in ("private/a.csv", "data/link.csv"):
        refused = give(path)
        assert refused["error_type"] == "denied" and "private" in refused["hint"]
    for path in ("data/pipe", "/dev/null"):
        assert "needs a regular file" in give(path)["error"]
    assert "IsADirectoryError" in give("data")["error"]


@pytest.mark.parametrize("isolate", [True, False])
def test_files_count_toward_output(project, isolate):
    body = """
        with tempfile.NamedTemporaryFile() as made:
            made.truncate(args["size"])
            return [File(made.name)] * args.get("copies", 1)
    """
    project.tool("small", body, top=TOP)
    project.tool("large", body, top=TOP)
    project.configure('[tool.large]\noutput = "4MB"')
    runner = project.runner(isolate=isolate)
    assert call(runner, "small", {"size": 700_000})["_multimodal"]
    assert call(runner, "large", {"size": 2_000_000})["content"][0]["file"]["file_data"].count("A") == 2_666_667
    for arguments in ({"size": 900_000}, {"size": 5_000_000}, {"size": 500_000, "copies": 20}):
        assert call(runner, "small", arguments)["error_type"] == "output_limit"


def test_a_file_larger_than_the_workers_memory_is_not_read(project):
    os.truncate(project.write("data/sparse", ""), 300 * 2**20)
    project.tool("give", f"return File({str(project.path / 'data/sparse')!r})", top=TOP)
    project.configure('[sandbox.give]\nread = ["data"]\nmemory = "128MB"')
    assert call(project.runner(), "give")["error_type"] == "output_limit"


def test_a_worker_that_makes_no_file_imports_nothing_for_it(project):
    body = "return [name for name in sys.modules if name.endswith(('in_worker.file', 'media_types'))]"
    project.tool("plain", body, top="import sys\nfrom hermes_runner import progress")
    assert call(project.runner(), "plain") == []


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((None,), "bytes or a path, not NoneType"),
        ((3,), "bytes or a path, not int"),
        (("id,title\n",), r"text.encode\(\)"),
        ((b"", 7), "a str for name"),
        ((b"", "a", "csv"), "such as 'text/csv'"),
        ((b"", "a", "text/csv,x"), "such as 'text/csv'"),
    ],
)
def test_bad_use_says_what_to_pass(arguments, words):
    with pytest.raises((TypeError, ValueError), match=words):
        File(*arguments)
