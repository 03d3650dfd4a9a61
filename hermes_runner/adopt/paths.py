"""Grants the code and the paths that an entry names. Each function may raise UnadoptableError."""

import os
import re
from pathlib import Path

from hermes_runner.adopt import arguments, targets
from hermes_runner.adopt.arguments import Given, UnadoptableError
from hermes_runner.adopt.draft import Draft
from hermes_runner.project.command import program_files
from hermes_runner.protocol import expansion
from hermes_sandbox.policy import is_within
from hermes_sandbox.system import system_paths

_NAMES_PATH = re.compile(r"(?i)dir|path|root|file|folder|repo|workspace|vault|db$")
_NAMES_CODE = re.compile(r"NODE_PATH|CLASSPATH|\w*LIBRARY_PATH")
_NAMES_LOG = re.compile(r"(?i)(^|[_-])log[_-]?(file|path)")
# An address with no scheme may have a token in its path.
_FILE_NAME = re.compile(r"(?![\w-]+\.[^/]*/)[\w./-]+\.(json|ya?ml|toml|ini|conf|txt|csv|md|log|db|sqlite3?|duckdb)")
_NAMES_FILE = re.compile(r"(?i)(file|config|python|bin|exe|executable)$")
_USUALLY_NO_FOLDER = re.compile(r"(^|/)\.|\.[^/]*$|file$|(^|/)[A-Z]+$")
_LIST = re.compile(r"~?/[^,:]*([,:]~?/[^,:]*)+")
_DATABASE = re.compile(r"\.(db|sqlite3?|duckdb)$")


def place_code(draft: Draft) -> None:
    """A sandbox can read its program and script with no grant, so they are judged as grants are."""
    command = draft.command
    places = [0] if "/" in command.words[0] and not command.package else []
    for place in (*places, *filter(None, [command.script])):
        word = command.words[place]
        file = re.sub(r"(?<=\.py):[\w.]+$", "", word)  # `mcp run` takes an object's name after the file's.
        path = draft.absolute(file)
        if path is None:
            raise UnadoptableError("Its code's path depends on where it is started. Write all of it, from /.")
        if not os.path.isfile(path):
            raise UnadoptableError("Its program or script isn't there.")
        if targets.is_protected(real := os.path.realpath(path)):
            raise UnadoptableError(f"Its code would be {real}, which is protected.")
        draft.words[place] = expansion.literal(path) + word.removeprefix(file)
        draft.code.append(real)
        if place or program_files.is_javascript_program(real):
            _admit_script(draft, real)
    if not (command.package or command.script) and (root := _python_root(draft)) and not draft.objection(root):
        draft.add("python_path", [root])
        draft.code.append(root)
    if draft.entry.search_path and not command.package:  # A #! line, or the server itself, may look there too.
        draft.set({"PATH": expansion.literal(draft.entry.search_path)})
    # npx takes packages and registries from the folder that it starts in. A profile is for the published package.
    if draft.start and not draft.profile:
        draft.section["cwd"] = draft.spelt(str(draft.start))


def _admit_script(draft: Draft, script: str) -> None:
    if draft.entry.is_shared and (reason := draft.objection(script)):
        raise UnadoptableError(f"Its code would be {script}, which isn't granted, since {reason}.")
    if script.endswith(".py") and not draft.objection(folder := os.path.dirname(script)):
        draft.add("python_path", [folder])
    elif draft.command.package:
        if reason := draft.objection(script):
            raise UnadoptableError(f"Its code would be {script}, which isn't granted, since {reason}.")
        draft.add("read", [script])
    elif program_files.is_javascript(draft.words[0]) or program_files.is_javascript_program(script):
        package = next((each for each in Path(script).parents if (each / "package.json").is_file()), script)
        draft.notes.append(f"It can read its own code, which is all of {package}, and the node_modules above that.")


def _python_root(draft: Draft) -> str | None:
    """Where its modules are, if it is a project's own program or is started with -m."""
    words = draft.command.words
    folder, in_environment, _ = draft.words[0].rpartition("/.venv/bin/")
    if in_environment and os.path.isfile(f"{folder}/pyproject.toml"):
        return os.path.realpath(f"{folder}/src" if os.path.isdir(f"{folder}/src") else folder)
    module = words[2].partition(".")[0] if words[1:2] == ("-m",) and words[2:] else ""
    if module and draft.start and any((draft.start / name).exists() for name in (module, f"{module}.py")):
        return os.path.realpath(draft.start)
    return None


