"""Works out how a sandbox's `command` starts, and what it may read for that with no grant."""

import os
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from hermes_runner.config.settings import SandboxConfig, Settings
from hermes_runner.errors import ConfigError, program
from hermes_runner.project import indexes, requirements
from hermes_runner.project.command import installers, program_files, uv_run
from hermes_runner.project.command.installers import CommandError, Installer, Packaged
from hermes_runner.project.command.node_project import NodeProject, default_program, only_dependency
from hermes_runner.project.grants import Guard
from hermes_runner.protocol import expansion
from hermes_sandbox.policy import is_within
from hermes_sandbox.system import system_paths


@dataclass(frozen=True)
class Launch:
    command: tuple[str, ...]  # These are templates. The first is a binary's absolute path, so one exec is enough.
    readable: tuple[str, ...]
    bin_folders: tuple[str, ...]  # where it finds the programs that it starts
    variables: Mapping[str, str]


def resolve(
    command: Sequence[str], config: SandboxConfig, settings: Settings, guard: Guard, synced: Path, by_hand: bool = False
) -> Launch:
    """`synced` is the sandbox's packages folder. Raises CommandError.

    A command that is given `by_hand` may be a script that a sandbox wrote, or a `uvx` or `npx` that was never synced.
    """
    command = list(command) if by_hand else installers.with_home(command)
    project = settings.project
    if not by_hand and (advice := uv_run.advice(command, project)) and not _can_run_uv(config):
        raise CommandError(advice)
    cwd = Path(guard.resolve(config.cwd)) if config.cwd else project
    # A workspace holds what users upload and tools write, so a server that works there takes no code from it.
    in_workspace = config.workspace is not None and cwd == Path(guard.resolve(config.workspace)) and not by_hand
    in_workspace |= config.inherit_cwd and not by_hand  # That folder may be a stranger's repository.
    venv = Path(os.path.realpath(project / ".venv"))
    search_path = _search_path(venv, config, settings)
    words, is_synced = _without_installer(command, project, project if in_workspace else cwd, synced, by_hand)
    starts_from = cwd if by_hand and os.path.isfile(cwd / words[0]) else project
    words[0] = program_files.find(words[0], starts_from, search_path)
    words, files = program_files.with_interpreters(words, project, search_path)
    if in_workspace and (own := program_files.script_of(words, project)):
        place = next(place for place, word in enumerate(words) if os.path.join(project, word) == own)
        words[place] = own
    script = program_files.script_of(words, cwd)
    if not by_hand:
        installers.require_plain(program_files.script_word(words))
    is_python = os.path.basename(words[0]).startswith(("python", "pypy"))
    variables = {"PYTHONSAFEPATH": "1"} if in_workspace and is_python and not script else {}  # for -m and -c

    needed = [*files, *filter(None, [script])]
    if by_hand:
        granted_already = [*map(guard.resolve, (*config.read, *config.write)), *system_paths.readable()]
        needed = [path for path in needed if not is_within(guard.resolve(path), granted_already)]
    wanted = [*program_files.installation(words[0]), *program_files.python_environment(Path(words[0]).parent.parent)]
    if script and program_files.is_javascript(words[0]) and not is_synced:
        wanted += program_files.node_package(script, project)
    readable = _admit(needed, [*wanted, *program_files.python_environment(venv)], guard, synced)
    own_programs = (installers.site_packages(synced) / "bin", synced / "node_modules/.bin") if is_synced else ()
    bin_folders = (*own_programs, Path(words[0]).parent, venv / "bin")
    written = () if by_hand else expansion.templates(command)  # The other words are a shell's, or came from the disk.
    templates = tuple(word if word in written else expansion.literal(word) for word in words)
    return Launch(templates, readable, tuple(str(folder) for folder in bin_folders if folder.is_dir()), variables)


def _can_run_uv(config: SandboxConfig) -> bool:
    """uv starts the server as its child, and must read the project that it is in."""
    return config.subprocess and bool(config.read or config.write or config.network)


