"""A sandbox can use Unix sockets in its scratch folder, and granted ones. Every other stays closed."""

import contextlib
import select
import socket
import tomllib

import pytest

from machines import MACHINES, Site, add_executor, machine_rows

TALK = """
server = socket.socket(socket.AF_UNIX); server.bind(path); server.listen(); server.listen()
client = socket.socket(socket.AF_UNIX); client.connect(server.getsockname()); client.send(b"42")
value = [int(server.accept()[0].recv(2)), server.getsockname() == path]
"""
CONNECT = "socket.socket(socket.AF_UNIX).connect(path)"


@pytest.fixture(scope="module", params=machine_rows(["root", "user_no_namespaces_abi1"]))
def site(request):
    with contextlib.ExitStack() as cleanup:
        site = Site(MACHINES[request.param], cleanup)
        (site.folder / "shared/inner").mkdir(parents=True)
        (site.folder / "shared/second").mkdir()
        site.listeners = {}
        names = ("granted", "other", "shared/inner/moved", "shared/second/raced", "docker.sock", "S.gpg-agent", "bus")
        for name in names:
            listener = site.listeners[name] = cleanup.enter_context(socket.socket(socket.AF_UNIX))
            listener.bind(str(site.folder / name))
            listener.listen()
        for name in ("subject", "neighbour"):
            add_executor(site.project, name)
        site.project.configure("[sandbox.subject]\nsockets = ['../granted']\nwrite = ['../shared']\nsubprocess = true")
        site.call = site.session()
        yield site


def heard(site, name):
    return bool(select.select([site.listeners[name]], [], [], 0)[0])


@pytest.mark.parametrize("sandbox", ["subject", "neighbour"])
@pytest.mark.parametrize(
    "naming", ["path = tempfile.mkdtemp() + '/socket'", "os.chdir(tempfile.mkdtemp()); path = 'relative'"]
)
def test_sandbox_talks_to_itself_in_its_scratch_folder(site, sandbox, naming):
    assert site.call(sandbox, code=naming + TALK) == {"value": [42, True]}


def test_long_socket_names_fit_in_the_scratch_folder_of_programs(site):
    naming = "path = tempfile.mkdtemp(prefix='org.chromium.Chromium.') + '/SingletonSocket'"

    assert site.call("subject", code=naming + TALK) == {"value": [42, True]}


def test_granted_socket_is_reached_by_its_sandbox_alone(site):
    path = str(site.folder / "granted")

    assert site.call("neighbour", code=CONNECT, path=path)["error_type"] == "denied"
    assert not heard(site, "granted")
    assert site.call("subject", code=CONNECT, path=path) == {"value": None}
    assert heard(site, "granted")


def test_hint_for_a_socket_keeps_those_that_are_granted(site):
    result = site.call("subject", code=CONNECT, path=str(site.folder / "other"))

    grants = tomllib.loads(result["hint"].partition("\n")[2])["sandbox"]["subject"]
    assert grants == {"sockets": ["../granted", str(site.folder / "other")]}


@pytest.mark.parametrize("name", ["docker.sock", "S.gpg-agent", "bus"])
def test_hint_never_offers_a_socket_that_gives_control(site, name):
    result = site.call("subject", code=CONNECT, path=str(site.folder / name))

    assert result["error_type"] == "denied"
    assert result["hint"].startswith("No grant is suggested")


@pytest.mark.parametrize(
    ("name", "trick"),
    [
        ("other", "os.symlink(outside, path := tempfile.mktemp())"),
        ("other", "path = f'/proc/self/fd/{os.open(outside, os.O_PATH)}'"),
        ("other", "path = os.path.relpath(outside)"),
        ("shared/inner/moved", "os.link(outside, path := tempfile.mktemp())"),
        ("shared/inner/moved", "os.rename(os.path.dirname(outside), to := tempfile.mktemp()); path = to + '/moved'"),
    ],
)
def test_no_other_socket_is_reached_by_way_of_the_scratch_folder(site, name, trick):
    result = site.call("subject", code=f"{trick}\n{CONNECT}", outside=str(site.folder / name))

    assert "error" in result
    assert not heard(site, name)


