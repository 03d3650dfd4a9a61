"""The system call policy, as two tables that the kernel applies together. The stricter action wins.

`KNOWN` lists the calls that exist at all. Any other gives ENOSYS, so that libc falls back to an older call, and what a
future kernel adds starts out closed. `restrictions` then refuses some, and has the kernel hold others for the keeper.
"""

import errno
import mmap
import os
import signal
import socket
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hermes_sandbox.faults import Action, Denial
from hermes_sandbox.platform.linux import landlock
from hermes_sandbox.policy import Policy

CLONE_THREAD = 0x10000
NOTIFY = -1  # This stands in for an errno, and means "ask the keeper".
F_SETPIPE_SZ = 1031

_INT = 0xFFFFFFFF  # the kernel ignores the top half of an int argument, so a comparison must too
_WHOLE = 2**64 - 1
_CLONE_FILES = 0x400
_CLOSE_RANGE_UNSHARE = 2
_NEW_NAMESPACES = (0x20000, 0x2000000, 0x4000000, 0x8000000, 0x10000000, 0x20000000, 0x40000000)
_MSG_FASTOPEN = 0x20000000
_SOCKET_TYPE = 0xF
_IOCTL_TYPE = 0xFF00
_AT_FDCWD = -100 & _INT
_FD_SETSIZE = 1024
_NEVER_A_DEVICE = os.O_EXCL | os.O_PATH
# See ioctl_tty(2). These leave out typing (TIOCSTI), the console (TIOCLINUX, TIOCCONS) and line disciplines (TIOCSETD).
# They leave out TIOCGPTPEER too, which Landlock would refuse, so that libc opens the other side by its path.
_TERMINAL_CONTROLS = (
    *(0x5402, 0x5403, 0x5404, 0x402C542B, 0x402C542C, 0x402C542D, 0x5414),  # setting its modes and size
    *(0x5409, 0x540A, 0x540B, 0x5411),  # draining, pausing, flushing and measuring its queues
    *(0x540E, 0x540F, 0x5410, 0x5422, 0x5429),  # its session and foreground group
    *(0x80045430, 0x40045431, 0x5420),  # a master's number, lock and packet mode
)


class Test(NamedTuple):
    """`argument & mask == value`. With no mask, `argument != value`, on the whole register."""

    argument: int
    mask: int | None
    value: int


class Rule(NamedTuple):
    calls: str
    action: int = 0  # an errno, or NOTIFY
    tests: tuple[Test, ...] = ()
    denial: Denial | None = None  # what to report, where the call's name would say too little
    reported: bool = False  # the keeper gives the error, and so there is evidence that the sandbox caused it

    @property
    def is_held(self) -> bool:
        return self.action == NOTIFY or self.reported


def first_match(rules: list[Rule], arguments: Sequence[int]) -> Rule:
    """Every held call comes here, and `next` with `all` would take several times as long."""
    for rule in rules:
        for index, mask, value in rule.tests:
            if arguments[index] == value if mask is None else arguments[index] & mask != value:
                break
        else:
            return rule
    raise LookupError("the filter held a call that no rule matches")


class Profile(NamedTuple):
    """All of a policy that its filter depends on."""

    landlock_abi: int
    subprocess: bool
    watch: bool = False
    one_program: bool = False
    guarded: bool = False
    udp_numbers: range = range(0)

    @classmethod
    def of(cls, policy: Policy, landlock_abi: int) -> "Profile":
        guarded = bool(policy.guarded)
        return cls(landlock_abi, policy.subprocess, policy.watch, policy.one_program, guarded, udp_numbers(policy))


def udp_numbers(policy: Policy) -> range:
    """The descriptors at which `datagrams` puts its sockets, since a filter can tell sockets apart only by number.

    They are among the last that a process would use, `select` takes them, and one mask matches them all.
    """
    if not policy.network:
        return range(0)
    limit = min(policy.limits.open_files, _FD_SETSIZE)
    count = 32 if limit >= 128 else 4
    end = limit - limit % count
    return range(end - count, end)


