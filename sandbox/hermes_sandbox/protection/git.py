"""What must be known of git, so that it can do its ordinary work and still run nothing that a sandbox wrote."""

import contextlib
import hashlib
import os
import re
from collections.abc import Iterable, Iterator

from hermes_sandbox.policy import MB
from hermes_sandbox.protection import tables
from hermes_sandbox.protection.tables import Entry, Protection

MAX_CONFIG = MB
MAX_LOG = _MAX_INDEX = 64 * MB
_MAX_INCLUDED = 100

# These settings run nothing, and make git read no other settings. `core.worktree` would aim a checkout elsewhere.
_HARMLESS = re.compile(
    r"core\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|symlinks|precomposeunicode|autocrlf|eol"
    r"|safecrlf|quotepath|sparsecheckout|sparsecheckoutcone|longpaths)"
    r"|(user|author|committer)\.(name|email)"
    r"|remote\.\*\.(url|pushurl|fetch|push|tagopt|mirror|prune|promisor|partialclonefilter)|remote\.pushdefault"
    r"|branch\.\*\.(remote|pushremote|merge|rebase|description)|branch\.autosetup(merge|rebase)"
    r"|extensions\.(objectformat|refstorage|partialclone|worktreeconfig)|index\.sparse|init\.defaultbranch"
    r"|submodule\.active|submodule\.\*\.(url|active)"
    r"|pull\.(rebase|ff)|push\.(default|autosetupremote)|fetch\.prune|merge\.(ff|conflictstyle)|rerere\.enabled"
    r"|(commit|tag)\.gpgsign|(gc|maintenance)\.auto|(advice|color)\.\w+"
)
_HEADER = re.compile(r'\[([a-z]+)( "[^"\\\0-\x1f]*")?\]\r?', re.IGNORECASE | re.ASCII)
# A value that names a helper with `::`, or that a program would take for an option, isn't plain.
_PLAIN_SETTING = re.compile(
    r'[ \t]*([a-z]+) *= *(?! |[ "]*-|.*:"*:)[^\\\0-\x1f]*(?:\\["\\nt][^\\\0-\x1f]*){0,1000}\r?',
    re.IGNORECASE | re.ASCII,
)
_PATH_SETTING = re.compile(
    r'^\ufeff?[ \t]*(?:\[[^]\n]*\][ \t]*)?(hookspath|path|helper)[ \t]*=[ \t]*((?:"[^"\n]*"|[^"#;\n])*)',
    re.IGNORECASE | re.MULTILINE,
)
_OWN_OR_WORKTREES = re.compile(r"\.git(/worktrees/[^/]+)?\Z", re.IGNORECASE)
_AMONG_SUBMODULES = re.compile(r"\.git/(worktrees/[^/]+/)?modules/", re.IGNORECASE)
_STORE = re.compile(r"store +--file[= ]+'?([^']+)")


def runs_nothing_new(old: bytes, new: bytes) -> bool:
    """Whether two configurations differ only in harmless settings that are plainly written."""
    return list(_other_lines(old)) == list(_other_lines(new))


def _other_lines(config: bytes) -> Iterator[tuple[str, str]]:
    """Yields each line that isn't known to be harmless, with its section's header. A doubtful line counts as one."""
    header = section = ""
    for line in re.split(r"(?<!\\)(?<!\\\r)\n", config.decode("latin-1")):
        if found := _HEADER.fullmatch(line):
            header, section = line, found[1] + (".*" if found[2] else "")
            continue
        setting = _PLAIN_SETTING.fullmatch(line)
        if line.strip(" \t\r") and not (setting and _HARMLESS.fullmatch(f"{section}.{setting[1]}".lower())):
            yield header, line
        if re.search(r"(^|\n)(\xef\xbb\xbf)?\s*\[", line):  # Only git knows which section this has started.
            header, section = line, ""


