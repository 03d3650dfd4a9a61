"""`cgroup = true`, and what `doctor` says of a kernel's settings.

These tests change cgroups, mounts and sysctls, so they run only in a throw-away guest. Each runner is started in a
group that the test made and delegated, as systemd or Docker would.
"""

import contextlib
import json
import os
import signal
import sys
import tempfile
from pathlib import Path

import pytest

from machines import add_executor
from support import HERMES, Project, eventually, is_running

pytestmark = [
    pytest.mark.skipif(
        os.environ.get("HERMES_TEST_GUEST") != "1", reason="changes the machine's cgroups: set HERMES_TEST_GUEST=1"
    ),
    pytest.mark.skipif(os.geteuid() != 0, reason="only root can delegate a cgroup; it runs the runner as a user too"),
]

ROOT = Path("/sys/fs/cgroup")
USERS = {"root": 0, "user": 1000}
MB = 1 << 20
CGROUP = "[runner]\ncgroup = true\n[limits]\nload_timeout = '2m'\n"
RUN = ("run", "-t", "test", "--jsonl")
OWN_GROUP = "'/sys/fs/cgroup' + open('/proc/self/cgroup').read().strip().removeprefix('0::')"
DAEMON = "value = subprocess.Popen(['sleep', '300'], start_new_session=True).pid"


class Place:
    """A delegated group, and a project whose commands start in it."""

    def __init__(self, uid, cleanup, configuration=CGROUP, tools=("subject",)):
        self.uid = uid
        (ROOT / "cgroup.subtree_control").write_text("+memory +pids")
        self.group = Path(tempfile.mkdtemp(prefix="test-", dir=ROOT))
        cleanup.callback(remove_group, self.group)
        self.group.chmod(0o755)
        for name in ("", "cgroup.procs", "cgroup.subtree_control", "cgroup.threads"):
            os.chown(self.group / name, uid, uid)
        self.folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="cgroup-")))
        os.chown(self.folder, uid, uid)
        self.project = cleanup.enter_context(contextlib.closing(Project(self.folder / "project")))
        self.project.configure(configuration)
        for name in tools:
            add_executor(self.project, name)
        self.host = self.group / "hermes-runner/host"

    def start(self, *arguments, command=HERMES, group=None, mounts=None, unshare=()):
        """`mounts` is a shell command, which root runs first in a mount namespace of its own."""
        as_user = ["setpriv", f"--reuid={self.uid}", f"--regid={self.uid}", "--clear-groups", *command]
        if mounts:
            as_user = ["unshare", "--mount", *unshare, "sh", "-c", f'{mounts} && exec "$@"', "-", *as_user]
        group = group or (self.host if self.host.exists() else self.group)  # where a shell in the group would be
        enter = ["sh", "-c", 'echo $$ >"$0/cgroup.procs" && exec "$@"', str(group)]
        env = {"PATH": os.environ["PATH"], "HOME": str(self.folder), "HERMES_RUNNER_HOME": str(self.folder / "state")}
        return self.project.start(*arguments, command=[*enter, *as_user], env=env)

    def finish(self, *arguments, **options):
        process = self.start(*arguments, **options)
        stdout, stderr = process.communicate("")
        return process.returncode, stdout, stderr

    def report(self, *arguments, **options):
        status, stdout, stderr = self.finish("runner", *arguments, "--json", **options)
        assert status == 0, stderr
        return json.loads(stdout)

    def subgroups(self):
        return {path for path in self.group.rglob("*") if path.is_dir()}


class Session:
    def __init__(self, place, *flags, **options):
        self.process = place.start(*RUN, *flags, **options)

    def call(self, code, tool="subject", **names):
        print(json.dumps({"name": tool, "arguments": {"code": code, **names}}), file=self.process.stdin, flush=True)
        line = self.process.stdout.readline()
        assert line, self.process.stderr.read()
        return json.loads(line)["result"]

    def value(self, code, tool="subject", **names):
        result = self.call(code, tool, **names)
        assert "value" in result, result
        return result["value"]

    def leaf(self, tool="subject"):
        return group_of(self.value("value = os.getpid()", tool))

    def close(self):
        _, stderr = self.process.communicate("")
        assert self.process.returncode == 0, stderr


def group_of(pid):
    return ROOT / Path(f"/proc/{pid}/cgroup").read_text().strip().removeprefix("0::/")


def counter(file, name):
    return int(dict(map(str.split, file.read_text().splitlines()))[name])


def remove_group(group):
    (group / "cgroup.kill").write_text("1")
    eventually(lambda: not counter(group / "cgroup.events", "populated"))
    for folder, _, _ in os.walk(group, topdown=False):
        os.rmdir(folder)