def _refuse(calls: str, error: int, *tests: Test, denial: Denial | None = None) -> Rule:
    return Rule(calls, error, tests, denial, reported=True)


def _is(argument: int, value: int) -> Test:
    return Test(argument, _INT, value)


def _is_not(argument: int, value: int) -> Test:
    return Test(argument, None, value)


def _has(argument: int, bits: int) -> Test:
    return Test(argument, bits, bits)


METADATA_CALLS = """chmod fchmod fchmodat chown fchown lchown fchownat utimensat truncate
    setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr"""
DATAGRAM_CALLS = ("sendto", "sendmsg", "sendmmsg", "recvfrom", "recvmsg", "getsockname")
SIGNAL_CALLS = "kill tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo"
# Limits, CPUs, scheduling and priority, and the argument that says whose
TUNING_CALLS = {"prlimit64": 0, "sched_setaffinity": 0, "sched_setscheduler": 0, "sched_setparam": 0, "setpriority": 1}
_READ_XATTRS = "getxattr lgetxattr fgetxattr listxattr llistxattr"
# Where each has its paths: the argument with the folder that a path starts from, if any, and the one with the path.
PATH_CALLS: dict[str, tuple[tuple[int | None, int], ...]] = {
    **dict.fromkeys(("open", "creat", "mkdir", "mknod", "rmdir", "unlink", "execve"), ((None, 0),)),
    **dict.fromkeys(("openat", "mkdirat", "mknodat", "unlinkat"), ((0, 1),)),
    **dict.fromkeys(("renameat", "renameat2", "linkat"), ((0, 1), (2, 3))),
    **dict.fromkeys(("rename", "link"), ((None, 0), (None, 1))),
    "symlink": ((None, 1),),
    "symlinkat": ((1, 2),),
}
_NEVER = """ptrace process_vm_readv process_vm_writev pidfd_getfd mount umount2 chroot pivot_root unshare setns bpf
    perf_event_open userfaultfd io_uring_setup memfd_create inotify_init inotify_init1 fanotify_init keyctl add_key
    request_key shmget semget msgget mq_open ioprio_set sched_setattr"""

