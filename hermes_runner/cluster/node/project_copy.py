"""A bundle, unpacked on a node. Its code is the copy's; its grants and homes go by the node's own project folder."""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path

from hermes_runner.backends.session_pools import SessionPools
from hermes_runner.catalog.sandbox import Sandbox, SessionSpec
from hermes_runner.cluster import bundle as bundles
from hermes_runner.cluster.bundle import Bundle
from hermes_runner.config.settings import Settings
from hermes_runner.errors import ConfigError
from hermes_runner.loading.builder import Builder
from hermes_runner.project import state
from hermes_sandbox.policy import is_within


@dataclasses.dataclass(frozen=True)
class _NodeSettings(Settings):
    variables: dict[str, str] = dataclasses.field(default_factory=dict, repr=False)

    def variable(self, name: str) -> str | None:
        """Look only in what the driver sent, and never in the node's environment or .env."""
        return self.variables.get(name)


def project_folder(drivers: Path, own_state: state.StateFolder) -> Path:
    """The same path if the node has it, as with a shared disk. Otherwise a folder that lasts between runs."""
    if os.path.isdir(drivers) and os.access(drivers, os.R_OK | os.X_OK):
        return drivers.resolve()
    stand_in = own_state.root / "projects" / state.project_key(drivers)
    stand_in.mkdir(0o700, parents=True, exist_ok=True)
    return stand_in


class ProjectCopy:
    def __init__(
        self,
        bundle: Bundle,
        root: str,
        project: Path,
        new_builder: Callable[..., Builder],
        rays_folders: Collection[str],
    ) -> None:
        """Raises ConfigError if the grants can't be had on this node."""
        sent, code = bundle.settings, Path(root + str(bundle.settings.project))
        runner = dataclasses.replace(sent.runner, tool_dirs=tuple(root + folder for folder in sent.runner.tool_dirs))
        runner = dataclasses.replace(runner, ca_bundle=runner.ca_bundle and root + runner.ca_bundle)
        # Each slot has one worker.
        sandboxes = {name: {**section, "workers": 1} for name, section in sent.sandboxes.items()}
        self._settings = _NodeSettings(**{**vars(sent), "project": project, "runner": runner, "sandboxes": sandboxes})
        bundles.unpack(bundle, root)
        self.builder = new_builder(self._settings, code=code)
        self._link_neighbours(code)
        self._rays_folders = rays_folders
        for folder in rays_folders:
            self._keep_out_of(folder)

    def build(self, name: str, variables: Mapping[str, str], concurrency: int, session: SessionSpec | None) -> Sandbox:
        """Build a sandbox. Only one thread may call this at a time."""
        self._settings.variables.update(variables)
        try:
            sandbox = self.builder.build(self.builder.sources[name], all_async=concurrency > 1)
        finally:
            self._settings.variables.clear()
        if session is None:
            return sandbox
        if session.workspace and any(self._reaches(session.workspace, folder) for folder in self._rays_folders):
            raise ConfigError(f"the session's workspace {session.workspace} reaches Ray's own files")
        assert isinstance(sandbox.pool, SessionPools), "the driver's builder had the same settings"
        return sandbox.pool.add(session)

    def missing_paths(self, sandbox: Sandbox) -> list[str]:
        return [path for path in map(self._settings.path, sandbox.config.read) if not os.path.exists(path)]

    def _keep_out_of(self, rays_folder: str) -> None:
        for name, written in self._granted_paths():
            if self._reaches(os.path.realpath(self._settings.path(written)), rays_folder):
                raise ConfigError(
                    f"{self._settings.file}: the grant of {written!r} to {name} reaches Ray's own files, in "
                    f'{rays_folder}. Name a folder of its own, such as "data".'
                )

    def _reaches(self, path: str, rays_folder: str) -> bool:
        project = str(self._settings.project)
        # The project may itself be in there, as a Ray job's is.
        own = is_within(project, [rays_folder]) and is_within(path, [project])
        return not own and (is_within(rays_folder, [path]) or is_within(path, [rays_folder]))

    def _granted_paths(self) -> Iterator[tuple[str, str]]:
        for name, config in self.builder.configs.items():
            for written in (*config.read, *config.write, *config.sockets, *filter(None, [config.home])):
                yield name, written

    def _link_neighbours(self, code: Path) -> None:
        """Tools find their data at `Path(__file__).parent.parent`. A link there grants nothing."""
        project = self._settings.project
        granted = (Path(os.path.normpath(self._settings.path(written))) for _, written in self._granted_paths())
        to_be_made = {path.relative_to(project).parts[0] for path in granted if project in path.parents}
        for name in {*os.listdir(project), *to_be_made}.difference(bundles.CODE):
            with contextlib.suppress(FileExistsError):
                (code / name).symlink_to(project / name)
