"""Finds tokens inside settings that must stay readable, and hides them in git's."""

import hashlib
import re

_IN_PACKAGE_SETTINGS = re.compile(
    rb"(?i)(_auth(token)?|_password|npmauth(token|ident)\"?)\s*[=:]\s*(?![\s\"']*\$\{)\S|://[^/\s@]+:[^/\s@]+@"
)
# A name with no password may be a token too, as at GitHub. Before SSH's host it is only an account.
_IN_URL = re.compile(rb"(?i)((?<!ssh)://)[^/\s\"]+(?=@)")
# It finds the password in a helper's script too. A value goes on past a line that ends with a backslash.
_IN_VALUE = re.compile(
    rb"(?i)((?:extraheader|token|pass|password|secret|apikey)[ \t]*=[ \t]*)(?![ \t\"']*\$\{)(?:\\\r?\n|[^\r\n])+"
)
_PLACEHOLDER = re.compile(rb"hidden-[0-9a-f]{16}")
_LINE_END = re.compile(rb"(?<!\\)(?<!\\\r)\n")


def has_token(settings: bytes) -> bool:
    return any(pattern.search(settings) for pattern in (_IN_PACKAGE_SETTINGS, _IN_URL, _IN_VALUE))


def hidden(config: bytes, key: bytes) -> bytes:
    """git's configuration, with a placeholder for each credential."""
    return b"\n".join(_hidden_line(line, key) for line in _LINE_END.split(config))


def restored(edited: bytes, original: bytes, key: bytes) -> bytes:
    """Undo `hidden` in each line that is as it was. So a credential can't be moved to another host or setting."""
    real = {_hidden_line(line, key): line for line in _LINE_END.split(original)}
    return b"\n".join(real.get(line, line) for line in _LINE_END.split(edited))


def has_placeholder(config: bytes) -> bool:
    return bool(_PLACEHOLDER.search(config))


def _hidden_line(line: bytes, key: bytes) -> bytes:
    """The placeholder tells two credentials apart. Without the key, it is no help in guessing one."""
    placeholder = b"hidden-" + hashlib.blake2s(line, digest_size=8, key=key).hexdigest().encode()
    if found := _IN_VALUE.search(line):
        closing = b'"' * (len(re.findall(rb'(?<!\\)"', line[: found.end(1)])) % 2)
        line = line[: found.end(1)] + placeholder + closing
    return _IN_URL.sub(lambda found: found[1] + placeholder, line)
