"""The files in a multimodal result. Their names, types and data are a tool's word, so each is checked here."""

import base64
import os
import re
from dataclasses import dataclass

from hermes_runner.results import media_types

# The parameters are counted, because `re` keeps memory for each repetition of a group.
_DATA_URL = re.compile(
    rf"data:({media_types.PATTERN})(?:;[\w-]+=[^;,]*){{0,1000}};base64,(.*)", re.DOTALL | re.IGNORECASE | re.ASCII
)
_UNSAFE_IN_NAME = re.compile(r"[^\w .,+=@()-]")
_STEM_ROOM, _SUFFIX_ROOM = 180, 20  # bytes. File systems allow 255, and saving may add a number.


@dataclass(frozen=True)
class Attachment:
    name: str  # safe as one part of a path, and on a terminal
    media_type: str
    data: bytes

    @property
    def base64(self) -> str:
        return base64.b64encode(self.data).decode()

    @property
    def is_image(self) -> bool:
        return self.media_type.startswith("image/") and bool(self.data)

    @property
    def text(self) -> str | None:
        """The content as text, or None unless it is of a text type and in UTF-8."""
        if not media_types.is_text(self.media_type) or b"\0" in self.data:
            return None
        try:
            return self.data.decode()
        except UnicodeDecodeError:
            return None


def from_url(url: str, name: str = "") -> Attachment | None:
    """Decode a `data:` URL. Returns None unless it is well formed and in base64."""
    found = _DATA_URL.fullmatch(url)
    if not found:
        return None
    try:
        data = base64.b64decode("".join(found[2].split()), validate=True)
    except ValueError:
        return None
    media_type = found[1].lower()
    stem = "image" if media_type.startswith("image/") else "file"
    return Attachment(_safe_name(name) or stem + media_types.usual_suffix(media_type), media_type, data)


def _safe_name(name: str) -> str:
    """Strip any folder, and whatever would hide the file or pass for an option. The result may be empty."""
    last = name.replace("\\", "/").rpartition("/")[2]
    stem, suffix = os.path.splitext(_UNSAFE_IN_NAME.sub("_", last).lstrip(". -").rstrip(". "))
    return _cut(stem, _STEM_ROOM) + _cut(suffix, _SUFFIX_ROOM)


def _cut(text: str, room: int) -> str:
    return text.encode()[:room].decode(errors="ignore")