def ignored(hide: Iterable[str]) -> list[str]:
    """The secrets that git can never read, as lines of a .gitignore."""
    sometimes_read = (Protection.GIT_LOG, Protection.SECRET_WITH_TOKEN)
    return [*_lines(each for each in tables.SECRETS if each.protection not in sometimes_read), *hide]


def unprotected(hide: Iterable[str]) -> list[str]:
    """Patterns for a sparse checkout of all that a sandbox may make."""
    protected, inside = [], []
    for entry in (*tables.SECRETS, *tables.RUN_UNASKED):
        if entry.protection is Protection.GIT_LOG:
            continue
        for line in map(_in_any_case, _lines([entry])):
            protected.append(line)
            if entry.files_only:
                protected.append(f"!{line}/")
            elif entry.protection:  # Or an example in a protected folder would be checked out.
                inside.append(f"{line}/**")
    return ["/*", *(line[1:] if line.startswith("!") else f"!{line}" for line in (*protected, *inside, *hide))]


def _in_any_case(pattern: str) -> str:
    return "".join(f"[{each}{each.swapcase()}]" if each.isalpha() else each for each in pattern)


def _lines(entries: Iterable[Entry]) -> list[str]:
    return [f"{'' if entry.protection else '!'}**/{name}" for entry in entries for name in entry.patterns.split()]


def is_known_by_name(git_folder: str) -> bool:
    """A submodule's name can have slashes, so any folder among those of the submodules may be one's."""
    return bool(_OWN_OR_WORKTREES.search(git_folder) or _AMONG_SUBMODULES.search(git_folder))


def holds_only_data(folder: str) -> bool:
    """Whether a folder that is in a repository's own has nothing that leads to settings."""
    if _AMONG_SUBMODULES.search(folder):
        return bool(re.search(r"/objects/[0-9a-f]{2}\Z", folder))
    return folder.endswith(("/objects", "/refs", "/logs"))


def common_folder(git_folder: str) -> str:
    """A linked worktree takes its settings from there."""
    return os.path.join(git_folder, os.fsdecode(_read(f"{git_folder}/commondir", MAX_CONFIG)).rstrip("\r\n"))


def named_files(config: str, work_tree: str) -> list[tuple[str, bool]]:
    """The hooks, configurations and stored passwords that a repository's settings name, and which may hold tokens."""
    configs, found = [config], []
    for each in configs:  # It grows as it is walked.
        for key, written in _PATH_SETTING.findall(os.fsdecode(_read(each, MAX_CONFIG))):
            key, value = key.lower(), written.strip().replace('"', "")
            if key == "helper":
                value = store[1] if (store := _STORE.match(value)) else ""
            if not value or "\0" in value:
                continue
            path = os.path.join(os.path.dirname(each) if key == "path" else work_tree, os.path.expanduser(value))
            found.append((path, key != "hookspath"))
            if key == "path" and path not in configs and len(configs) < _MAX_INCLUDED:
                configs.append(path)
    return list(dict.fromkeys(found))


def folder_named_by(pointer: str) -> str | None:
    """Where a .git that is a file says that the repository is."""
    before, _, folder = os.fsdecode(_read(pointer, MAX_CONFIG)).partition("gitdir: ")
    return os.path.join(os.path.dirname(pointer), folder.rstrip("\r\n")) if folder and not before else None


def is_tracked_as_it_is(path: str, content: bytes) -> bool:
    """Whether the nearest repository's index has this very content, which anyone who can run git can then read."""
    blob = b"blob %d\0%s" % (len(content), content)
    while path := path.rpartition("/")[0]:
        if os.path.lexists(f"{path}/.git"):
            index = _read(f"{path}/.git/index", _MAX_INDEX)
            return any(hashlib.new(name, blob, usedforsecurity=False).digest() in index for name in ("sha1", "sha256"))
    return False


def _read(path: str, most: int) -> bytes:
    with contextlib.suppress(OSError):
        if os.path.isfile(path):
            with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY), "rb") as file:
                return file.read(most) or b""
    return b""
