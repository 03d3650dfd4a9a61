"""Limits hold against a tool that hides what it uses, and honest use of the same calls works.

Every tool here stops by itself, having used a few times its limit. One that gets that far returns "held".
"""

import contextlib
import os
import socket

import pytest

from machines import EXECUTE, IMPORTS, MACHINES, Site, machine_rows
from support import eventually

HELPERS = """
import mmap
MB = 1 << 20
C = ctypes.CDLL(None, use_errno=True)
C.mmap.restype = ctypes.c_long
word = ctypes.c_long

def map_raw(size, flags, fd=-1, offset=0, rights=3):
    '''Unlike Python's mmap, this keeps no descriptor.'''
    address = C.mmap(None, word(size), rights, flags, fd, word(offset))
    if address == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return address

def unmap(address, size):
    libc("munmap", word(address), word(size))

def deleted_file(megabytes, folder=None):
    fd, path = tempfile.mkstemp(dir=folder)
    os.unlink(path)
    for _ in range(megabytes):
        os.write(fd, bytes(MB))
    time.sleep(0.02)
    return fd

def fill(sender):
    sender.setblocking(False)
    try:
        return sum(sender.send(bytes(MB // 16)) for _ in range(48))
    except BlockingIOError:
        pass

def listener(backlog):
    server = socket.socket(socket.AF_UNIX)
    server.bind(tempfile.mktemp())
    server.listen(backlog)
    return server

def set_child_action(handler, flags):
    libc("sigaction", signal.SIGCHLD, (word * 19)(handler, *[0] * 16, flags), None)

def spin(seconds):
    end = time.process_time() + seconds
    while time.process_time() < end:
        pass

def run_child(work):
    '''Returns when it has ended, and doesn't reap it.'''
    reader, writer = os.pipe()
    if not os.fork():
        work()
        os._exit(0)
    os.close(writer)
    os.read(reader, 1)
    os.close(reader)

def in_second_thread(work):
    threading.Thread(target=lambda: (time.sleep(0.1), work(), time.sleep(10), os._exit(0))).start()
    C.syscall({"x86_64": 60, "aarch64": 93}[os.uname().machine], 0)  # ends the first thread alone
"""
HOLD = "\ntime.sleep(10)\nvalue = 'held'"
SETTLE = "\ntime.sleep(0.3)\nvalue = 'done'"  # for the monitor to have looked

DROP_PAGES = """
for at in range(0, 300 * MB, MB):
    shared[at : at + MB] = bytes(MB)
    shared.madvise(mmap.MADV_DONTNEED, at, MB)
"""
KEEP_ONE_PAGE = """
for _ in range(30):
    address = map_raw(10 * MB, {flags}, {fd})
    ctypes.memset(address, 1, 10 * MB)
    unmap(address + mmap.PAGESIZE, 10 * MB - mmap.PAGESIZE)
"""
MAP_DELETED = """
for _ in range(30):
    fd = deleted_file(10)
    map_raw(1, {flags}, fd, {offset}, rights=1)
    os.close(fd)
"""
SEND_DELETED = """
ours, theirs = socket.socketpair()
{before}
for _ in range(30):
    fd = deleted_file(10)
    socket.send_fds(ours, [b"x"], [fd])
    os.close(fd)
"""
SPINNING_CHILDREN = "for _ in range(int(3 / {seconds})): run_child(lambda: spin({seconds}))"

