"""Addresses, options that don't go together, and living with the host program's own use of Ray."""

import socket
import subprocess
import sys
import textwrap

import pytest

from hermes_runner import ConfigError, RunnerError
from support import call


def run_script(project, source, *arguments):
    command = [sys.executable, "-c", textwrap.dedent(source), *arguments]
    return subprocess.run(command, cwd=project.path, capture_output=True, text=True, timeout=100)


@pytest.mark.parametrize(("listening", "reason"), [(False, "Connection refused"), (True, "there was no reply in 4s")])
def test_an_address_that_does_not_answer_is_named(project, listening, reason):
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if listening:
            server.listen()
        address = f"127.0.0.1:{server.getsockname()[1]}"

        done = project.hermes("run", "-t", "all", "--ray", address, "--call", "word_count")

    assert done.returncode == 1
    assert done.stderr.startswith(f"error: No Ray cluster answers at {address}: {reason}.")


@pytest.mark.parametrize("address", ["", "local", "head", "127.0.0.1:99999", "ray://127.0.0.1:10001", True])
def test_what_is_no_address_never_starts_a_cluster(project, address):
    with pytest.raises(ConfigError, match="is not the address of a Ray cluster"):
        project.runner(ray=address)


def test_no_isolate_is_a_usage_error(project):
    done = project.hermes("run", "-t", "all", "--ray", "auto", "--no-isolate", "--call", "word_count")

    assert done.returncode == 2
    assert "Choose one" in done.stderr


def test_ray_is_imported_only_when_asked_for_and_named_when_missing(project):
    source = """
        import sys
        from hermes_runner import Runner
        Runner(toolsets=[]).close()
        assert "ray" not in sys.modules
        sys.modules["ray"] = None
        Runner(ray="auto")
    """
    assert "ConfigError: --ray needs the ray extra" in run_script(project, source).stderr


def test_tool_files_too_large_to_send_are_named(project, cluster):
    with open(project.write("tools/model.bin", ""), "wb") as file:
        file.truncate(101 * 2**20)

    with pytest.raises(ConfigError, match=r"tools/model.bin \(101MB\)"):
        project.runner(ray=cluster.address)


def test_runners_share_a_connection_and_outlive_each_other(project, cluster):
    project.tool("echo")
    first, second = project.runner(ray=cluster.address), project.runner(ray="auto")

    first.close()

    assert call(second, "echo", {"a": 1}) == {"a": 1}


def test_another_cluster_is_refused_while_one_is_in_use(project, cluster):
    import ray

    project.tool("echo")
    project.runner(ray=cluster.address)
    another = f"127.0.0.1:{ray.nodes()[0]['NodeManagerPort']}"  # it too speaks gRPC

    with pytest.raises(RunnerError, match=f"is connected to the Ray cluster at {cluster.address}"):
        project.runner(ray=another)


def test_the_hosts_own_connection_is_used_and_left_open(project, cluster):
    project.tool("echo")
    source = """
        import sys, ray
        from hermes_runner import Runner
        ray.init(sys.argv[1])
        with Runner(toolsets="test", ray=sys.argv[1]) as runner:
            print(runner.call("echo"))
        print(ray.is_initialized())
        runner = Runner(toolsets="test", ray="auto")
        ray.shutdown()
        print("error_type" in runner.call("echo"), ray.is_initialized())
    """
    assert run_script(project, source, cluster.address).stdout == "{}\nTrue\nTrue False\n"


def test_a_host_keeps_its_signals_survives_a_fork_and_may_forget_to_close(project, cluster):
    project.tool("echo")
    source = """
        import json, os, signal, sys
        from hermes_runner import Runner
        runner = Runner(toolsets="test", ray=sys.argv[1])
        assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
        if not os.fork():
            print(json.loads(runner.call("echo"))["error_type"], flush=True)
            runner.close()
            os._exit(0)
        os.wait()
        print(runner.call("echo"))
    """
    done = run_script(project, source, cluster.address)

    assert (done.returncode, done.stdout) == (0, "cancelled\n{}\n"), done.stderr
