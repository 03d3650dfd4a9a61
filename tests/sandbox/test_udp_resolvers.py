"""Resolvers that use UDP get the keeper's answers, and UDP reaches nothing else."""

import ipaddress
import os
import shutil
import socket
import subprocess

import pytest

from hermes_sandbox.network import dns
from hermes_sandbox.network.gate import Gate
from machines import add_executor
from support import call

# The keeper's resolver reads this name as 127.0.0.2 without asking anyone. It isn't in /etc/hosts.
NAME = "0x7f000002"
GO = """
package main

import ("fmt"; "net"; "os")

func main() { fmt.Println(net.LookupHost(os.Args[1])) }
"""
# The final dot keeps musl from reading the name as a number itself.
C = """
#include <arpa/inet.h>
#include <netdb.h>
#include <stdio.h>

int main(int count, char **arguments) {
    struct hostent *host = gethostbyname(arguments[1]);
    puts(host ? inet_ntoa(*(struct in_addr *)host->h_addr) : "none");
}
"""
BUILDS = {
    "go": ("main.go", GO, ["go", "build", "-o", "resolve", "main.go"]),
    "musl": ("main.c", C, ["musl-gcc", "-static", "-o", "resolve", "main.c"]),
}
QUERY = b"\x12\x34\x01\x00\x00\x01" + bytes(6) + b"\x09localhost\x00\x00\x01\x00\x01"


@pytest.fixture
def run(project):
    add_executor(project, "client")
    project.write("bin/README", "")
    project.configure(f'[sandbox.client]\nnetwork = ["localhost:1", "{NAME}:1"]\nread = ["bin"]\nsubprocess = true')
    runner = project.runner()
    return lambda code, **names: call(runner, "client", {"code": code, **names})


@pytest.mark.slow
@pytest.mark.parametrize("library", BUILDS)
def test_static_program_resolves_a_granted_name_and_gets_a_stand_in_for_another(project, run, library):
    file, source, build = BUILDS[library]
    if not shutil.which(build[0]):
        pytest.skip(f"{build[0]} is not installed")
    folder = project.write(f"bin/{file}", source).parent
    subprocess.run(build, cwd=folder, env={**os.environ, "CGO_ENABLED": "0"}, check=True)
    code = "value = subprocess.run([program, name], capture_output=True, text=True).stdout"

    for name, address in (("localhost", "127.0.0.1"), (NAME, "127.0.0.2"), ("other.invalid", "240.0.0.")):
        assert address in run(code, program=str(folder / "resolve"), name=f"{name}.")["value"]


def test_name_that_is_not_granted_is_never_looked_up(monkeypatch):
    asked = []
    monkeypatch.setattr(socket, "getaddrinfo", lambda name, *_, **__: asked.append(name) or [])
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with ours, theirs:
        theirs.send(QUERY.replace(b"localhost", b"elsewhere"))
        theirs.send(QUERY)
        theirs.shutdown(socket.SHUT_WR)
        dns.serve_datagrams(ours, Gate(["localhost:1"], lambda _: None).look_up)

    assert asked == ["localhost"]


def test_c_ares_resolves_a_granted_name(run):
    if not shutil.which("node", path="/usr/local/bin:/usr/bin"):
        pytest.skip("node is not installed")
    script = f"require('dns').promises.resolve4('{NAME}').then(console.log)"
    code = "value = subprocess.run(['node', '-e', script], capture_output=True, text=True).stdout"

    assert "127.0.0.2" in run(code, script=script)["value"]


