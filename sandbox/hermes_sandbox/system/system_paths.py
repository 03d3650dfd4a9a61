"""What every sandbox may read: Python, its packages, and the system's programs, libraries and public data."""

import functools
import glob
import os
import sys

from hermes_sandbox.system import cgroup_quotas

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
    "/etc/gnutls/config",  # which ciphers curl and git may use
    # Public tables. Not hosts, resolv.conf or nsswitch.conf: without them, every look-up goes to the keeper.
    "/etc/localtime",
    "/etc/timezone",
    "/etc/passwd",
    "/etc/group",
    "/etc/services",
    "/etc/protocols",
    "/etc/locale.alias",
    "/etc/magic",  # file(1)
    # Python's mimetypes fails if one of these is there and unreadable
    *(f"/etc{folder}/mime.types" for folder in ("", "/httpd", "/httpd/conf", "/apache", "/apache2")),
    "/usr/local/etc/mime.types",
    # Which system this is
    "/etc/os-release",
    "/etc/debian_version",  # pip fails if it is there and unreadable
    "/etc/lsb-release",
    "/proc/version",  # these two are how programs tell that they are on WSL
    "/proc/sys/kernel/osrelease",
    "/proc/filesystems",  # coreutils and tar look for SELinux
    # Fonts, and their index, without which each new home scans them all
    "/etc/fonts",
    "/var/cache/fontconfig",
    # Flags that Debian's script needs to start Chromium. Not /etc/chromium, whose policies can hold tokens
    "/etc/chromium.d",
    # What libraries size themselves by, with `cgroup_quotas`. These are of the whole machine, and name no process
    "/proc/cpuinfo",
    "/proc/meminfo",
    "/proc/stat",  # Node counts CPUs by it, and psutil needs the time of boot
    "/proc/uptime",
    "/proc/cgroups",  # the JVM ignores its quotas without this list of controllers
    "/sys/devices/system/cpu",
    "/sys/devices/system/node/online",  # how many NUMA nodes there are
    # How allocators should ask for memory: jemalloc's, Go's, V8's and the JVM's
    "/proc/sys/vm/overcommit_memory",
    *(f"/sys/kernel/mm/transparent_hugepage/{name}" for name in ("enabled", "hpage_pmd_size")),
    # Randomness
    "/dev/random",
    "/dev/urandom",
)
# Settings that distributions move out of a JDK's own folder. Not management/, which has JMX's passwords, nor
# net.properties or the whole of security/, where a proxy's password or a key store may be put.
_JAVA_FOLDERS = ("/etc/java-*", "/etc/java/*/*/conf", "/etc/java/*/*/lib")
_JAVA_SETTINGS = (
    *("jvm-*.cfg", "logging.properties"),
    *(f"security/{name}" for name in ("java.security", "*.policy", "policy", "nss.cfg", "blocked.certs", "*_list.dat")),
)
# These are in a process's /proc folder. They omit environ, mem, and net, which shows the whole machine's connections.
OWN_PROC_FILES = (
    *("stat", "statm", "status", "maps", "smaps", "smaps_rollup", "io"),  # its memory and time
    *("fd", "limits", "cmdline", "comm", "auxv"),  # how it was started
    *("cgroup", "mountinfo", "mounts"),  # where to find its CPU and memory quotas
)
# Where conda keeps its shared libraries, certificates, OpenSSL's settings and time zones
_IN_PREFIX = ("lib", "lib64", "ssl/cacert.pem", "ssl/openssl.cnf", "share/zoneinfo")
ENVIRONMENT = os.path.dirname(os.path.dirname(sys.executable))  # the launcher skips `site`, which sets sys.prefix
PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
SHARED_MEMORY = "/dev/shm"
DEVICES = ("/dev/null", "/dev/zero", "/dev/full")
# Best effort needs these, as no keeper answers.
RESOLVER_FILES = ("/etc/hosts", "/etc/resolv.conf", "/etc/nsswitch.conf")


def package_folders() -> list[str]:
    """Where installed packages are. The rest of `sys.path` may be the current folder or someone's checkout."""
    return [path for path in sys.path if os.path.basename(path) in ("site-packages", "dist-packages")]


def commands_in(folder: str) -> list[str]:
    """This leaves out an environment's activation scripts, where people put keys."""
    paths = (path for path in glob.glob(f"{glob.escape(folder)}/*") if "activate" not in os.path.basename(path).lower())
    return [path for path in paths if os.path.isfile(path) and not os.path.islink(path) and os.access(path, os.X_OK)]


def commands_beside_python() -> list[str]:
    """A shell finds these, such as pip, before the system's, whether or not it may run them.

    Only an environment's count, since a Python in ~/.local/bin stands among the user's own scripts.
    """
    if not any(os.path.exists(os.path.join(ENVIRONMENT, name)) for name in ("pyvenv.cfg", "conda-meta")):
        return []
    return commands_in(os.path.realpath(os.path.join(ENVIRONMENT, "bin")))


@functools.cache
def readable() -> tuple[str, ...]:
    environment = ENVIRONMENT
    python = [os.path.dirname(os.__file__), sys.executable, os.path.join(environment, "pyvenv.cfg")]
    for prefix in {environment, sys.base_prefix}:
        python += [os.path.join(prefix, part) for part in _IN_PREFIX]
    java = [path for folder in _JAVA_FOLDERS for name in _JAVA_SETTINGS for path in glob.glob(f"{folder}/{name}")]
    paths = (*_SYSTEM, *java, *cgroup_quotas.files(), *python, *package_folders(), PACKAGE)
    return tuple(sorted({os.path.realpath(path) for path in paths if os.path.exists(path)}))
