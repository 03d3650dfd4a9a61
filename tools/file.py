"""Read, write, edit and search the files in the workspace."""

import errno
import functools
from collections.abc import Callable
from typing import Any

from tools._builtin import editing, file_search, in_place, workspace
from tools.registry import registry, tool_error, tool_result

Arguments = dict[str, Any]

_PATH = {"type": "string", "minLength": 1, "description": "Relative to the workspace."}
_DEFAULT_LINES = 500
_DEFAULT_MATCHES = 50
_WHOLE_PAGE = 1_000_000  # an agent that cut a page short would lose its next_offset
_BAD_PATH = (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.EEXIST, errno.ELOOP, errno.ENAMETOOLONG)


def _handler(work: Callable[[Arguments], dict[str, Any]]) -> Callable[[Arguments], str]:
    """Words the model's own mistakes. Denials and limits are the runner's to word."""

    @functools.wraps(work)
    def handle(args: Arguments) -> str:
        path = args.get("path", ".")
        in_place.repair()
        try:
            return tool_result(work(args))
        except workspace.OutsideError as error:
            return tool_error(error, error_type="denied")
        except workspace.FileError as error:
            return tool_error(error)
        except OSError as error:
            if error.errno in _BAD_PATH or (error.errno == errno.EACCES and workspace.modes_forbid(path)):
                return tool_error(f"{path[:300]}: {error.strerror}.")
            raise

    return handle


@_handler
def read_file(args: Arguments) -> dict[str, Any]:
    offset = args.get("offset", 1)
    limit = args.get("limit", _DEFAULT_LINES)
    column = args.get("column", 1)
    return editing.read_page(args["path"], int(offset), int(limit), int(column))


@_handler
def write_file(args: Arguments) -> dict[str, Any]:
    return editing.write(args["path"], args["content"])


@_handler
def patch(args: Arguments) -> dict[str, Any]:
    return editing.patch(args["path"], args["old_string"], args["new_string"], args.get("replace_all", False))


@_handler
def search_files(args: Arguments) -> dict[str, Any]:
    return file_search.search(
        args["pattern"],
        target=args.get("target", "content"),
        path=args.get("path", "."),
        file_glob=args.get("file_glob") or "*",
        limit=int(args.get("limit", _DEFAULT_MATCHES)),
        offset=int(args.get("offset", 0)),
    )


registry.register(
    name="read_file",
    toolset="file",
    schema={
        "name": "read_file",
        "description": (
            "Read a UTF-8 text file, a page at a time. If there is more, the result has next_offset, and within a very "
            "long line next_column: pass them as offset and column."
        ),
        "parameters": {
            "type": "object",
            "properties": {
                "path": _PATH,
                "offset": {"type": "integer", "minimum": 1, "default": 1, "description": "The first line to read."},
                "limit": {"type": "integer", "minimum": 1, "default": _DEFAULT_LINES, "description": "The most lines."},
                "column": {"type": "integer", "minimum": 1, "default": 1, "description": "Where in the first line."},
            },
            "required": ["path"],
            "additionalProperties": False,
        },
    },
    handler=read_file,
    max_result_size_chars=_WHOLE_PAGE,
)

registry.register(
    name="write_file",
    toolset="file",
    schema={
        "name": "write_file",
        "description": "Create a text file and its folders, or replace all of one. To edit a part, use patch.",
        "parameters": {
            "type": "object",
            "properties": {"path": _PATH, "content": {"type": "string", "description": "The whole file."}},
            "required": ["path", "content"],
            "additionalProperties": False,
        },
    },
    handler=write_file,
)

registry.register(
    name="patch",
    toolset="file",
    schema={
        "name": "patch",
        "description": "Replace an exact piece of text in a file. It must occur once, unless replace_all is set.",
        "parameters": {
            "type": "object",
            "properties": {
                "path": _PATH,
                "old_string": {"type": "string", "minLength": 1, "description": "The text as it is, whitespace too."},
                "new_string": {"type": "string", "description": "What to put in its place. Empty deletes it."},
                "replace_all": {"type": "boolean", "default": False, "description": "Replace every occurrence."},
            },
            "required": ["path", "old_string", "new_string"],
            "additionalProperties": False,
        },
    },
    handler=patch,
)

registry.register(
    name="search_files",
    toolset="file",
    schema={
        "name": "search_files",
        "description": (
            "Find lines in the workspace's files, or find files by name. If there are more matches, the result has "
            "next_offset: pass it as offset. not_searched names the files that couldn't be read as UTF-8 text."
        ),
        "parameters": {
            "type": "object",
            "properties": {
                "pattern": {
                    "type": "string",
                    "minLength": 1,
                    "description": "For content, a Python regular expression. For files, a glob such as *.py or *.",
                },
                "target": {"type": "string", "enum": ["content", "files"], "default": "content"},
                "path": {**_PATH, "default": ".", "description": "A folder or file, relative to the workspace."},
                "file_glob": {"type": "string", "description": "Look only in files that match, such as *.md."},
                "limit": {"type": "integer", "minimum": 1, "maximum": 1000, "default": _DEFAULT_MATCHES},
                "offset": {"type": "integer", "minimum": 0, "maximum": 10**9, "default": 0},
            },
            "required": ["pattern"],
            "additionalProperties": False,
        },
    },
    handler=search_files,
    max_result_size_chars=_WHOLE_PAGE,
)
