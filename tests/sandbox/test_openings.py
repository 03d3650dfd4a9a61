"""What every sandbox may read and call so that ordinary programs work, and what stays closed beside each."""

import contextlib
import glob
import os
import resource
import shlex

import pytest

from hermes_sandbox.system import cgroup_quotas
from machines import MACHINES, Site, add_executor, machine_rows
from support import call, eventually

# Patterns of what is open, and of its neighbours that are not.
PATHS = {
    "cpu_times": ("/proc/stat", "/proc/interrupts"),
    "uptime": ("/proc/uptime", "/proc/loadavg"),  # which has the newest pid
    "kernel_version": ("/proc/version", "/proc/cmdline"),
    "kernel_release": ("/proc/sys/kernel/osrelease", "/proc/sys/kernel/random/boot_id"),
    "filesystems": ("/proc/filesystems", "/proc"),
    "controllers": ("/proc/cgroups", "/proc/1/cgroup"),
    "own_mounts": ("/proc/mounts", "/proc/net/unix"),
    "overcommit": ("/proc/sys/vm/overcommit_memory", "/proc/sys/vm"),
    "huge_pages": ("/sys/kernel/mm/transparent_hugepage/enabled", "/sys/kernel/mm"),
    "numa": ("/sys/devices/system/node/online", "/sys/devices/system/node/node0/vmstat"),
    "font_index": ("/var/cache/fontconfig", "/var/cache"),
    "chromium": ("/etc/chromium.d", "/etc/chromium"),
    "java": ("/etc/java-*/security/java.security", "/etc/java-*/management/*"),
    "java_logging": ("/etc/java-*/logging.properties", "/etc/java-*/net.properties"),
    "ciphers": ("/etc/gnutls/config", "/etc/gnutls"),
    "tables": ("/etc/locale.alias", "/etc"),
}
OPEN_EACH = """
value = []
for path in paths:
    try:
        os.close(os.open(path, flags))
        value.append(path)
    except PermissionError:
        pass
"""
TUNING = {
    "affinity": "os.sched_setaffinity(target, os.sched_getaffinity(0))",
    "priority": "os.setpriority(os.PRIO_PROCESS, target, os.getpriority(os.PRIO_PROCESS, 0))",
    "scheduler": "os.sched_setscheduler(target, os.sched_getscheduler(0), os.sched_getparam(0))",
    "scheduler_priority": "os.sched_setparam(target, os.sched_getparam(0))",
    "limits": "resource.prlimit(target, resource.RLIMIT_CORE, (0, 0))",
}


@pytest.fixture(scope="module", params=machine_rows(["root", "user_no_namespaces_abi1"]))
def site(request):
    with contextlib.ExitStack() as cleanup:
        made = Site(MACHINES[request.param], cleanup)
        for name in ("plain", "spawning"):
            add_executor(made.project, name)
        made.project.configure("[sandbox.spawning]\nsubprocess = true\nset_env = {JAVA_TOOL_OPTIONS = '-Dmine=1'}")
        made.confined, made.unconfined = made.session(), made.session("--no-isolate")
        yield made


def opened(call, paths, flags=os.O_RDONLY, tool="plain"):
    return call(tool, code=OPEN_EACH, paths=paths, flags=flags)["value"]


@pytest.mark.parametrize("name", PATHS)
def test_harmless_file_is_open_and_its_neighbour_is_not(site, name):
    harmless, neighbours = (opened(site.unconfined, glob.glob(pattern)) for pattern in PATHS[name])
    if not harmless or not neighbours:
        pytest.skip(f"this machine has no readable {' or no '.join(PATHS[name])}")

    for tool in ("plain", "spawning"):
        assert opened(site.confined, harmless + neighbours, tool=tool) == harmless
        assert opened(site.confined, list(filter(os.path.isfile, harmless)), os.O_WRONLY, tool) == []


def test_keeper_holds_the_files_in_proc_that_have_rules(project):
    """Otherwise the kernel may replace their inodes, which no test can make it do without dropping its caches."""
    add_executor(project, "subject")
    worker, keeper = call(project.runner(), "subject", {"code": "value = os.getpid(), os.getppid()"})["value"]

    def held():
        return {os.path.realpath(link) for link in glob.glob(f"/proc/{keeper}/fd/*")}

    eventually(lambda: {"/proc/cpuinfo", f"/proc/{worker}/status"} <= held())


def test_child_reads_its_own_mounts_by_their_usual_name(site):
    code = "value = subprocess.check_output(['cat', '/proc/mounts'], text=True)"

    assert " /proc proc " in site.confined("spawning", code=code)["value"]


