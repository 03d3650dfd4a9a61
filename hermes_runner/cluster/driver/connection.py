"""This process's one connection to Ray, which its runners share with each other and with the host program."""

import concurrent.futures
import logging
import socket
import threading
from typing import Any

import ray
from ray._private import ray_constants, worker
from ray.job_config import JobConfig

from hermes_runner.cluster.address import ADVICE, AUTO
from hermes_runner.errors import ConfigError, RunnerError

_TIMEOUT = 15.0

_lock = threading.Lock()
_users: set[object] = set()
_ours = False  # A connection that the host made is the host's to end.
_rays_print = worker.print_to_stdstream


def join(user: object, address: str) -> str:
    """Returns the head node's address. Raises RunnerError."""
    global _ours
    with _lock:
        if not ray.is_initialized():
            _connect(address)
            _ours = True
            worker.print_to_stdstream = _print_to_stderr
        current: str = ray.get_runtime_context().gcs_address
        if (_users or not _ours) and not _same_cluster(address, current):
            raise ConfigError(
                f"This process is connected to the Ray cluster at {current}, so it can't use {address} too. "
                'Pass ray="auto" to use the one that it has.'
            )
        _users.add(user)
        return current


def leave(user: object) -> None:
    global _ours
    with _lock:
        _users.discard(user)
        if _ours and not _users:
            _ours = False
            ray.shutdown()
            worker.print_to_stdstream = _rays_print


def _print_to_stderr(data: dict[str, Any], ignore_prefix: bool) -> None:
    """Keep Ray off the host's standard output, where it reports a lost node whatever `log_to_driver` says."""
    _rays_print({**data, "is_err": True}, ignore_prefix)


def _connect(address: str) -> None:
    """Connects on a thread of its own, which can be given up on, and from which Ray can't take over SIGTERM."""
    connected: concurrent.futures.Future[object] = concurrent.futures.Future()
    # Any other kind of job puts the current folder first on its actors' import path, and a tool may write there.
    job = JobConfig(_client_job=True)
    ray_constants.RAY_DISABLE_FAILURE_SIGNAL_HANDLER = True  # The host's signals are its own.

    def connect() -> None:
        try:
            connected.set_result(ray.init(address, job_config=job, logging_level=logging.ERROR, log_to_driver=False))
        except Exception as error:
            connected.set_exception(error)

    threading.Thread(target=connect, name="hermes-runner connector", daemon=True).start()
    try:
        connected.result(_TIMEOUT)
    except Exception as error:
        reason = " ".join(str(error.__cause__ or error).split()).rstrip(".") or f"it took over {_TIMEOUT:g}s"
        # If Ray wants a token, the address is right and Ray says what to do.
        advice = "" if "token" in reason else f" {ADVICE}"
        raise RunnerError(f"The Ray cluster at {address} can't be joined: {reason}.{advice}") from None


def _same_cluster(wanted: str, current: str) -> bool:
    if wanted in (AUTO, current):
        return True
    (host, _, port), (current_host, _, current_port) = wanted.rpartition(":"), current.rpartition(":")
    addresses = _resolve(host)
    # Ray puts this machine's own address in place of a loopback one.
    return port == current_port and bool(addresses & {"127.0.0.1", "::1", *_resolve(current_host)})


def _resolve(host: str) -> set[object]:
    try:
        return {found[4][0] for found in socket.getaddrinfo(host.strip("[]"), None)}
    except OSError:
        return {host}