KNOWN = (
    # Descriptors that the process already holds. Not splice or tee, which can sleep holding a pipe's lock,
    # and so block the runner's end of it, O_NONBLOCK or not
    Rule("""read readv pread64 preadv preadv2 write writev pwrite64 pwritev pwritev2 lseek close close_range dup dup2
        dup3 fcntl flock fsync fdatasync sync_file_range ftruncate fadvise64 readahead copy_file_range
        pipe pipe2 getdents getdents64 fstat fstatfs"""),
    # The names of an open file's attributes, to tell whether replacing it would lose any. O_PATH doesn't do for this
    Rule("flistxattr"),
    # Only from an offset, which the kernel refuses for a socket or a pipe: reading one could sleep in the same way
    Rule("sendfile", tests=(_is_not(2, 0),)),
    # It could fill a disk between two samples. Some file systems lack it too, so glibc and others then write instead
    Rule("fallocate", errno.EOPNOTSUPP),
    # Paths, which Landlock judges
    Rule("""open openat creat stat lstat newfstatat statx statfs access faccessat faccessat2 readlink readlinkat getcwd
        chdir fchdir umask mkdir mkdirat rmdir unlink unlinkat rename renameat renameat2 link linkat symlink symlinkat
        mknod mknodat"""),
    # Memory. Not memfd_create or System V's, whose pages show in no process's size
    Rule("brk mmap munmap mremap mprotect madvise msync mincore mlock munlock membarrier mbind get_mempolicy"),
    # Waiting and time
    Rule("""poll ppoll select pselect6 epoll_create epoll_create1 epoll_ctl epoll_wait epoll_pwait epoll_pwait2 eventfd
        eventfd2 futex futex_waitv nanosleep clock_nanosleep clock_gettime clock_getres gettimeofday time times alarm
        getitimer setitimer timer_create timer_settime timer_gettime timer_getoverrun timer_delete timerfd_create
        timerfd_settime timerfd_gettime pause sched_yield restart_syscall"""),
    # Its own signals
    Rule("""rt_sigaction rt_sigprocmask rt_sigreturn rt_sigpending rt_sigsuspend rt_sigtimedwait sigaltstack signalfd
        signalfd4"""),
    # Its own threads and children. Not clone3, whose flags are in memory where a filter can't read them
    Rule("""exit exit_group wait4 waitid pidfd_open set_tid_address set_robust_list rseq arch_prctl setsid setpgid"""),
    # Facts about itself and the machine
    Rule("""getpid getppid gettid getuid geteuid getresuid getgid getegid getresgid getgroups getpgrp getpgid getsid
        capget getrlimit getrusage getpriority getcpu getrandom uname sysinfo sched_getaffinity sched_getparam
        sched_getscheduler sched_getattr sched_get_priority_max sched_get_priority_min sched_rr_get_interval"""),
    # With no capabilities these can only lower, or change nothing
    Rule("setrlimit setuid setgid setreuid setregid setresuid setresgid"),
    # Sockets that it was allowed to make
    Rule("""sendto sendmsg sendmmsg recvfrom recvmsg recvmmsg shutdown getsockname getpeername getsockopt
        setsockopt accept accept4"""),
    # Is it a terminal, how wide, how much is unread, non-blocking, close on exec. Nothing that types or configures
    *(Rule("ioctl", tests=(_is(1, code),)) for code in (0x5401, 0x802C542A, 0x5413, 0x541B, 0x5421, 0x5450, 0x5451)),
    *(Rule("ioctl", tests=(_is(1, code),)) for code in _TERMINAL_CONTROLS),  # These are narrowed below.
    # Cloning files (FICLONE), and their flags and extents. Programs that copy expect these errors, and not ENOSYS
    Rule("ioctl", errno.EOPNOTSUPP, (Test(1, _IOCTL_TYPE, 0x9400),)),
    Rule("ioctl", errno.ENOTTY, (Test(1, _IOCTL_TYPE, 0x6600),)),
    # Thread names, mapping names, and harmless questions, and NO_NEW_PRIVS, which is set already. Not PDEATHSIG or
    # DUMPABLE, on which the keeper relies
    *(Rule("prctl", tests=(_is(0, option),)) for option in (15, 16, 0x53564D41, 3, 21, 23, 38, 39)),
    # Its own timer slack and huge pages, which runtimes and allocators tune
    *(Rule("prctl", tests=(_is(0, option),)) for option in (29, 30, 41, 42)),
    # Questions that start-up code asks: its death signal, secure bits, auxiliary vector, and arm64's vector lengths
    *(Rule("prctl", tests=(_is(0, option),)) for option in (2, 27, 0x41555856, 51, 64)),
    # Narrowed below
    Rule("clone fork vfork execve execveat socket socketpair connect bind listen pidfd_send_signal"),
    Rule(" ".join(TUNING_CALLS)),
    Rule(f"{METADATA_CALLS} {SIGNAL_CALLS}"),
    # Refused below. Of two errors the kernel gives the later filter's, which would be this one's ENOSYS
    Rule(f"{_NEVER} {_READ_XATTRS}"),
)


def restrictions(profile: Profile) -> Iterator[Rule]:
    yield _refuse(_NEVER, errno.EPERM)
    yield from _files(profile)
    yield from _processes(profile)
    yield from _sockets(profile)
    yield from _hidden_use()