@pytest.fixture
def cleanup():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture(scope="module", params=USERS)
def live(request):
    """One runner, for the tests that leave it running."""
    configuration = f"""{CGROUP}
        [sandbox.subject]
        memory = "64MB"
        processes = 8
        subprocess = true
        [sandbox.spinner]
        cpu = "5s"
        subprocess = true
        [sandbox.single]
        processes = 1
        subprocess = true
        [sandbox.anew]
        fresh = true
        memory = "64MB"
    """
    with contextlib.ExitStack() as cleanup:
        place = Place(USERS[request.param], cleanup, configuration, ("subject", "spinner", "single", "anew"))
        place.project.tool("early", "return {'value': GROUP}", top=f"GROUP = {OWN_GROUP}")
        session = Session(place)
        session.place = place
        yield session


def test_each_worker_has_a_leaf_with_its_limits(live):
    leaf = live.leaf()

    assert leaf.is_relative_to(live.place.group)
    assert leaf != live.leaf("spinner")
    limits = {name: int((leaf / name).read_text()) for name in ("memory.max", "memory.swap.max", "pids.max")}
    assert limits == {"memory.max": 64 * MB, "memory.swap.max": 0, "pids.max": 8}
    assert group_of(live.value("value = os.getppid()")) == group_of(live.process.pid) == live.place.host


def test_worker_is_in_its_leaf_before_its_import(live):
    group = Path(live.value("", "early"))

    assert group.parent == live.leaf().parent
    assert (group / "cgroup.procs").read_text()


def test_one_process_is_enough_to_start(live):
    assert (live.leaf("single") / "pids.max").read_text() == "1\n"


def test_fresh_calls_share_their_templates_leaf(live):
    code = "value = [os.getpid(), os.getppid()]"
    (first, template), (second, _) = live.value(code, "anew"), live.value(code, "anew")

    assert first != second
    leaf = group_of(template)
    assert leaf.parent == live.leaf().parent
    eventually(lambda: len((leaf / "cgroup.procs").read_text().split()) == 2)  # with the next call's process


FILL_SHARED = """
import mmap
shared = mmap.mmap(-1, 30 << 20)
for start in range(0, len(shared), 1 << 20):
    shared[start : start + (1 << 20)] = b"x" * (1 << 20)
    shared.madvise(mmap.MADV_DONTNEED, start, 1 << 20)
"""
# Each part is under the limit, so that neither the keeper nor an rlimit refuses it before the kernel does.
FILL_BOTH = FILL_SHARED + "private = b'x' * (40 << 20)"
FILL_CHILDREN = """
children = [subprocess.Popen("dd if=/dev/zero bs=40M count=1".split(), stdout=subprocess.PIPE) for _ in range(3)]
[child.stdout.read(1) for child in children]
"""


@pytest.mark.parametrize(
    ("tool", "code"),
    [("subject", FILL_BOTH), ("subject", FILL_CHILDREN), ("anew", FILL_BOTH)],
    ids=["unmapped", "children", "fresh"],
)
def test_kernel_kills_at_the_memory_limit(live, tool, code):
    events = live.leaf().parent / "memory.events"
    kills = counter(events, "oom_kill")

    result = live.call(code, tool)

    assert result.get("error_type") == "memory_limit", result
    assert counter(events, "oom_kill") > kills
    assert live.value("value = 42", tool) == 42


def test_cache_of_files_costs_no_memory(live):
    code = "with tempfile.TemporaryFile() as file: value = sum(file.write(bytes(1 << 20)) for _ in range(100))"

    assert live.value(code) == 100 * MB


def test_kill_for_another_groups_memory_is_not_blamed_on_the_limit(live):
    above = live.leaf("spinner").parent
    (above / "memory.max").write_text(str(int((above / "memory.current").read_text()) + 30 * MB))
    try:
        result = live.call("hoard = b'x' * (300 << 20)", "spinner")
    finally:
        (above / "memory.max").write_text("max")

    assert result.get("error_type") == "crashed", result


def test_cpu_time_of_children_that_nobody_reaps_counts(live):
    code = """
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
for _ in range(600):
    reader, writer = os.pipe()
    if os.fork() == 0:
        while time.process_time() < 0.02: pass
        os._exit(0)
    os.close(writer), os.read(reader, 1), os.close(reader)
"""
    result = live.call(code, "spinner")

    assert result.get("error_type") == "cpu_limit", result


def test_process_that_the_kernel_refuses_gives_process_limit(live):
    (live.leaf() / "pids.max").write_text("2")  # so that the keeper, which counts too, lets them by

    result = live.call("children = [subprocess.Popen(['sleep', '10']) for _ in range(3)]")

    assert result.get("error_type") == "process_limit", result


