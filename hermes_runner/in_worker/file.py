"""`File`, which tools import from `hermes_runner`, and the multimodal result that it becomes."""

import base64
import os
import re
import stat
from collections.abc import Callable
from typing import Any

from hermes_runner.results import json_forms, media_types
from hermes_sandbox.faults import Cause, Fault, FaultError
from hermes_sandbox.worker import current_call

_MEDIA_TYPE = re.compile(rf"({media_types.PATTERN})(?:;[\w-]+=[\w.+-]+)*", re.ASCII | re.IGNORECASE)
_LONGEST_PATH = 4096
_CHUNK = 1 << 20

Encode = Callable[[Any], str]


class File:
    """A file for a handler to return: alone, or anywhere in a list or a dict.

    `source` is the content as bytes, or a path, which is read at once and so may be deleted afterwards. `name`
    defaults to the path's last part, and `mime_type` to the usual one for the name's suffix.
    """

    def __init__(
        self,
        source: bytes | bytearray | memoryview | str | os.PathLike[str],
        name: str | None = None,
        mime_type: str | None = None,
    ) -> None:
        for argument, value in (("name", name), ("mime_type", mime_type)):
            if not isinstance(value, str | None):
                raise TypeError(f"File() needs a str for {argument}, not {type(value).__name__}")
        path = ""
        if isinstance(source, bytes | bytearray | memoryview):
            self._data = bytes(source)
            self._size = len(self._data)
        else:
            path = _path(source)
            self._data, self._size = _read(path)
        if not mime_type:
            mime_type = media_types.of_name(name or path)
            if mime_type == media_types.UNKNOWN:
                mime_type = media_types.of_name(path)
        found = _MEDIA_TYPE.fullmatch(mime_type.replace("; ", ";"))
        if not found:
            raise ValueError(f"File() needs a mime_type such as 'text/csv', not {mime_type[:100]!r}")
        self.mime_type = found[0].lower()
        self.name = name or os.path.basename(path) or "file" + media_types.usual_suffix(found[1].lower())

    def __repr__(self) -> str:
        return f"<File {self.name!r}, {self.mime_type}, {self._size} bytes>"

    def _part(self) -> dict[str, Any]:
        url = f"data:{self.mime_type};base64,{base64.b64encode(self._data).decode()}"
        if self.mime_type.startswith("image/"):
            return {"type": "image_url", "image_url": {"url": url}}
        return {"type": "file", "file": {"filename": self.name, "file_data": url}}

    @staticmethod
    def _multimodal(result: Any, encode: Encode) -> dict[str, Any]:
        """`json_forms` calls this when it meets a File in a result, so that it needn't import this module."""
        return _multimodal(result, encode)


def _path(source: object) -> str:
    if not isinstance(source, str | os.PathLike):
        advice = ". Pass what its getvalue() or read() gives" if hasattr(source, "read") else ""
        raise TypeError(f"File() needs bytes or a path, not {type(source).__name__}{advice}")
    path = os.fsdecode(source)
    if not 0 < len(path) < _LONGEST_PATH or "\n" in path or "\0" in path:
        raise ValueError("File() takes a str as a path, and this isn't one. For content, pass text.encode()")
    return path


def _read(path: str) -> tuple[bytes, int]:
    """The content and its size. A file that no result has room for isn't read."""
    room = current_call.largest_result()
    # Opening a FIFO would otherwise wait for a writer.
    with open(path, "rb", 0, opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK | os.O_NOCTTY)) as stream:
        status = os.fstat(stream.fileno())
        if not stat.S_ISREG(status.st_mode):
            raise ValueError(f"File() needs a regular file, and {path} is a pipe or a device. Pass the bytes instead")
        if room is None:
            data = stream.readall()
            return data, len(data)
        if _in_base64(status.st_size) > room:
            return b"", status.st_size
        content = bytearray()
        while len(content) < room:  # it may be growing, and files in /proc claim to be empty
            chunk = stream.read(min(_CHUNK, room - len(content)))
            if not chunk:
                break
            content += chunk
        return bytes(content), len(content)


def _in_base64(size: int) -> int:
    return (size + 2) // 3 * 4


def _multimodal(result: Any, encode: Encode) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    items = list(result) if isinstance(result, list | tuple) else [result]
    is_handmade = isinstance(result, dict) and bool(result.get("_multimodal"))
    if is_handmade:
        fields = dict(result)
        items = list(fields.pop("content", ()))
    elif isinstance(result, dict) and result.get("error"):  # the call has still failed
        fields = {"error": result["error"]}
        items = [{key: value for key, value in result.items() if key != "error"}]

    content: list[Any] = []
    for item in items:
        files: list[File] = []
        plain = _with_names(item, files)
        if is_handmade and isinstance(plain, dict):
            content.append(plain)
        elif not isinstance(item, File):
            content.append({"type": "text", "text": plain if isinstance(plain, str) else encode(plain)})
        content += files
    fields = _with_names(fields, content)

    _check_size([part for part in content if isinstance(part, File)])
    parts = [part._part() if isinstance(part, File) else part for part in content]
    return {"_multimodal": True, **fields, "content": parts}


def _with_names(value: Any, files: list[File]) -> Any:
    """The value with each file's name in its place. The files are added to `files`."""
    if isinstance(value, File):
        files.append(value)
        return value.name
    if json_forms.is_scalar(value):
        return value
    if isinstance(value, list | tuple):
        return [_with_names(item, files) for item in value]
    if not isinstance(value, dict):
        return _with_names(json_forms.simpler(value), files)
    if any(isinstance(key, File) for key in value):
        raise TypeError("a File can't be a key")
    return {key: _with_names(item, files) for key, item in value.items()}


def _check_size(files: list[File]) -> None:
    """Check the size before encoding, which could take more memory than the worker has."""
    size = sum(_in_base64(file._size) for file in files)
    some_are_unread = any(len(file._data) < file._size for file in files)
    room = current_call.largest_result()
    if some_are_unread or (room is not None and size > room):
        raise FaultError(Fault(Cause.OUTPUT, str(size)))
