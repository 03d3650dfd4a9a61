"""What `npx` would take from the project: its own programs, and the registries in its .npmrc.

Without these, a name would mean whatever the public registry has under it, which anyone can publish.
"""

import json
import os
import shutil
from pathlib import Path
from typing import Any

from hermes_runner.errors import ConfigError
from hermes_runner.project import indexes
from hermes_runner.project.command.installers import CommandError, Packaged, npm_name, repository
from hermes_runner.text import textfiles

# Which packages npm takes, from where, and as whom. Other settings can name programs to run and files to write.
_SETTINGS = (
    *("registry", "replace-registry-host", "tag", "before", "min-release-age", "legacy-peer-deps"),
    *("_auth", "_authToken", "_password", "username", "always-auth", "cert", "key"),
    *("ca", "ca[]", "cafile", "strict-ssl", "proxy", "https-proxy", "noproxy"),
)


class NodeProject:
    """Any method may raise CommandError."""

    def __init__(self, project: Path, cwd: Path) -> None:
        self._folders = list(dict.fromkeys([cwd, *cwd.parents, project, *project.parents]))
        self._manifests: dict[Path, dict[str, Any]] = {}  # those that npm would act on, the nearest first
        for start in (cwd, project):
            found = [folder for folder in (start, *start.parents) if os.path.isfile(folder / "package.json")]
            for folder, manifest in zip(found, map(_manifest, found), strict=True):
                if folder == found[0] or "workspaces" in manifest:
                    self._manifests[folder] = manifest
        own = (folder for folder in self._folders if folder in (cwd, project, *self._manifests))
        self.npmrc_files = [folder / ".npmrc" for folder in own if os.path.isfile(folder / ".npmrc")]

    def npmrc(self) -> list[str]:
        """The lines that sync follows. Of two that set one thing, npm takes the later."""
        lines = []
        for file in reversed(self.npmrc_files):
            for line in _text(file).splitlines():
                if line.lstrip().startswith("["):  # npm's own settings are in no section
                    break
                if _key(line) in _SETTINGS or _key(line).startswith(("@", "//")):
                    lines.append(line)
        return lines

    def fingerprint(self) -> str:
        return indexes.digest([line for line in self.npmrc() if _key(line).rpartition(":")[2] == "registry"])

    def program(self, server: Packaged) -> Path | None:
        """The file that npx would run with no download. None if the server is to come from a registry."""
        published = [package for package in server.packages if not repository(server.installer, package)]
        if len(published) < len(server.packages):
            for package in published:
                self._require_published(package, is_bare=False)
            return None
        packages = [self._installed(package) for package in server.packages]
        if all(packages):
            for folder in filter(None, packages):
                name = server.program or default_program(folder, npm_name(server.packages[0]))
                if name in (programs := _programs(folder)):
                    return folder / programs[name]
        is_bare = not server.program and not any(mark in server.packages[0] for mark in "@/")
        if (is_bare or all(packages)) and (found := self._command(server.program or server.packages[0])):
            return found
        for package in server.packages:
            self._require_published(package, is_bare)
        return None

    def _installed(self, package: str) -> Path | None:
        """A tag or a range is the registry's to settle."""
        name = npm_name(package)
        own = [folder for folder, manifest in self._manifests.items() if manifest.get("name") == name]
        own = [folder for folder in own if _programs(folder)]
        for folder in (*own, *(folder / "node_modules" / name for folder in self._folders)):
            if os.path.isfile(folder / "package.json"):
                return folder if package in (name, f"{name}@{_manifest(folder).get('version')}") else None
        return None

    def _command(self, name: str) -> Path | None:
        own = (folder / programs[name] for folder in self._manifests if name in (programs := _programs(folder)))
        for path in (*own, *(folder / "node_modules/.bin" / name for folder in self._folders)):
            if os.path.lexists(path) or "node_modules" not in path.parts:  # if it isn't built yet, that is the error
                return path
        found = shutil.which(name)  # as `npm install --global` and `npm link` leave it
        return Path(found) if found and os.path.islink(found) and "/node_modules/" in os.readlink(found) else None

    def _require_published(self, package: str, is_bare: bool) -> None:
        name = npm_name(package)
        for folder, manifest in self._manifests.items():
            file = folder / "package.json"
            declared = {**_table(manifest, "dependencies"), **_table(manifest, "devDependencies")}
            is_linked = os.path.islink(folder / "node_modules" / name) and "workspaces" in manifest
            if is_linked or any(mark in str(declared.get(name, "")) for mark in ":/"):
                raise CommandError(
                    f"{file} has a {name} of its own, and the registry's may be a stranger's. Run `npm install` there, "
                    "and name it with no version"
                )
            absent = [each for each in declared if not self._has_module(each)]
            lacks_members = "workspaces" in manifest and not os.path.isdir(folder / "node_modules")
            if (package == name and (lacks_members or name in absent)) or (is_bare and absent):
                raise CommandError(
                    f"{name} may be among the packages of {file}, which aren't all installed. Run `npm install` there. "
                    f"For the registry's package, give a version, as in {name}@latest"
                )

    def _has_module(self, name: str) -> bool:
        return any(os.path.isdir(folder / "node_modules" / name) for folder in self._folders)


def only_dependency(folder: Path) -> str:
    """The name that npm found in the one repository that it installed there."""
    return npm_name(next(iter(_table(_manifest(folder), "dependencies")), ""))


def default_program(folder: Path, package: str) -> str:
    """Choose as npx does: the package's only program, or the one with its name."""
    programs = _programs(folder)
    return next(iter(programs)) if len(set(programs.values())) == 1 else package.rpartition("/")[2]


def _programs(folder: Path) -> dict[str, str]:
    """The package's programs by name. Like npm, this keeps each file inside its package."""
    manifest = _manifest(folder)
    named = {str(manifest.get("name")): manifest["bin"]} if isinstance(manifest.get("bin"), str) else None
    programs = named or _table(manifest, "bin")
    return {os.path.basename(name): os.path.normpath(f"/{file}").lstrip("/") for name, file in programs.items()}


def _manifest(folder: Path) -> dict[str, Any]:
    try:
        manifest = json.loads(_text(folder / "package.json"))
    except (ValueError, RecursionError) as error:
        raise CommandError(f"{folder}/package.json is not valid JSON: {error}") from None
    return manifest if isinstance(manifest, dict) else {}


def _table(manifest: dict[str, Any], key: str) -> dict[str, Any]:
    return table if isinstance(table := manifest.get(key), dict) else {}


def _text(file: Path) -> str:
    try:
        return textfiles.read(file)
    except ConfigError as error:
        raise CommandError(str(error).removesuffix(".")) from None


def _key(line: str) -> str:
    return line.partition("=")[0].strip().strip("\"'")