def grant_path(draft: Draft, given: Given) -> None:
    profile = draft.profile
    is_folder, is_database = (given.name in getattr(profile, key, ()) for key in ("folders", "databases"))
    if project := arguments.CURRENT_PROJECT.match(given.value.written):
        if is_folder or is_database or not profile:
            written = project[0] if project[1] == "workspaceFolder" else "."
            _grant_in_project(draft, given, written, f".{given.value.written[project.end() :]}", is_folder, is_database)
        return
    text = targets.path_in_url(given.value.resolved or "") or given.value.resolved
    if not text or "\0" in text:
        return
    if not (is_folder or is_database) and _LIST.fullmatch(text) and not os.path.exists(text):
        _grant_list(draft, given, text)
        return
    if given.place and text == given.value.written and _FILE_NAME.fullmatch(text) and not given.has_secret_name:
        draft.paths.add(given.place)  # In a variable it would be masked, and no hint could then name the file.
    if not (is_folder or is_database or _is_path(draft, given, text)):
        return
    path = draft.absolute(text)
    is_start = path and not os.path.isabs(os.path.expanduser(text)) and Path(path) == draft.start
    if path is None or (is_start and is_folder):
        if not _grant_in_project(draft, given, ".", text, is_folder, is_database):
            return
    else:
        _grant_named(draft, given, path, is_folder, is_database)
    _keep_meaning(draft, given, text, None if is_start else path)


def _grant_in_project(draft: Draft, given: Given, written: str, text: str, is_folder: bool, is_database: bool) -> bool:
    """`text` starts from the project that is open. Returns whether it is granted."""
    path = Path(text)
    is_database = is_database or (not draft.profile and bool(_DATABASE.search(text)))
    folder = path.parent if is_database else path
    may_be_file = bool(path.name and (_USUALLY_NO_FOLDER.search(str(path)) or _NAMES_FILE.search(given.name)))
    is_file = may_be_file and not (is_folder or is_database)  # A folder of its name would be made.
    is_plain = re.fullmatch(r"[\w. /-]+", str(folder)) and ".." not in path.parts and not str(folder).startswith("-")
    if draft.start and is_plain and path.name:
        _grant_named(draft, given, str(draft.start / path), is_folder, is_database)
    elif not is_plain or is_file or (draft.profile and not (is_folder or is_database)):
        _withhold(draft, f"the path in {given.called}", "it depends on the open project", is_folder)
        return False
    elif targets.is_protected(f"/project/{path}"):
        _withhold(draft, f"the path in {given.called}", "it is protected", is_folder)
        return False
    else:
        use_workspace(draft, written, str(folder))
    return True


def _grant_list(draft: Draft, given: Given, text: str) -> None:
    separator = "," if "," in text else ":"
    listed = [os.path.expanduser(each) for each in text.split(separator)]
    paths = [path for path in listed if os.path.isabs(path) and _is_path(draft, given, path)]
    for path in paths:
        _grant_named(draft, given, path)
    if paths == listed:
        _keep_meaning(draft, given, text, separator.join(paths))


def _grant_named(draft: Draft, given: Given, path: str, is_folder: bool = False, is_database: bool = False) -> None:
    profile, real = draft.profile, os.path.realpath(path)
    if profile and given.name in profile.programs:
        real = os.path.dirname(real)
    if _NAMES_CODE.fullmatch(given.name):
        draft.code.append(real)
    is_log = not profile and bool(real.endswith(".log") or _NAMES_LOG.search(given.name))
    _grant(draft, real, is_folder, is_database or (not profile and bool(_DATABASE.search(path))), is_log)


def _is_path(draft: Draft, given: Given, text: str) -> bool:
    if re.search(r"[\0\n]|://", text):
        return False
    is_named = bool(_NAMES_PATH.search(given.name))
    is_explicit = text in (".", "..", "~") or text.startswith(("/", "./", "../", "~/"))
    path = draft.absolute(text)
    if path is None:
        return is_explicit and not given.has_secret_name
    if os.path.exists(path):
        return is_explicit or is_named or "/" in text or os.path.isfile(path)
    is_new = bool(_DATABASE.search(text)) or (is_named and "/" in text)
    folders = Path(os.path.normpath(path)).parents
    nearest = next(filter(os.path.exists, folders), Path("/"))
    # `owner/name` and `/api/v1` aren't paths, though they look so.
    can_be_made = nearest in folders[:1] or (is_explicit and os.access(nearest, os.W_OK))
    has_folder = can_be_made and os.path.isdir(nearest) and nearest != Path("/")
    return is_new and has_folder and not given.has_secret_name and not draft.profile


