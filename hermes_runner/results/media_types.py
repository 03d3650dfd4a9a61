"""The media types of common files. `mimetypes` reads the machine's tables, which a sandbox can't and which vary."""

import os

UNKNOWN = "application/octet-stream"
PATTERN = r"[a-z0-9][\w.+-]{0,126}/[a-z0-9][\w.+-]{0,126}"  # Use it with re.ASCII and re.IGNORECASE.

_OFFICE = "application/vnd.openxmlformats-officedocument"
_SUFFIXES = {  # the usual one first
    "application/gzip": (".gz", ".tgz"),
    "application/json": (".json",),
    "application/pdf": (".pdf",),
    "application/toml": (".toml",),
    "application/x-ndjson": (".jsonl", ".ndjson"),
    "application/x-tar": (".tar",),
    "application/xml": (".xml",),
    "application/yaml": (".yaml", ".yml"),
    "application/zip": (".zip",),
    f"{_OFFICE}.presentationml.presentation": (".pptx",),
    f"{_OFFICE}.spreadsheetml.sheet": (".xlsx",),
    f"{_OFFICE}.wordprocessingml.document": (".docx",),
    "audio/aac": (".aac",),
    "audio/flac": (".flac",),
    "audio/mp4": (".m4a",),
    "audio/mpeg": (".mp3",),
    "audio/ogg": (".ogg", ".oga", ".opus"),
    "audio/wav": (".wav",),
    "image/avif": (".avif",),
    "image/bmp": (".bmp",),
    "image/gif": (".gif",),
    "image/jpeg": (".jpg", ".jpeg"),
    "image/png": (".png",),
    "image/svg+xml": (".svg",),
    "image/tiff": (".tiff", ".tif"),
    "image/webp": (".webp",),
    "text/calendar": (".ics",),
    "text/css": (".css",),
    "text/csv": (".csv",),
    "text/html": (".html", ".htm"),
    "text/javascript": (".js",),
    "text/markdown": (".md",),
    "text/plain": (".txt", ".log", ".diff", ".patch", ".py", ".rst", ".sql"),
    "text/tab-separated-values": (".tsv",),
    "video/mp4": (".mp4",),
    "video/quicktime": (".mov",),
    "video/webm": (".webm",),
}
_TEXT_ENDINGS = ("/json", "+json", "/x-ndjson", "/toml", "/xml", "+xml", "/yaml")


def of_name(name: str) -> str:
    suffix = os.path.splitext(name)[1].lower()
    return next((media_type for media_type, suffixes in _SUFFIXES.items() if suffix in suffixes), UNKNOWN)


def usual_suffix(media_type: str) -> str:
    return _SUFFIXES.get(media_type, (".bin",))[0]


def is_text(media_type: str) -> bool:
    return media_type.startswith("text/") or media_type.endswith(_TEXT_ENDINGS)