def _without_installer(
    command: Sequence[str], project: Path, cwd: Path, synced: Path, by_hand: bool
) -> tuple[list[str], bool]:
    """The command with what `uvx` or `npx` would start in its place, and whether sync installed that."""
    try:
        packaged = installers.packaged(command)
    except CommandError:
        if not by_hand:
            raise
        packaged = None
    if not packaged:
        return list(command), False
    if packaged.installer is Installer.NPX:
        node = NodeProject(project, cwd)
        if own := node.program(packaged):
            return [str(own), *packaged.arguments], False
        fingerprint = node.fingerprint()
    else:
        try:
            fingerprint = indexes.of_project(project).fingerprint(installers.site_packages(synced))
        except ConfigError as error:
            raise CommandError(str(error).removesuffix(".")) from None
    advice = f"Run `{program()} tools sync`"
    if requirements.synced(synced) != packaged.record:
        if by_hand and not fingerprint:  # in a sandbox, the installer can't read which registries the project has
            return list(command), False
        raise CommandError(f"{packaged.packages[0]} is not installed yet. {advice}")
    if packaged.installer is Installer.UVX and not (synced / "bin/python").exists():
        raise CommandError(f"the Python that {packaged.packages[0]} was installed for is gone. {advice}")
    if requirements.synced_from(synced) != fingerprint:
        raise CommandError(f"{packaged.packages[0]} was not installed from where the project now says. {advice}")
    return [*_installed(packaged, synced), *packaged.arguments], True


def _search_path(venv: Path, config: SandboxConfig, settings: Settings) -> str:
    if "PATH" in config.set_env:
        return os.pathsep.join(map(settings.path, config.set_env["PATH"].split(os.pathsep)))
    return os.pathsep.join([str(venv / "bin"), os.path.dirname(sys.executable), *os.get_exec_path()])


def _admit(needed: list[str], wanted: list[str], guard: Guard, synced: Path) -> tuple[str, ...]:
    """The real paths. One that is only wanted is left out if it is refused."""
    own = os.path.realpath(synced)
    readable = []
    for path in dict.fromkeys((*needed, *wanted)):
        real = guard.resolve(path)
        if writer := guard.writer_of(path):
            if path in needed:
                raise CommandError(f"the sandbox {writer} can change {path}, and so what runs. Move it out of reach")
        elif is_within(real, [own]):
            readable.append(own)
        elif exposed := guard.objection(real, writing=False):
            if path in needed:
                raise CommandError(f"{path} is part of {exposed}, which no sandbox may read")
        elif not is_within(real, system_paths.readable()):
            readable.append(real)
    return tuple(dict.fromkeys(readable))


def _installed(packaged: Packaged, synced: Path) -> list[str]:
    path = installed_program(packaged, synced)
    if packaged.installer is Installer.UVX:
        with path.open("rb") as file:
            first_lines = file.readline(4096) + file.readline(4096)
        if first_lines.startswith(b"#!") and b"python" in first_lines:  # they name the Python that installed it
            return [str(synced / "bin/python"), str(path)]
    return [str(path)]


def installed_program(packaged: Packaged, folder: Path) -> Path:
    """Raises CommandError."""
    if packaged.installer is Installer.UVX:
        programs, option = installers.site_packages(folder) / "bin", "--from"
        name = packaged.program or _from_repository(programs.parent)
        if re.fullmatch(r"python[0-9.]*", name) and (folder / "bin" / name).is_symlink():
            return folder / "bin" / name
    else:
        programs, option = folder / "node_modules/.bin", "--package"
        name = packaged.program or _own_npm_program(packaged.packages[0], folder)
    path = programs / name
    if not path.is_file() or not path.resolve().is_relative_to(folder.resolve()):
        installed = ", ".join(sorted(path.name for path in programs.glob("*"))[:20]) or "none"
        raise CommandError(
            f"{packaged.packages[0]} has no program named {name}. Name the package with {option}, and then one of "
            f"those installed: {installed}"
        )
    return path


def _from_repository(packages: Path) -> str:
    """The name of the package that was installed from a URL."""
    marked = sorted(packages.glob("*.dist-info/direct_url.json"))
    return indexes.normalized(marked[0].parent.name.partition("-")[0]) if marked else ""


def _own_npm_program(package: str, folder: Path) -> str:
    name = only_dependency(folder) if installers.repository(Installer.NPX, package) else installers.npm_name(package)
    return default_program(folder / "node_modules" / name, name)