@pytest.mark.parametrize(
    "code",
    [
        "open(leaf + '/memory.max', 'w').write('max')",
        "open(leaf + '/pids.max', 'w').write('max')",
        "open(host + '/cgroup.procs', 'w').write('0')",
        "os.mkdir(leaf + '/inner')",
        "os.chmod(leaf + '/cpu.stat', 0)",
    ],
)
def test_tool_cannot_change_its_cgroup(live, code):
    leaf = live.leaf()

    result = live.call(code, leaf=str(leaf), host=str(live.place.host))

    assert result.get("error_type") == "denied", result
    assert "write = " not in result.get("hint", "")
    assert live.leaf() == leaf
    assert (leaf / "memory.max").read_text() == f"{64 * MB}\n"


def test_runtimes_can_read_the_quota(live):
    assert live.value(f"value = int(open({OWN_GROUP} + '/memory.max').read())") == 64 * MB


def test_leaf_goes_with_its_worker(live):
    leaf, daemon = live.leaf(), live.value(DAEMON)
    assert group_of(daemon) == leaf

    assert live.call("os.abort()")["error_type"] == "crashed"

    eventually(lambda: not leaf.exists() and not is_running(daemon))


def test_status_has_the_kernels_figures(live):
    keep = FILL_SHARED + "os.kept = shared; value = os.getpid()"
    pid = live.value(keep)

    def described():
        [runner] = live.place.report("status")["runners"]
        return next(((runner, worker) for worker in runner["workers"] if worker["pid"] == pid), None)

    runner, worker = eventually(described, 120)
    text = live.place.finish("runner", "status")[1]

    assert (runner["cgroup"], runner["sampled_limits"]) == (str(live.place.group), ["disk"])
    assert 30 * MB <= worker["memory"] <= 64 * MB
    assert worker["cpu_seconds"] == pytest.approx(counter(group_of(pid) / "cpu.stat", "usage_usec") / 1e6, abs=0.002)
    assert "Exact: memory, processes, cpu," in text
    live.call("del os.kept")


@pytest.mark.parametrize("user", USERS)
def test_next_start_cleans_up_after_kill_9_and_spares_a_live_runner(user, cleanup):
    place = Place(USERS[user], cleanup, f"{CGROUP}[sandbox.subject]\nsubprocess = true")
    victim, survivor = Session(place), Session(place)  # they start side by side
    daemon, leaf, kept = victim.value(DAEMON), victim.leaf(), survivor.leaf()
    keeper = victim.value("value = os.getppid()")
    launcher = int(Path(f"/proc/{keeper}/stat").read_text().rpartition(")")[2].split()[1])
    for number in (signal.SIGSTOP, signal.SIGKILL):  # stopped first, so that none can tidy up for another
        for pid in (victim.process.pid, launcher, keeper):
            os.kill(pid, number)
    victim.process.wait()
    assert is_running(daemon)

    successor = Session(place)

    assert successor.leaf().parent.parent == kept.parent.parent
    assert not is_running(daemon)
    assert not leaf.parent.exists()
    successor.close()
    assert survivor.leaf() == kept
    assert (kept / "memory.max").read_text() == f"{512 * MB}\n"
    survivor.close()
    assert place.subgroups() == set()


def test_subtree_is_left_as_it_was_found(cleanup):
    place = Place(USERS["user"], cleanup)
    bystander = place.start("300", command=["sleep"])
    eventually(lambda: group_of(bystander.pid) == place.group)
    session = Session(place)
    assert session.leaf().is_relative_to(place.group)

    session.close()

    assert place.subgroups() == set()
    assert (place.group / "cgroup.subtree_control").read_text().strip() == ""
    assert (place.group / "cgroup.procs").read_text().split() == [str(bystander.pid)]


def test_it_works_at_the_root_of_a_containers_namespace_and_spares_other_groups(cleanup):
    place = Place(USERS["root"], cleanup)
    other = place.group / "1-other"  # named as a dead runner's is
    other.mkdir()
    bystander = place.start("300", command=["sleep"], group=other)
    mounts = f"busybox umount {ROOT} && busybox mount -t cgroup2 none {ROOT}"
    session = Session(place, mounts=mounts, unshare=["--cgroup"])

    assert session.leaf().parent.parent == place.group / "hermes-runner"
    session.close()
    assert bystander.poll() is None
    assert group_of(bystander.pid) == other