def _grant(draft: Draft, path: str, is_folder: bool, is_database: bool, is_log: bool = False) -> None:
    if not (is_folder or is_database) and is_within(path, system_paths.readable()):
        return
    is_new_file = not os.path.exists(path) and not is_folder and "." in os.path.basename(path)[1:]
    parent = os.path.dirname(path)
    has_neighbours = os.path.isdir(parent) and bool(os.listdir(parent))
    granted = parent if is_database or (is_new_file and not has_neighbours) else path
    if reason := draft.objection(granted) or draft.objection(path):
        shown = granted if granted == path else f"{granted}, the folder of {os.path.basename(path)}"
        _withhold(draft, shown, reason, is_needed=is_folder or is_database)
        return
    if is_new_file and granted == path:  # Only a file that exists can be granted without its folder.
        if is_within(path, draft.section.get("write", ())):
            return
        if not is_log:  # An empty file may not be valid in its format.
            draft.notes.append(f"It can't make {path}, since that needs all of {parent}. Give it a folder of its own.")
            return
        draft.files[Path(path)] = b""
    changes = is_folder or is_database or is_log or not (draft.profile or os.path.isfile(granted))
    is_read_only = any(map(draft.command.has, ("--read-only", "--readonly"))) and not (is_database or is_log)
    holds_code = any(is_within(code, [granted]) for code in draft.code)
    draft.add("write" if changes and not is_read_only and not holds_code else "read", [granted])
    folder = draft.entry.folder
    if draft.entry.is_shared and folder and not is_within(granted, [os.path.realpath(folder)]):
        draft.notes.append(f"The project's file names {granted}, which is outside that project.")


def separate_data_from_code(draft: Draft) -> None:
    """Nothing in python_path can be written. Python finds the modules beside its script with a plain read grant too."""
    for root in draft.section.get("python_path", [])[:]:
        for path in [path for path in draft.section.get("write", ()) if is_within(path, [root])]:
            if path.endswith(".py") or any(Path(path).glob("*.py")):
                draft.section["write"].remove(path)
                draft.add("read", [path])
                draft.notes.append(f"It can't change {path}, which holds its code.")
            elif root in draft.section["python_path"]:
                draft.section["python_path"].remove(root)
                draft.add("read", [root])


def note_dotenv(draft: Draft) -> None:
    """A loader looks in the working folder, or upwards from its caller's code, and would find only a comment."""
    nearest = (next(filter(_has_dotenv, (code, *code.parents)), None) for code in map(Path, draft.code))
    for folder in filter(_has_dotenv, filter(None, (draft.start, *nearest))):
        if not draft.profile and folder / ".env" != draft.entry.env_file:
            draft.notes.append(
                f"It can't read {folder / '.env'}. If it needs that, first copy the variables to its entry's env, "
                "or afterwards add the file to read in its sandbox."
            )


def _has_dotenv(folder: Path) -> bool:
    return os.path.isfile(folder / ".env")


def _withhold(draft: Draft, what: str, reason: str, is_needed: bool) -> None:
    if is_needed:
        raise UnadoptableError(f"It needs {what}, which isn't granted, since {reason}. Give it a folder of its own.")
    draft.notes.append(f"It isn't granted {what}, since {reason}.")


def use_workspace(draft: Draft, written: str, subfolder: str = ".") -> None:
    if not draft.start and not draft.entry.starts_in_project:
        raise UnadoptableError("It works on the current folder, and this client has none. Name one in its args.")
    start = os.path.realpath(draft.start) if draft.start else None
    if start and (reason := draft.objection(start)):
        _withhold(draft, start, reason, is_needed=True)
    elif start and not draft.profile:  # It starts there anyway, and its code may be there too.
        _grant(draft, start, is_folder=True, is_database=False)
    else:
        draft.section["workspace"], draft.workspace = True, draft.workspace or written
        draft.subfolders.append(subfolder)
        draft.notes += [f"The client starts it in {start}."] if start else []


def place_in_project(draft: Draft) -> str:
    """Have it start where it would unconfined. Returns the part of the open project that it gets, if not all."""
    subfolder = min(draft.subfolders, key=len, default=".")
    if not all(Path(each).is_relative_to(subfolder) for each in draft.subfolders):
        raise UnadoptableError(
            "It names several folders of the open project, and can get only one. "
            "Write each from /, or move its entry to that project's own file."
        )
    if subfolder != "." or not (draft.start or draft.profile or draft.workspace):
        draft.section["inherit_cwd"] = True
    return "" if subfolder == "." else subfolder


def _keep_meaning(draft: Draft, given: Given, text: str, path: str | None) -> None:
    """A sandbox has another home, and with a profile it starts in another folder."""
    is_whole = given.value.written == text
    if is_whole and given.place:
        draft.paths.add(given.place)
    if not (is_whole and path and (re.search(r"(^|[,:])~", text) or (draft.profile and path != text))):
        return
    if given.place:
        draft.words[given.place] = given.lead + expansion.literal(path)
    else:
        draft.set({given.name: expansion.literal(path)})