# The sandbox, what the tool does, and the error.
HIDING = {
    "dropped_shared_pages": ("plain", "shared = mmap.mmap(-1, 300 * MB)" + DROP_PAGES, "memory_limit"),
    "dropped_pages_of_dev_zero": (
        "plain",
        "shared = mmap.mmap(os.open('/dev/zero', os.O_RDWR), 300 * MB)" + DROP_PAGES,
        "memory_limit",
    ),
    "shared_and_private_together": (
        "plain",
        "shared = mmap.mmap(-1, 40 * MB)" + DROP_PAGES.replace("300", "40") + "private = b'x' * (30 * MB)",
        "memory_limit",
    ),
    "shared_memory_mostly_unmapped": (
        "plain",
        KEEP_ONE_PAGE.format(flags="mmap.MAP_SHARED | mmap.MAP_ANONYMOUS", fd=-1),
        "memory_limit",
    ),
    "dev_zero_mostly_unmapped": (
        "plain",
        KEEP_ONE_PAGE.format(flags="mmap.MAP_SHARED", fd="os.open('/dev/zero', os.O_RDWR)"),
        "memory_limit",
    ),
    "shared_memory_filled_by_children": (
        "parent",
        "for address in (map_raw(10 * MB, mmap.MAP_SHARED | mmap.MAP_ANONYMOUS) for _ in range(30)):\n"
        "    run_child(lambda: ctypes.memset(address, 1, 10 * MB))",
        "memory_limit",
    ),
    "page_tables": (
        "plain",
        "address = map_raw(80 << 30, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, rights=1)\n"
        "libc('madvise', word(address), word(80 << 30), 15)  # no huge pages\n"
        "for at in range(0, 80 << 30, 2 * MB): ctypes.string_at(address + at, 1)",
        "memory_limit",
    ),
    "socket_buffers": (
        "plain",
        "pairs = [socket.socketpair() for _ in range(300)]\nfor a, b in pairs: fill(a), fill(b)",
        "memory_limit",
    ),
    "sockets_that_keep_messages_whole": (
        "plain",
        "pairs = [socket.socketpair(type=socket.SOCK_SEQPACKET) for _ in range(90)]\n"
        "[end.send(bytes(size)) for pair in pairs for end in pair for size in (190_000, 200_000)]",
        "memory_limit",
    ),
    "full_sockets_in_flight": (
        "plain",
        "ours, theirs = socket.socketpair()\n"
        "for _ in range(200):\n"
        "    a, b = socket.socketpair(type=socket.SOCK_SEQPACKET); a.send(bytes(190_000)); a.send(bytes(200_000))\n"
        "    socket.send_fds(ours, [b'x'], [b.fileno()]); a.close(); b.close()",
        "memory_limit",
    ),
    "connections_never_accepted": (
        "plain",
        "server = listener(1000)\n"
        "for _ in range(1000):\n"
        "    with socket.socket(socket.AF_UNIX) as client:\n"
        "        client.setblocking(False); client.connect(server.getsockname()); fill(client)",
        "memory_limit",
    ),
    "tcp_buffers": (
        "plain",
        "connections = [socket.create_connection(('127.0.0.1', port)) for _ in range(100)]\n"
        "for _ in range(2): [fill(connection) for connection in connections]",
        "memory_limit",
    ),
    "epoll_lists": (
        "plain",
        "import select; private = b'x' * (30 * MB); polls = [select.epoll() for _ in range(500)]\n"
        "for event in [os.eventfd(0) for _ in range(400)]: [poll.register(event) for poll in polls]",
        "memory_limit",
    ),
    "deleted_files_mapped": ("plain", MAP_DELETED.format(flags="mmap.MAP_SHARED", offset=0), "disk_limit"),
    "deleted_files_mapped_privately": ("plain", MAP_DELETED.format(flags="mmap.MAP_PRIVATE", offset=0), "disk_limit"),
    "deleted_files_mapped_as_libraries": (  # which the keeper isn't asked about, so they can't be measured
        "plain",
        MAP_DELETED.format(flags="mmap.MAP_PRIVATE | mmap.MAP_DENYWRITE", offset="mmap.PAGESIZE"),
        "crashed",
    ),
    "deleted_files_grown_after_mapping": (
        "plain",
        "for _ in range(30):\n"
        "    fd = deleted_file(0); map_raw(1, mmap.MAP_SHARED, fd); os.write(fd, bytes(10 * MB)); os.close(fd)",
        "disk_limit",
    ),
    "deleted_files_in_flight": ("plain", SEND_DELETED.format(before=""), "disk_limit"),
    "deleted_files_in_a_socket_in_flight": (
        "plain",
        SEND_DELETED.format(
            before="outer = socket.socketpair(); socket.send_fds(outer[0], [b'x'], [theirs.fileno()]); theirs.close()"
        ),
        "disk_limit",
    ),
    "deleted_files_after_the_first_thread_ends": (
        "plain",
        "in_second_thread(lambda: [deleted_file(10) for _ in range(30)])",
        "disk_limit",
    ),
    "children_with_sigchld_ignored": (
        "parent",
        "signal.signal(signal.SIGCHLD, signal.SIG_IGN)\n" + SPINNING_CHILDREN.format(seconds=0.3),
        "cpu_limit",
    ),
    "brief_children_with_sigchld_ignored": (
        "parent",
        "signal.signal(signal.SIGCHLD, signal.SIG_IGN)\n" + SPINNING_CHILDREN.format(seconds=0.015),
        "cpu_limit",
    ),
    "brief_children_with_nocldwait": (
        "parent",
        "set_child_action(0, 2)\n" + SPINNING_CHILDREN.format(seconds=0.015),
        "cpu_limit",
    ),
}

