"""Finds tokens inside settings that must stay readable, and hides them in git's settings and logs."""

import hashlib
import re
from collections.abc import Iterator

# This follows the = of a setting whose value is a variable, a boolean or nothing.
_NO_SECRET = rb"(?![ \t\"'\\]*(?:(?-i:\$[{(]|\$[A-Z_]+\b)|(?:(?:true|false)[ \t\"']*)?(?:[\r\n]|\Z)))"
_IN_PACKAGE_SETTINGS = re.compile(
    rb"(?i)(_auth(token)?|_password)\s*=%s|npmauth(token|ident)\"?\s*:\s*(?!\s)%s|PRIVATE KEY-----"
    % (_NO_SECRET, _NO_SECRET)
)
# A name with no password may be a token, as at GitHub, unless it is a short word. Before SSH's host it is an account.
# A proxy's address needs no scheme.
_ACCOUNT = rb"(?:[a-z][a-z._-]{0,14}\d{0,4}|\$\{\w+\})(?::\$\{\w+\})?@[^@/\s]*(?![^/\s])"
_IN_URL = re.compile(rb"(?i)(://(?<!ssh://)|^[ \t]*proxy[ \t]*=[ \t\"]*)(?!%s)[^/\s\"]+(?=@)" % _ACCOUNT)
# It finds the password in a helper's script too. A value goes on past a line that ends with a backslash.
_IN_VALUE = re.compile(
    rb"(?i)((?:extraheader|token|(?<!ask)(?<!by)pass(?:word|wd|phrase)?|secret|(?:api|access|secret)[-_]?key)"
    rb"[ \t]*=[ \t]*)(?![ \t])%s(?:\\\r?\n|[^\r\n])+" % _NO_SECRET
)
_SECTION = re.compile(rb"(?i)(?:\xef\xbb\xbf)?\s*\[(alias\])?")
_PLACEHOLDER = re.compile(rb"hidden-[0-9a-f]{16}")
_LINE_END = re.compile(rb"(?<!\\)(?<!\\\r)\n")


def has_token(settings: bytes) -> bool:
    return bool(_IN_PACKAGE_SETTINGS.search(settings)) or hidden(settings, b"") != settings


def hidden(config: bytes, key: bytes) -> bytes:
    """git's configuration, with a placeholder for each credential."""
    return b"\n".join(shown for shown, _ in _shown_and_real(config, key))


def hidden_in_log(log: bytes) -> bytes:
    """`git pull` logs its arguments as they were given. The length stays, so that this can be written in place."""
    return _IN_URL.sub(lambda found: found[1].ljust(len(found[0]), b"*"), log) if b"://" in log else log


def restored(edited: bytes, original: bytes, key: bytes) -> bytes:
    """Undo `hidden` in each line that is as it was. So a credential can't be moved to another host or setting."""
    real = dict(_shown_and_real(original, key))
    return b"\n".join(real.get(line, line) for line in _LINE_END.split(edited))


def has_placeholder(config: bytes) -> bool:
    return bool(_PLACEHOLDER.search(config))


def _shown_and_real(config: bytes, key: bytes) -> Iterator[tuple[bytes, bytes]]:
    is_alias = False
    for line in _LINE_END.split(config):
        if section := _SECTION.match(line):
            is_alias = bool(section[1])
        yield _hidden_line(line, line.find(b"=") + 1 if is_alias else 0, key), line  # An alias may have any name.


def _hidden_line(line: bytes, start: int, key: bytes) -> bytes:
    """The placeholder tells two credentials apart. Without the key, it is no help in guessing one."""
    placeholder = b"hidden-" + hashlib.blake2s(line, digest_size=8, key=key).hexdigest().encode()
    if found := _IN_VALUE.search(line, start):
        closing = b'"' * (len(re.findall(rb'(?<!\\)"', line[: found.end(1)])) % 2)
        line = line[: found.end(1)] + placeholder + closing
    return _IN_URL.sub(lambda found: found[1] + placeholder, line)
