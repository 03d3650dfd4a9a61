"""Runs an installer in a sandbox of its own, for a package whose code must run in order to be installed.

The sandbox can change only the folder that it fills. It has none of the operator's credentials or caches, and
reaches only the registry and the hosts that the server itself is granted.
"""

import contextlib
import os
import re
import shutil
import subprocess
import threading
import urllib.parse
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from hermes_runner.authoring import installer
from hermes_runner.backends.local import LocalBackend
from hermes_runner.config import egress_values
from hermes_runner.config.settings import SandboxConfig, Settings
from hermes_runner.hints.error_messages import ErrorMessages
from hermes_runner.hints.grant_hints import GrantHints, table
from hermes_runner.loading.runtime import Runtime
from hermes_runner.project import egress, grants
from hermes_runner.project.command import program_files
from hermes_runner.project.command.installers import CommandError, Repository
from hermes_runner.protocol import expansion, setups
from hermes_sandbox.faults import Action
from hermes_sandbox.parent import waiting
from hermes_sandbox.parent.call import Call, Reply
from hermes_sandbox.policy import GB, Limits, Policy, Program

_ENTRY = "hermes_runner.in_worker.foreground:load"
_LIMITS = Limits(timeout=1800, cpu=7200, memory=4 * GB, disk=8 * GB, processes=512, open_files=1024)
_AUTHORITIES = ("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS")
_COMPILING = ("CC", "CXX", "CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS")
_LONGEST_LINE = 4096