def test_another_sandboxes_socket_is_not_reached(site):
    listen = "s = socket.socket(socket.AF_UNIX); s.bind(value := tempfile.mktemp()); s.listen(); sys.kept = s"
    path = site.call("neighbour", code=listen)["value"]

    assert site.call("subject", code=CONNECT, path=path)["error_type"] == "denied"
    assert site.call("neighbour", code=CONNECT, path=path) == {"value": None}


@pytest.mark.parametrize(
    "code",
    [
        "socket.socket(socket.AF_UNIX).bind(shared + '/new')",
        "socket.socket(socket.AF_UNIX).bind(os.environ['HOME'] + '/new')",
        "os.symlink(shared, link := tempfile.mktemp()); socket.socket(socket.AF_UNIX).bind(link + '/new')",
        "socket.socket(socket.AF_UNIX).bind('\\0' + shared)",
        "socket.socket(socket.AF_UNIX).bind('')",
        "socket.socket(socket.AF_UNIX).listen()",
        "socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)",
        "socket.socket().listen()",
        "socket.socket().bind(('127.0.0.1', 0))",
    ],
)
def test_nothing_else_can_be_listened_on(site, code):
    assert site.call("subject", code=code, shared=str(site.folder / "shared"))["error_type"] == "denied"
    assert not (site.folder / "shared/new").exists()


@pytest.mark.slow
def test_link_swapped_during_a_bind_makes_no_socket_outside(site):
    code = """
own, link, stop = tempfile.mkdtemp(), tempfile.mktemp(), threading.Event()
def swap():
    while not stop.is_set():
        for target in (own, outside):
            os.symlink(target, link + "~"); os.rename(link + "~", link)
threading.Thread(target=swap).start()
sys.setswitchinterval(1e-5)
for number in range(400):
    with socket.socket(socket.AF_UNIX) as s, __import__("contextlib").suppress(OSError):
        s.bind(f"{link}/raced{number}")
stop.set()
value = len(os.listdir(own))
"""
    assert site.call("subject", code=code, outside=str(site.folder))["value"] > 0
    assert not list(site.folder.glob("raced*"))


@pytest.mark.slow
def test_link_swapped_during_a_bind_does_not_make_another_socket_its_own(site):
    code = """
own, link, stop = tempfile.mkdtemp(), tempfile.mktemp(), threading.Event()
try:
    os.rename(outside, foreign := tempfile.mktemp())
except OSError:  # before Landlock's second version, no folder can be moved there
    foreign = outside
def swap():
    while not stop.is_set():
        for target in (own, foreign):
            os.symlink(target, link + "~"); os.rename(link + "~", link)
threading.Thread(target=swap).start()
sys.setswitchinterval(1e-5)
value = 0
for _ in range(600):
    with socket.socket(socket.AF_UNIX) as s, __import__("contextlib").suppress(OSError):
        s.bind(link + "/raced")
    if os.listdir(own):
        value += 1
        os.unlink(own + "/raced")
    if socket.socket(socket.AF_UNIX).connect_ex(foreign + "/raced") == 0:
        break
stop.set()
"""
    result = site.call("subject", code=code, outside=str(site.folder / "shared/second"))

    assert not heard(site, "shared/second/raced")
    assert result["value"] > 0


@pytest.mark.slow
def test_many_sockets_can_be_made_in_turn(site):
    first = "first = socket.socket(socket.AF_UNIX); first.bind(tempfile.mktemp()); first.listen()"
    others = "for _ in range(300):\n s = socket.socket(socket.AF_UNIX); s.bind(p := tempfile.mktemp()); os.unlink(p)"
    connect = "value = socket.socket(socket.AF_UNIX).connect_ex(first.getsockname())"

    assert site.call("subject", code=f"{first}\n{others}\n{connect}") == {"value": 0}