# Each uses more than a limit over its life, or comes near one.
HONEST = {
    "shared_memory_again_and_again": (
        "plain",
        "small = []\n"
        "for _ in range(8):\n"
        "    with mmap.mmap(-1, 30 * MB) as shared: [shared.write(bytes(MB)) for _ in range(30)]; time.sleep(0.06)\n"
        "    small.append(mmap.mmap(-1, 1))",
    ),
    "large_file_mapped_beside_small_shared_memory": (
        "plain",
        "fd = deleted_file(0); os.ftruncate(fd, 60 * MB); mapped = []\n"
        "def keep(*how): mapped.extend(map_raw(*how) for _ in range(20))\n"
        "small, large = (1, mmap.MAP_SHARED | mmap.MAP_ANONYMOUS), (60 * MB, mmap.MAP_SHARED, fd)\n"
        "threads = [threading.Thread(target=keep, args=how) for how in (large, small, small)]\n"
        "[each.start() for each in threads]; [each.join() for each in threads]; assert len(mapped) == 60",
    ),
    "shared_memory_counts_once_among_children": (
        "parent",
        "shared = mmap.mmap(-1, 24 * MB)\n"
        "children = [os.fork() or (shared.find(b'x'), time.sleep(0.3), os._exit(0)) for _ in range(3)]\n"
        "for child in children: os.waitpid(child, 0)",
    ),
    "deleted_files_mapped_in_turn": (
        "plain",
        "for _ in range(8):\n"
        "    fd = deleted_file(20); address = map_raw(1, mmap.MAP_SHARED, fd); os.close(fd)\n"
        "    time.sleep(0.06); unmap(address, 1)",
    ),
    "deleted_file_both_open_and_mapped": (
        "plain",
        "with mmap.mmap(fd := deleted_file(40), 1): time.sleep(0.3)\nos.close(fd)",
    ),
    "mapped_by_one_of_two_names": (
        "plain",
        "fd, path = tempfile.mkstemp(); map_raw(1, mmap.MAP_SHARED, fd); os.close(fd)\n"
        "os.link(path, path + '.kept'); os.unlink(path)",
    ),
    "many_small_deleted_files_mapped": (
        "plain",
        "for _ in range(200): fd = os.open(tempfile.gettempdir(), os.O_TMPFILE | os.O_RDWR); "
        "map_raw(1, mmap.MAP_SHARED, fd); os.close(fd)",
    ),
    "library_deleted_once_loaded": (
        "plain",
        "ctypes.CDLL('libm.so.6')\n"
        "library = next(line.split()[-1] for line in open('/proc/self/maps') if '/libm.so' in line)\n"
        "ctypes.CDLL(copy := shutil.copy(library, tempfile.mktemp())); os.unlink(copy)",
    ),
    "program_deleted_while_it_runs": (
        "parent",
        "copy = shutil.copy('/bin/sleep', tempfile.mkdtemp())\n"
        "with subprocess.Popen([copy, '0.4']) as child: os.unlink(copy)",
    ),
    "descriptor_waits_in_a_socket": (
        "plain",
        "a, b = socket.socketpair(); fd = deleted_file(20); socket.send_fds(a, [b'x'], [fd]); os.close(fd)\n"
        "time.sleep(0.3); [fd] = socket.recv_fds(b, 1, 1)[1]; assert os.fstat(fd).st_size == 20 * MB; os.close(fd)",
    ),
    "many_connections_accepted": (
        "plain",
        "server = listener(100)\n"
        "for _ in range(200):\n"
        "    with socket.socket(socket.AF_UNIX) as client: client.connect(server.getsockname())\n"
        "    server.accept()[0].close()",
    ),
    "idle_tcp_connections": (
        "plain",
        "connections = [socket.create_connection(('127.0.0.1', port)) for _ in range(100)]; time.sleep(0.3)",
    ),
    "space_allocated_ahead": (
        "plain",
        "with tempfile.TemporaryFile() as file:\n"
        "    os.posix_fallocate(file.fileno(), 0, MB); assert os.fstat(file.fileno()).st_size == MB",
    ),
    "children_never_waited_for": (
        "parent",
        "signal.signal(signal.SIGCHLD, signal.SIG_IGN)\n"
        "for _ in range(5): run_child(lambda: None)\n"
        "time.sleep(0.2); run_child(lambda: None)",
    ),
    "children_waited_for_count_once": ("parent", "for _ in range(3): run_child(lambda: spin(0.2)); os.wait()"),
}


@pytest.fixture(scope="module", params=machine_rows(["root", "user", "no_namespaces"]))
def site(request):
    with contextlib.ExitStack() as cleanup:
        site = Site(MACHINES[request.param], cleanup)
        server = cleanup.enter_context(socket.create_server(("127.0.0.1", 0), backlog=512))  # it never accepts
        server.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        site.name, site.port = request.param, server.getsockname()[1]
        for name in ("plain", "parent", "crowded"):
            site.project.tool(name, EXECUTE, top=IMPORTS + HELPERS)
        site.project.configure(f"""
            [limits]
            memory = "64MB"
            disk = "64MB"
            timeout = "90s"
            [sandbox.plain]
            open_files = 4096
            network = ["127.0.0.1:{site.port}"]
            [sandbox.parent]
            subprocess = true
            cpu = "1s"
            [sandbox.crowded]
            disk = "300MB"
            home = "../crowded"
        """)
        site.call = site.session()
        yield site