def _files(profile: Profile) -> Iterator[Rule]:
    # Landlock has no say over modes, owners, times or extended attributes
    yield Rule(METADATA_CALLS, NOTIFY)
    yield Rule(_READ_XATTRS, errno.ENOTSUP)
    for bit in (0o4000, 0o2000):  # a set-id file left in a granted folder would outlast the sandbox
        yield _refuse("creat mknod", errno.EPERM, _has(1, bit))
        yield _refuse("mknodat", errno.EPERM, _has(2, bit))
        for creating in (os.O_CREAT, 0x400000):  # the second is O_TMPFILE's own bit
            yield _refuse("open", errno.EPERM, _has(1, creating), _has(2, bit))
            yield _refuse("openat", errno.EPERM, _has(2, creating), _has(3, bit))
    for call, flags in (("open", 1), ("openat", 2)):
        yield _refuse(call, errno.EACCES, _has(flags, os.O_ACCMODE))  # this mode asks Landlock for no right at all
        if profile.landlock_abi < landlock.TRUNCATE_ABI:  # an open that asks no right to write can still truncate
            yield _refuse(call, errno.EACCES, Test(flags, os.O_ACCMODE | os.O_TRUNC, os.O_RDONLY | os.O_TRUNC))
    if profile.guarded:  # See `guarded_files`. An open of a folder, or with O_PATH, can read no file.
        yield Rule(" ".join(name for name in PATH_CALLS if name not in ("open", "openat", "execve")), NOTIFY)
        for call, flags in (("open", 1), ("openat", 2)):
            yield Rule(call, NOTIFY, (Test(flags, os.O_PATH | os.O_DIRECTORY, 0),))
            yield Rule(call, NOTIFY, (Test(flags, os.O_PATH | 0x400000, 0x400000),))
    if not (profile.subprocess or profile.one_program):  # It can have no terminal of its own.
        yield from (Rule("ioctl", errno.ENOTTY, (_is(1, code),)) for code in _TERMINAL_CONTROLS)
    # See `opens`. The keeper applies the refusals above before it lets any of these go on
    if profile.watch:
        yield Rule(" ".join(name for name in PATH_CALLS if name not in ("open", "openat")), NOTIFY)
        # O_PATH is left out: Landlock never refuses it, and lock-down uses it before the keeper can answer.
        yield Rule("open", NOTIFY, (Test(1, os.O_PATH, 0),))
        yield Rule("openat", NOTIFY, (Test(2, os.O_PATH, 0),))
    elif profile.subprocess or profile.one_program:  # but not from a folder's descriptor, as in a walk of a large tree
        yield Rule("open", NOTIFY, (Test(1, _NEVER_A_DEVICE, 0),))
        yield Rule("openat", NOTIFY, (_is(0, _AT_FDCWD), Test(2, _NEVER_A_DEVICE, 0)))


def _processes(profile: Profile) -> Iterator[Rule]:
    # The keeper counts processes and threads, since root is exempt from RLIMIT_NPROC
    yield Rule("clone", NOTIFY, (Test(0, sum(_NEW_NAMESPACES), 0),))
    yield Rule("fork vfork", NOTIFY)
    new_namespace = Denial(Action.SYSTEM_CALL, "make a namespace")
    yield from (_refuse("clone", errno.EPERM, _has(0, flag), denial=new_namespace) for flag in _NEW_NAMESPACES)
    yield Rule("rt_sigaction", NOTIFY, (_is(0, signal.SIGCHLD), _is_not(1, 0)))  # see `child_signal`
    if not profile.subprocess:
        yield _refuse("execve execveat", errno.EPERM, denial=Denial(Action.SUBPROCESS, ""))
    # Other processes' limits, priority and CPUs. Thread libraries name the caller by its id, which the keeper knows
    yield Rule("prlimit64 sched_setaffinity sched_setscheduler sched_setparam", NOTIFY, (_is_not(0, 0),))
    yield _refuse("setpriority", errno.EPERM, _is_not(0, 0))  # of a group or a user
    yield Rule("setpriority", NOTIFY, (_is(0, 0), _is_not(1, 0)))
    # F_SETOWN and F_SETOWN_EX aim signals, F_SETLEASE stalls other openers, F_NOTIFY watches folders
    yield from (_refuse("fcntl", errno.EPERM, _is(1, command)) for command in (8, 15, 1024, 1026))
    yield Rule("pidfd_send_signal", NOTIFY)
    if profile.landlock_abi < landlock.SIGNALS_ABI:
        yield Rule(SIGNAL_CALLS, NOTIFY)


