"""What every sandbox may read: Python, its packages, and the system's programs, libraries and public data."""

import functools
import os
import sys

# Landlock can't deny inside an allowed folder. Projects live in /usr/src and keys in /etc, so neither goes in whole.
_SYSTEM = (
    *(f"{prefix}/{folder}" for prefix in ("", "/usr", "/usr/local") for folder in ("bin", "sbin", "lib", "lib64")),
    *(f"{prefix}/{folder}" for prefix in ("/usr", "/usr/local") for folder in ("libexec", "include", "share")),
    "/nix/store",
    # The dynamic linker
    "/etc/ld.so.cache",
    # Certificates, but not the private keys beside them
    "/etc/ssl/certs",
    "/etc/ssl/cert.pem",
    "/etc/ssl/openssl.cnf",
    "/etc/pki/ca-trust",
    "/etc/pki/tls/certs",
    "/etc/pki/tls/openssl.cnf",
    "/etc/ca-certificates/extracted",
    "/etc/crypto-policies",
    # Public tables. Not hosts, resolv.conf or nsswitch.conf: without them, every look-up goes to the keeper.
    "/etc/localtime",
    "/etc/timezone",
    "/etc/passwd",
    "/etc/group",
    "/etc/services",
    "/etc/protocols",
    "/etc/mime.types",
    "/etc/os-release",
    "/etc/debian_version",  # pip fails if it is there and unreadable
    "/etc/fonts",
    # What numerical libraries size themselves by
    "/proc/cpuinfo",
    "/proc/meminfo",
    "/sys/devices/system/cpu",
    "/dev/random",
    "/dev/urandom",
)
# Of a process's folder in /proc. Not environ or mem, nor net, which shows the whole machine's connections.
OWN_PROC_FILES = (
    *("stat", "statm", "status", "maps", "smaps", "smaps_rollup", "io"),  # its memory and time
    *("fd", "limits", "cmdline", "comm", "auxv"),  # how it was started
    *("cgroup", "mountinfo", "mounts"),  # where to find its CPU and memory quotas
)
ENVIRONMENT = os.path.dirname(os.path.dirname(sys.executable))  # the launcher skips `site`, which sets sys.prefix
PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
SHARED_MEMORY = "/dev/shm"
DEVICES = ("/dev/null", "/dev/zero", "/dev/full")
RESOLVER_FILES = ("/etc/hosts", "/etc/resolv.conf", "/etc/nsswitch.conf")  # for best effort, with no keeper to ask


def package_folders() -> list[str]:
    """Where installed packages are. The rest of `sys.path` may be the current folder or someone's checkout."""
    return [path for path in sys.path if os.path.basename(path) in ("site-packages", "dist-packages")]


@functools.cache
def readable() -> tuple[str, ...]:
    environment = ENVIRONMENT
    python = [os.path.dirname(os.__file__), sys.executable, os.path.join(environment, "pyvenv.cfg")]
    for prefix in {environment, sys.base_prefix}:  # conda keeps its shared libraries and certificates in these
        python += [os.path.join(prefix, part) for part in ("lib", "lib64", "ssl/cacert.pem", "share/zoneinfo")]
    paths = (*_SYSTEM, *python, *package_folders(), PACKAGE)
    return tuple(sorted({os.path.realpath(path) for path in paths if os.path.exists(path)}))