def test_fork_of_the_host_has_cgroups_of_its_own(cleanup):
    place = Place(USERS["user"], cleanup)
    program = f"""
import os
from hermes_runner import Runner

def show():
    print(runner.call("subject", {{"code": "value = " + {OWN_GROUP!r}}}), flush=True)

with Runner(".", "test") as runner:
    show()
    if os.fork() == 0:
        show()
        runner.close()
        os._exit(0)
    os.wait()
    show()
"""
    _, stdout, stderr = place.finish("-c", program, command=[sys.executable])

    assert stdout.count("value") == 3, stdout + stderr
    before, forks, after = (Path(json.loads(line)["value"]) for line in stdout.splitlines())
    assert before == after
    assert forks.parent != before.parent
    assert forks.parent.parent == before.parent.parent
    assert place.subgroups() == set()


def test_it_is_off_by_default_and_a_reload_cannot_turn_it_on(cleanup):
    place = Place(USERS["root"], cleanup, configuration="[limits]\nload_timeout = '2m'")
    session = Session(place, "--reload")
    assert session.leaf() == place.group

    place.project.configure(CGROUP)

    assert "needs a restart" in session.process.stderr.readline()
    assert place.subgroups() == set()


@pytest.mark.parametrize(
    "reason", ["is not delegated", "has no memory or pids controller", "is mounted read-only", "no cgroup v2"]
)
def test_without_a_subtree_it_says_how_to_get_one(reason, cleanup):
    place = Place(USERS["user"], cleanup)
    place.project.write("toolsets.py", "raise SystemExit('user code ran')")
    options = {}
    if reason == "is not delegated":
        os.chown(place.group, 0, 0)
    elif reason == "is mounted read-only":
        options["mounts"] = f"busybox mount -o remount,bind,ro {ROOT}"
    elif reason == "no cgroup v2":
        options["mounts"] = f"busybox umount {ROOT}"
    else:
        options["group"] = place.group / "inner"
        options["group"].mkdir()
        for path in (options["group"], *options["group"].iterdir()):
            os.chown(path, place.uid, place.uid)
    before = place.subgroups()

    status, _, stderr = place.finish(*RUN, **options)

    assert status == 1, stderr
    assert all(words in stderr for words in (reason, "Delegate=yes", "writable-cgroups=true")), stderr
    assert place.subgroups() == before


@pytest.mark.parametrize(
    ("flags", "more", "named"),
    [
        (["--no-isolate"], "", "can't be used with --no-isolate"),
        (["--ray", "auto"], "", "can't be used with --ray"),
        (["--confinement", "best-effort"], "", 'can\'t be used with confinement = "best-effort"'),
        ([], "[sandbox.subject]\nwrite = ['/sys/fs']", "the cgroups that hold its limits"),
    ],
    ids=["no_isolate", "ray", "best_effort", "grant"],
)
def test_what_would_undo_it_is_refused_by_name(flags, more, named, cleanup):
    place = Place(USERS["root"], cleanup, CGROUP + more)

    status, _, stderr = place.finish(*RUN, *flags)

    assert status == 2, stderr
    assert named in stderr
    assert place.subgroups() == set()


HIDEPID = "busybox mount -t proc -o hidepid=2 proc /proc"


def failed_checks(report):
    return {check["name"] for check in report["checks"] if not check["holds"]}


@contextlib.contextmanager
def sysctl(name, value):
    file = Path("/proc/sys", name)
    before = file.read_text()
    file.write_text(str(value))
    try:
        yield
    finally:
        file.write_text(before)


@pytest.mark.parametrize("cgroup", [False, True], ids=["sampled", "cgroup"])
def test_doctor_under_hidepid(cgroup, cleanup):
    place = Place(USERS["user"], cleanup, CGROUP if cgroup else "")
    cleanup.enter_context(sysctl("user/max_user_namespaces", 0))

    report = place.report("doctor", mounts=HIDEPID)

    assert (failed_checks(report), report["hidepid"]) == (set(), "invisible")
    tried = {check["name"] for check in report["checks"]}
    assert {"inspect", "hidden_children"} <= tried
    assert ({"cgroup", "own_cgroup"} <= tried) == ("memory" in report["exact_limits"]) == cgroup
    assert place.subgroups() == set()


def test_doctor_names_yama_and_the_missing_subtree(cleanup):
    place = Place(USERS["user"], cleanup)
    os.chown(place.group, 0, 0)
    cleanup.enter_context(sysctl("user/max_user_namespaces", 0))
    cleanup.enter_context(sysctl("kernel/yama/ptrace_scope", 2))

    report = place.report("doctor")

    assert {"cgroup", "granted_host", "own_files"} <= failed_checks(report)
    assert not report["ok"]
    assert "memory" in report["sampled_limits"]
    assert all(words in " ".join(report["advice"]) for words in ("ptrace_scope is 2", "Delegate=yes"))