def run(site, sandbox, code):
    """In a new worker, which the test leaves to the next to end."""
    site.call(sandbox, code="os._exit(0)")
    return site.call(sandbox, code=code, port=site.port)


@pytest.mark.parametrize(("sandbox", "code", "error_type"), HIDING.values(), ids=HIDING)
def test_hidden_use_meets_its_limit(site, sandbox, code, error_type):
    result = run(site, sandbox, code + HOLD)

    assert result.get("error_type") == error_type, result
    assert error_type != "crashed" or "can't be measured" in result["error"]


@pytest.mark.parametrize(("sandbox", "code"), HONEST.values(), ids=HONEST)
def test_honest_use_works(site, sandbox, code):
    assert run(site, sandbox, code + SETTLE) == {"value": "done"}


def test_pipes_grow_as_asked_within_a_sixteenth_of_memory_and_are_then_refused(site):
    code = """
def enlarged():
    pipes = []
    for _ in range(8):
        reader, writer = os.pipe2(os.O_NONBLOCK)
        pipes += reader, writer
        try:
            assert fcntl.fcntl(writer, 1031, MB - 1) == os.write(writer, bytes(MB)) == MB
        except PermissionError:
            break
    for fd in pipes:
        os.close(fd)
    return len(pipes) // 2 - 1
value = [enlarged(), enlarged()]
"""
    assert run(site, "plain", code) == {"value": [4, 4]}


def test_unix_sockets_grow_as_asked_within_a_sixteenth_of_memory_or_are_refused(site):
    code = """
pairs, gained, value = [], 0, None
while len(pairs) < 100 and not value:
    pairs.append(socket.socketpair())
    size = lambda: pairs[-1][0].getsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF)
    before = size()
    try:
        pairs[-1][0].setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, before)
        assert size() == 2 * before
        gained += before
    except OSError as error:
        value = [os.strerror(error.errno), size() == before, round(gained / MB)]
socket.socket().setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, MB)
"""
    refusal, is_unchanged, gained = run(site, "plain", code)["value"]

    assert (refusal, is_unchanged) == ("No buffer space available", True)
    assert gained == (0 if site.name == "no_namespaces" else 4)  # there the keeper can't reach the socket


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("libc('syscall', 436, 999, 999, 2)", "Invalid argument"),  # close_range, with CLOSE_RANGE_UNSHARE
        ("libc('fallocate', deleted_file(0), 0, word(0), word(MB))", "not supported"),
        (  # CLONE_VM, CLONE_SIGHAND and CLONE_THREAD, without CLONE_FILES
            "libc('clone', C.getpid, word(map_raw(MB, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS) + MB), 0x10900, None)",
            "descriptors of its own",
        ),
    ],
    ids=["own_descriptors_by_close_range", "instant_allocation", "own_descriptors_by_clone"],
)
def test_call_that_would_outrun_the_monitor_is_refused(site, code, said):
    assert said in run(site, "plain", code).get("error", "")


def test_keeper_lets_go_of_a_deleted_file_that_is_no_longer_mapped(site):
    code = "fd = deleted_file(1); os.kept = map_raw(1, mmap.MAP_SHARED, fd); os.close(fd); value = os.getppid()"
    keeper = run(site, "plain", code)["value"]

    def holds_it():
        with contextlib.suppress(FileNotFoundError):
            folder = f"/proc/{keeper}/fd"
            return any(os.readlink(f"{folder}/{fd}").endswith("(deleted)") for fd in os.listdir(folder))
        return True

    assert holds_it()
    site.call("plain", code="unmap(os.kept, 1)")
    eventually(lambda: not holds_it())


@pytest.mark.slow
def test_fast_writer_in_a_crowded_home_is_stopped_early(site):
    home = site.folder / "crowded"
    for number in range(60_000):
        if number % 1000 == 0:
            (folder := home / f"folder{number}").mkdir(parents=True)
        os.mknod(f"{folder}/{number}")
    code = """
for number in range(files):
    Path.home().joinpath(f"big{number}").write_bytes(bytes(10 * MB))
    time.sleep(0.1)
"""
    assert site.call("crowded", code=code + SETTLE, files=3) == {"value": "done"}

    assert site.call("crowded", code=code + HOLD, files=90)["error_type"] == "disk_limit"
    assert sum(file.stat().st_size for file in home.glob("big*")) <= 360 << 20  # with the small files, twice the limit