def _sockets(profile: Profile) -> Iterator[Rule]:
    yield Rule("socket connect bind listen", NOTIFY)
    if numbers := profile.udp_numbers:  # See `datagrams`
        yield Rule(" ".join(DATAGRAM_CALLS), NOTIFY, (Test(0, _INT & -len(numbers), numbers.start),))
    # See `loopback`
    for level, option in ((socket.SOL_SOCKET, socket.SO_REUSEPORT), (socket.IPPROTO_IPV6, socket.IPV6_V6ONLY)):
        yield Rule("setsockopt", NOTIFY, (_is(1, level), _is(2, option)))
    # asyncio needs a stream pair. A datagram pair could send to any named socket, and SOCK_RAW makes one too
    yield _refuse("socketpair", errno.EACCES, _is_not(0, socket.AF_UNIX))
    for kind in (socket.SOCK_DGRAM, socket.SOCK_RAW):
        yield _refuse("socketpair", errno.EACCES, _is(0, socket.AF_UNIX), Test(1, _SOCKET_TYPE, kind))
    # Fast Open connects without `connect`
    fast_open = Denial(Action.SYSTEM_CALL, "connect with TCP Fast Open")
    yield _refuse("sendto sendmmsg", errno.EACCES, _has(3, _MSG_FASTOPEN), denial=fast_open)
    yield _refuse("sendmsg", errno.EACCES, _has(2, _MSG_FASTOPEN), denial=fast_open)
    # Source routes send packets by way of another host: IP_OPTIONS, and IPv6's routing header in three spellings
    for level, option in ((0, 4), (41, 5), (41, 6), (41, 57)):
        yield _refuse("setsockopt", errno.EACCES, _is(1, level), _is(2, option))


def _hidden_use() -> Iterator[Rule]:
    """Ways to hold memory or disk that the monitor couldn't otherwise measure."""
    # See `map_requests`. Not the further parts of a library, which the dynamic linker marks with MAP_DENYWRITE
    yield Rule("mmap", NOTIFY, (_has(3, mmap.MAP_SHARED),))
    yield Rule("mmap", NOTIFY, (Test(3, mmap.MAP_ANONYMOUS | mmap.MAP_DENYWRITE, 0),))
    yield Rule("mmap", NOTIFY, (Test(3, mmap.MAP_ANONYMOUS, 0), Test(5, _WHOLE, 0)))
    # See `buffer_sizes`
    yield Rule("setsockopt", NOTIFY, (_is(1, socket.SOL_SOCKET), _is(2, socket.SO_SNDBUF)))
    yield Rule("fcntl", NOTIFY, (_is(1, F_SETPIPE_SZ),))
    # Socket filters are kernel memory: SO_ATTACH_FILTER and SO_ATTACH_REUSEPORT_CBPF
    yield from (_refuse("setsockopt", errno.EPERM, _is(1, socket.SOL_SOCKET), _is(2, option)) for option in (26, 51))
    # The monitor reads one table of descriptors for each process
    own_table = Denial(Action.SYSTEM_CALL, "give a thread descriptors of its own")
    yield _refuse("clone", errno.EPERM, Test(0, CLONE_THREAD | _CLONE_FILES, CLONE_THREAD), denial=own_table)
    yield Rule("close_range", errno.EINVAL, (_has(2, _CLOSE_RANGE_UNSHARE),))


def without_broker(policy: Policy) -> Iterator[Rule]:
    yield Rule("bind listen", errno.EACCES)
    yield Rule("pidfd_send_signal", errno.EPERM)
    yield Rule("fcntl", errno.EPERM, (_is(1, F_SETPIPE_SZ),))
    yield from (Rule(call, errno.EPERM, (_is_not(whose, 0),)) for call, whose in TUNING_CALLS.items())
    if not policy.network and not policy.sockets:
        yield Rule("socket connect", errno.EACCES)
    if not (policy.subprocess or policy.fresh or policy.one_program):
        yield Rule("clone", errno.EPERM, (Test(0, sum(_NEW_NAMESPACES) | CLONE_THREAD, 0),))
        yield Rule("fork vfork", errno.EPERM)
