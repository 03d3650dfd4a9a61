"""A client's file, changed one value at a time. Every other byte stays, and each change can be taken back."""

import codecs
import contextlib
import os
import re
import shutil
import stat
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from hermes_runner.adopt.record import Change
from hermes_runner.adopt.syntaxes import Keys, Member, Syntax, at
from hermes_runner.errors import ConfigError, RunnerError
from hermes_runner.text import textfiles

_MARK = "\ufeff"


class Document:
    def __init__(self, path: Path, syntax: Syntax) -> None:
        """Raises ConfigError."""
        self.path = path
        self._syntax = syntax
        try:
            if not stat.S_ISREG(path.stat().st_mode):
                raise ConfigError(f"{path} is not an ordinary file.")
            self.original = path.read_bytes()
            self._encoding = textfiles.exact_encoding(self.original)
            saved = self.original.decode(self._encoding)
            self._text = saved.removeprefix(_MARK)
            self._mark = saved[: len(saved) - len(self._text)]
            self.data = syntax.parse(self._text)
        except OSError as error:
            raise ConfigError(f"{path} can't be read: {error.strerror}.") from None
        except UnicodeDecodeError as error:
            raise ConfigError(f"{path}, line {textfiles.line_of(error)}: this is not UTF-8. Save it so.") from None
        except (ValueError, RecursionError) as error:
            raise ConfigError(f"{path} is not valid {syntax.name}: {error}.") from None
        if not isinstance(self.data, dict):
            raise ConfigError(f"{path} is not a client's configuration, which has names with values at its top.")

    def put(self, entry: Keys, keys: Keys, value: Any) -> Change:
        """Raises RunnerError if the file's layout doesn't allow it."""
        place = (*entry, *keys)
        member = self._locate(place)
        change = Change(keys, at(self.data, place), value, self._text[member.value : member.end] if member else None)
        if self._accept(self._with(place, member, value), _replaced(self.data, place, value)):
            return change
        if len(keys) == 1:
            raise self._stuck(place)
        # What should hold the key is missing, empty or borrowed from elsewhere, so it is written whole.
        return self.put(entry, keys[:-1], {**(at(self.data, place[:-1]) or {}), keys[-1]: value})

    def rename(self, entry: Keys, keys: Keys, name: str, spelling: str | None = None) -> Change:
        """Raises RunnerError if the file's layout doesn't allow it."""
        place = (*entry, *keys)
        if member := self._locate(place):
            old, new = self._text[member.key : member.value], spelling or self._syntax.spell_key(name)
            renamed = _replaced(_removed(self.data, place), (*place[:-1], name), at(self.data, place))
            if self._accept([self._spliced(member.key, member.value, new)], renamed):
                return Change((*keys[:-1], name), keys[-1], name, old, is_of_name=True)
        raise self._stuck(place)

    def take_back(self, entry: Keys, change: Change) -> None:
        """Raises RunnerError if the file's layout doesn't allow it."""
        if change.is_of_name:
            self.rename(entry, change.keys, change.before, change.spelling)
            return
        place = (*entry, *change.keys)
        member = self._locate(place)
        restored = _replaced(self.data, place, change.before)
        if member is None:
            is_done = False
        elif change.spelling is None:  # In YAML a key that is taken out may be inherited again.
            is_done = self._accept(self._without(member), _removed(self.data, place), restored)
        else:  # The old spelling no longer fits if the file has been indented anew.
            as_written = self._spliced(member.value, member.end, change.spelling)
            is_done = self._accept([as_written, *self._with(place, member, change.before)], restored)
        if not is_done:
            raise self._stuck(place)

    def require_writable(self) -> None:
        if not os.access(self.path, os.W_OK):
            raise RunnerError(f"{self.path} is read-only.")

    def save(self) -> None:
        """Replace the file that any link leads to, atomically. Raises RunnerError."""
        self.require_writable()
        real = Path(os.path.realpath(self.path))
        try:
            with tempfile.TemporaryDirectory(dir=real.parent, prefix=".hermes-") as folder:
                draft, status = Path(folder, real.name), real.stat()
                with draft.open("wb") as file:
                    file.write(codecs.encode(self._mark + self._text, self._encoding))
                    file.flush()
                    os.fsync(file.fileno())
                with contextlib.suppress(OSError):  # Only root can give a file away.
                    os.chown(draft, status.st_uid, status.st_gid)
                shutil.copymode(real, draft)
                if real.read_bytes() != self.original:
                    raise RunnerError(f"{self.path} has just been changed by something else. Try again.")
                draft.replace(real)
        except OSError as error:
            raise RunnerError(f"{self.path} can't be written: {error.strerror}.") from None

    def _locate(self, place: Keys) -> Member | None:
        return self._syntax.locate(self._text, place)

    def _spliced(self, start: int, end: int, text: str) -> str:
        return self._text[:start] + text + self._text[end:]

    def _with(self, place: Keys, member: Member | None, value: Any) -> Iterator[str]:
        """Yields texts in which the key may have that value."""
        text, spelt = self._text, self._syntax.spell(value)
        if member:
            old = text[member.value : member.end]
            gap = old[: len(old) - len(old.lstrip(" \t"))] if old.lstrip(" \t")[:1].strip() else " "
            yield self._spliced(member.value, member.end, gap + spelt)
            return
        parent = at(self.data, place[:-1])
        for key in reversed(parent if isinstance(parent, dict) else {}):
            if sibling := self._locate((*place[:-1], key)):
                added = f"{text[sibling.start : sibling.key]}{self._syntax.spell_key(place[-1])} {spelt}"
                yield self._inserted(added, sibling)
        if parent == {}:  # It may be an empty section of TOML.
            for header in re.finditer(r"(?m)^[ \t]*\[[^\r\n]*(?=(\r?\n)|\Z)", text):
                line_break = header[1] or ("\r\n" if "\r" in text else "\n")
                yield self._spliced(
                    header.end(), header.end(), f"{line_break}{self._syntax.spell_key(place[-1])} {spelt}"
                )

    def _inserted(self, added: str, sibling: Member) -> str:
        text = self._text
        line_break = self._line_break_before(sibling)
        if sibling.in_braces:  # Coming first, it needs no comma in the way of a comment after the sibling.
            return self._spliced(sibling.start, sibling.start, f"{added},{line_break or ' '}")
        end_of_line = sibling.end + len(re.split(r"[\r\n]", text[sibling.end :], maxsplit=1)[0])
        return self._spliced(end_of_line, end_of_line, (line_break or "\n") + added)

    def _without(self, member: Member) -> Iterator[str]:
        """Yields texts that lack the member. The first undoes `_inserted`."""
        if not member.in_braces:
            yield self._spliced(member.start - len(self._line_break_before(member)), member.end, "")
            return
        if comma := re.match(r"\s*,\s*", self._text[member.end :]):
            yield self._spliced(member.start, member.end + comma.end(), "")
        yield self._spliced(len(self._text[: member.start].rstrip().removesuffix(",")), member.end, "")

    def _line_break_before(self, member: Member) -> str:
        """With the indent, if the member starts its line."""
        before = self._text[: member.start]
        rest = before.rstrip(" \t")
        ending = next((ending for ending in ("\r\n", "\n", "\r") if rest.endswith(ending)), "")
        return ending and ending + before[len(rest) :]

    def _accept(self, texts: Iterable[str], *meanings: Any) -> bool:
        """Take the first text that means what was intended, so that no slip in placing it can reach the file."""
        for text in texts:
            with contextlib.suppress(ValueError, RecursionError):
                if (data := self._syntax.parse(text)) in meanings:
                    self._text, self.data = text, data
                    return True
        return False

    def _stuck(self, place: Keys) -> RunnerError:
        return RunnerError(f"In {self.path}, {place[-1]} can't be changed alone, as where YAML shares it by an anchor.")


def _replaced(data: Any, keys: Keys, value: Any) -> Any:
    if not keys:
        return value
    table = data if isinstance(data, dict) else {}
    return {**table, keys[0]: _replaced(table.get(keys[0]), keys[1:], value)}


def _removed(data: Any, keys: Keys) -> Any:
    return _replaced(data, keys[:-1], {key: value for key, value in at(data, keys[:-1]).items() if key != keys[-1]})