@dataclass(frozen=True)
class Build:
    """Any method may raise CommandError."""

    sandbox: str  # The server's.
    settings: Settings
    progress: Callable[[str], None]

    def run(
        self,
        command: Sequence[str],
        folder: Path,
        read: Sequence[str],
        urls: Sequence[str],
        variables: Mapping[str, str],
    ) -> None:
        """`command` starts with a binary's path. `urls` are where it may download from."""
        settings = self._with_network_settings()
        policy = self._policy(settings, folder, read, urls, variables)
        launch = setups.LaunchSetup([*map(expansion.literal, command)], {}, [os.path.dirname(command[0])])
        hints = GrantHints(self.sandbox, SandboxConfig(), settings, lambda *_: None)
        messages = ErrorMessages(self.sandbox, "the build", "", policy, settings, hints, True)
        with self._streams() as lent, contextlib.closing(Runtime(settings, [], self.progress, LocalBackend)) as runtime:
            program = Program(_ENTRY, setups.of(launch, setups.ExecSetup({})), lent)
            new_pool = runtime.backend.prepare(settings, [])
            pool = new_pool(self.sandbox, policy, program, runtime.recorder.listener(messages))
            reply = waiting.run(pool.call(Call("build", None, _LIMITS)))
        _keep_within(folder)
        if reply.fault:
            raise CommandError(messages.failure(replace(reply.fault, lost_state=False), "its build", _LIMITS).message)
        if reply.body != b"0":
            raise CommandError(f"its build failed, as shown above. {self._advice(reply)}")

    def fetched(self, repository: Repository, beside: Path) -> Path:
        """A bare copy for the build to read. git runs unconfined, with your credentials, but checks out no file."""
        git = shutil.which("git")
        if git is None:
            raise CommandError("git is not on the PATH. Install it")
        copy = next(path for number in range(1000) if not (path := beside.with_name(f"{number}.git")).exists())
        variables = {**os.environ, "GIT_ALLOW_PROTOCOL": "https:http:ssh:git:file"}
        for name in ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"):  # A hook that runs sync has these.
            variables.pop(name, None)
        command = [git, "clone", "--quiet", "--bare", "--no-local", "--template=", "--", repository.url, str(copy)]
        if installer.run(command, beside.parent, variables, self.progress):
            raise CommandError(f"{repository.url} can't be cloned. git says why above")
        # git's settings can rewrite a URL to one that has a token.
        forget = [git, "config", "--file", str(copy / "config"), "--remove-section", "remote.origin"]
        subprocess.run(forget, env=variables, check=True)
        return copy

    def _policy(
        self, settings: Settings, folder: Path, read: Sequence[str], urls: Sequence[str], variables: Mapping[str, str]
    ) -> Policy:
        own = settings.config_for(self.sandbox, builtin=False)
        base = grants.base_policy(settings, [])
        policy = replace(
            base,
            limits=_LIMITS,
            read=(*base.read, *map(os.path.realpath, read)),
            write=(os.path.realpath(folder),),
            env={**base.env, **{name: os.environ[name] for name in _COMPILING if name in os.environ}, **variables},
            network=(*map(_host, urls), *own.network),
            subprocess=True,
            strict=True,  # Best effort may be enough for code that the operator chose, but a build has had no review.
        )
        return egress.added_to(policy, self.sandbox, SandboxConfig(http=own.http), settings)

    def _with_network_settings(self) -> Settings:
        """An installer would take these from the environment. A proxy's password stays in the gateway."""
        runner = self.settings.runner
        bundles = (path for name in _AUTHORITIES if os.path.isfile(path := os.environ.get(name, "")))
        runner = replace(runner, cgroup=False, ca_bundle=runner.ca_bundle or next(map(os.path.abspath, bundles), None))
        if not runner.proxy and (proxy := _variable("https_proxy")):
            try:
                exceptions = egress_values.no_proxy(_variable("no_proxy") or [])
                runner = replace(runner, proxy=egress_values.proxy(proxy), no_proxy=exceptions)
            except ValueError:
                raise CommandError("a build can't follow HTTPS_PROXY or NO_PROXY. Set proxy in [runner]") from None
        return replace(self.settings, runner=runner)

    @contextlib.contextmanager
    def _streams(self) -> Iterator[tuple[int, ...]]:
        """No input, a pipe for all that it prints, and a pipe of signals that stays empty."""
        (printed, output), (signals, silent) = os.pipe(), os.pipe()
        nothing = os.open(os.devnull, os.O_RDONLY)
        reader = threading.Thread(target=self._show, args=(printed,), daemon=True)
        reader.start()
        try:
            yield nothing, output, output, signals
        finally:
            for fd in (nothing, output, signals, silent):
                os.close(fd)
            reader.join()

    def _show(self, fd: int) -> None:
        with open(fd, encoding="utf-8", errors="replace") as printed:
            while line := printed.readline(_LONGEST_LINE):
                self.progress(f"  {line}".rstrip())

    def _advice(self, reply: Reply) -> str:
        hosts = list(dict.fromkeys(denial.target for denial in reply.denials if denial.action is Action.NETWORK))
        advice = "It ran in a sandbox, which has the system's compilers and none of your credentials"
        if hosts:
            section = table("sandbox", self.sandbox)
            advice += (
                f", and was refused {', '.join(hosts[:5])}. A build can reach the hosts in network under {section}"
            )
        return advice


def _keep_within(folder: Path) -> None:
    """Removes what no archive could hold. The runner reads these files, and grants where some of their links lead."""
    pending = [(str(folder), 0)]
    while pending:
        path, depth = pending.pop()
        with os.scandir(path) as entries:
            for entry in list(entries):
                if entry.is_symlink():
                    # It is judged by its text, since the folder is about to move.
                    target = os.readlink(entry.path)
                    is_plain = target == os.path.normpath(target) and not os.path.isabs(target)
                    if not is_plain or target.split("/").count("..") > depth:
                        os.unlink(entry.path)
                elif entry.is_dir():
                    pending.append((entry.path, depth + 1))
                elif not entry.is_file():
                    os.unlink(entry.path)


def toolchain(program: str) -> list[str]:
    """What a build must read of an interpreter, with the headers that extensions are compiled against."""
    real = Path(os.path.realpath(program))
    return [str(real), *program_files.installation(program), str(real.parent.parent / "include")]


def without_password(url: str) -> str:
    return re.sub(r"(?<=://)[^/]*@|\?.*", "", url)


def _host(url: str) -> str:
    parts = urllib.parse.urlsplit(without_password(url))
    return parts.netloc if parts.port else f"{parts.netloc}:{80 if parts.scheme == 'http' else 443}"


def _variable(name: str) -> str:
    return os.environ.get(name) or os.environ.get(name.upper(), "")