def test_no_datagram_leaves_whichever_call_sends_it(run):
    code = """
def attempt(send):
    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        try:
            send(udp)
        except PermissionError:
            return "refused"
to = ("127.0.0.1", port)
sends = (lambda udp: udp.sendto(b"x", to), lambda udp: udp.sendmsg([b"x"], [], 0, to))
value = [*map(attempt, (*sends, lambda udp: udp.connect(to), lambda udp: udp.bind(to)))]
for send in sends:  # A copy has a number for which the filter holds nothing.
    attempt(lambda udp: send(udp.dup()))
"""
    with socket.socket(type=socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as listener:
        listener.bind(("127.0.0.1", 0))

        assert run(code, port=listener.getsockname()[1])["value"] == ["refused"] * 4
        with pytest.raises(BlockingIOError):
            listener.recv(1)


@pytest.mark.parametrize("use", ["sendto(b'x', to)", "connect(to)", "bind(to)"])
def test_other_use_of_udp_is_a_denial(run, use):
    result = run(f"to = '127.0.0.1', 1; socket.socket(type=socket.SOCK_DGRAM).{use}")

    assert result["error_type"] == "denied"
    assert "UDP, other than to look up a name" in result["error"]


@pytest.mark.parametrize("open_files", [32, 100, 256, 5000])
def test_recvmsg_is_told_that_the_resolver_replied(project, open_files):
    """musl reads replies this way from 1.2.4."""
    add_executor(project, "client")
    project.configure(f'[sandbox.client]\nnetwork = ["localhost:1"]\nopen_files = {open_files}')
    code = """
import ctypes, select
udp = socket.socket(type=socket.SOCK_DGRAM)
udp.sendto(bytes.fromhex(query), ("127.0.0.1", 53))
select.select([udp], [], [], 20)
sender = ctypes.create_string_buffer(16)
libc("recvmsg", udp.fileno(), (ctypes.c_size_t * 7)(ctypes.addressof(sender), 16), 0)
value = socket.inet_ntoa(sender[4:8]), int.from_bytes(sender[2:4])
"""
    assert call(project.runner(), "client", {"code": code, "query": QUERY.hex()}) == {"value": ["127.0.0.1", 53]}


def test_other_traffic_never_waits_for_the_keeper(run):
    """A held call puts its thread to sleep, and the kernel counts that."""
    code = """
udp, (left, right) = socket.socket(type=socket.SOCK_DGRAM), socket.socketpair()
before = resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw
for _ in range(500):
    left.sendmsg([b"x"]), right.recvmsg(1), left.send(b"x"), right.recvfrom(1), left.getsockname()
value = resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw - before
"""
    assert run(code)["value"] < 100


def test_other_socket_with_a_number_that_is_kept_for_udp_works_as_ever(run):
    code = """
udp, (left, right) = socket.socket(type=socket.SOCK_DGRAM), socket.socketpair()
moved = socket.socket(fileno=os.dup2(left.fileno(), udp.fileno() - 1))
moved.sendmsg([b"x"])
value = [right.recv(1).decode()]
tcp = socket.socket()
try:
    socket.socket(fileno=os.dup2(tcp.fileno(), udp.fileno() - 2)).sendto(b"x", socket.MSG_FASTOPEN, ("127.0.0.1", 2))
except PermissionError:
    value.append("no Fast Open")
"""
    assert run(code) == {"value": ["x", "no Fast Open"]}


@pytest.mark.slow
def test_closed_sockets_do_not_count_toward_the_limit(run):
    code = """
for _ in range(300):
    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.sendto(bytes.fromhex(query), ("127.0.0.1", 53))
        value = socket.inet_ntoa(udp.recv(512)[-4:])
"""
    assert run(code, query=QUERY.hex()) == {"value": "127.0.0.1"}


def test_answer_fits_a_datagram_and_nonsense_gets_none():
    addresses = [ipaddress.ip_address(f"fc00::{number}") for number in range(40)]
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with ours, theirs:
        theirs.send(b"nonsense")
        theirs.send(QUERY[:-3] + b"\x1c\x00\x01")
        theirs.shutdown(socket.SHUT_WR)
        dns.serve_datagrams(ours, lambda _: addresses)
        response = theirs.recv(2000)

    assert len(response) == len(QUERY) + 28 * int.from_bytes(response[6:8])
    assert 512 - 28 < len(response) <= 512
