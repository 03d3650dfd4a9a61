"""`cgroup = true`: what it can't be used with, and how to get what it needs."""

from hermes_runner.config.settings import Settings
from hermes_runner.errors import ConfigError, RunnerError
from hermes_sandbox.parent.supervisor import Supervisor

_HOW_TO_GET_A_SUBTREE = """\
Start it in a cgroup v2 subtree of its own:
  from a shell under systemd:  systemd-run --user --scope -p Delegate=yes COMMAND  (as root, without --user)
  as a systemd service:        Delegate=yes under [Service]
  in Docker 28 or later:       docker run --security-opt writable-cgroups=true, as the container's root
Or remove cgroup = true, and the limits are sampled."""


def claim(supervisor: Supervisor, settings: Settings) -> None:
    """Give the supervisor's workers a cgroup each, if the settings ask for that. Raises RunnerError."""
    if not settings.runner.cgroup:
        return
    refuse_conflicts(settings)
    try:
        supervisor.use_cgroups()
    except OSError as error:
        reason = f"{error.filename} can't be used: {error.strerror}" if error.filename else str(error)
        raise RunnerError(f"The runner can't have cgroup = true here: {reason}.\n{_HOW_TO_GET_A_SUBTREE}") from None


def check_reload(supervisor: Supervisor, settings: Settings) -> None:
    if settings.runner.cgroup != supervisor.uses_cgroups:
        raise ConfigError("A change to cgroup in [runner] needs a restart.")


def refuse_conflicts(settings: Settings, isolate: bool = True, ray: str | None = None) -> None:
    if not settings.runner.cgroup:
        return
    if not isolate:
        conflict = "--no-isolate, which starts no workers"
    elif ray is not None:
        conflict = "--ray, whose workers run in cgroups that the runner wasn't started in"
    elif settings.runner.confinement != "strict":
        conflict = 'confinement = "best-effort", as only Landlock keeps a tool from rewriting its own limits'
    else:
        return
    raise ConfigError(
        f"{settings.file}: cgroup = true in [runner] can't be used with {conflict}. "
        "Remove one of the two, or give --config a file without the key."
    )