def test_quotas_are_open_and_nothing_else_of_a_cgroup(site):
    quotas = opened(site.unconfined, list(filter(os.path.exists, cgroup_quotas.files())))
    if not quotas:
        pytest.skip("this machine has no cgroups")
    folders = sorted({os.path.dirname(path) for path in quotas})
    members = opened(site.unconfined, [f"{folder}/cgroup.procs" for folder in folders])

    assert members
    assert opened(site.confined, [*quotas, *members, *folders]) == quotas
    assert opened(site.confined, quotas, os.O_WRONLY) == []


@pytest.mark.parametrize(
    ("membership", "mount", "folders"),
    [
        ("0::/a/b", "/ /cg rw - cgroup2 none rw", ["/cg", "/cg/a", "/cg/a/b"]),
        ("0::/", "/ /cg rw shared:4 - cgroup2 none rw", ["/cg"]),
        ("0::/../other", "/ /cg rw - cgroup2 none rw", ["/cg"]),
        ("0::/a:b", "/ /cg rw - cgroup2 none rw", ["/cg", "/cg/a:b"]),
        ("3:cpu,cpuacct:/docker/1/a", "/docker/1 /cg rw - cgroup none rw,cpu,cpuacct", ["/cg", "/cg/a"]),
        ("3:cpu:/a\\x2db/c", "/a\\134x2db /cg rw - cgroup none rw,cpu", ["/cg", "/cg/c"]),
        ("3:freezer:/a", "/ /cg rw - cgroup none rw,freezer", []),
    ],
)
def test_quotas_are_of_its_own_group_and_those_above(tmp_path, membership, mount, folders):
    (tmp_path / "cgroup").write_text(f"{membership}\n")
    (tmp_path / "mountinfo").write_text(f"1 1 0:1 / / rw - ext4 /dev/a rw\n2 1 0:2 {mount}\n")

    assert sorted({os.path.dirname(path) for path in cgroup_quotas.files(str(tmp_path))}) == folders


@pytest.mark.parametrize("name", TUNING)
def test_thread_tunes_itself_by_its_id_and_no_other_process(site, name):
    on_itself = f"""
from concurrent.futures import ThreadPoolExecutor
def tune():
    for target in (threading.get_native_id(), os.getpid()):
        {TUNING[name]}
    return "done"
value = ThreadPoolExecutor().submit(tune).result()
"""
    assert site.confined("plain", code=on_itself) == {"value": "done"}

    # The canary is a sandbox's worker, so it has the same user and no more capabilities than the caller.
    canary = site.confined("spawning", code="value = os.getpid()")["value"]
    assert site.confined("plain", code=TUNING[name], target=canary)["error_type"] == "denied"
    assert site.unconfined("plain", code=TUNING[name], target=canary) == {"value": None}


def test_real_time_priority_is_refused_though_the_user_may_have_it(project):
    before = resource.getrlimit(resource.RLIMIT_RTPRIO)
    try:
        resource.setrlimit(resource.RLIMIT_RTPRIO, (1, max(1, before[1])))
    except ValueError:
        pytest.skip("this user can't be allowed real-time priority")
    add_executor(project, "subject")
    code = """
value = [resource.getrlimit(resource.RLIMIT_RTPRIO)]
try:
    os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
    os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
except PermissionError:
    value.append("refused")
"""
    try:
        assert call(project.runner(), "subject", {"code": code}) == {"value": [[0, 0], "refused"]}
    finally:
        resource.setrlimit(resource.RLIMIT_RTPRIO, before)


def test_harmless_prctls_work_and_those_the_keeper_relies_on_do_not(site):
    code = "libc('prctl', 29, 60000, 0, 0, 0); value = [libc('prctl', option, 0, 0, 0, 0) for option in (30, 27)]"
    assert site.confined("plain", code=code) == {"value": [60000, 0]}

    for option, setting in ((1, 0), (4, 1)):  # PR_SET_PDEATHSIG and PR_SET_DUMPABLE
        code = f"value = libc('prctl', {option}, {setting}, 0, 0, 0)"
        assert "not implemented" in site.confined("plain", code=code)["error"]
        assert site.unconfined("plain", code=code) == {"value": 0}


def test_every_name_for_the_temporary_folder_leads_to_scratch_and_tmp_stays_closed(site):
    env = site.confined("spawning", code="value = dict(os.environ)")["value"]

    assert env["TMP"] == env["TEMP"] == env["TMPDIR"]
    assert shlex.split(env["JAVA_TOOL_OPTIONS"]) == [
        f"-Djava.io.tmpdir={env['TMPDIR']}",
        f"-Duser.home={env['HOME']}",
        f"-XX:MaxRAM={512 * 2**20}",
        "-Dmine=1",
    ]
    assert opened(site.confined, ["/tmp", env["TMP"]], tool="spawning") == [env["TMP"]]
