import contextlib

from gateway import hosts
from gateway.world import TOKEN, add_client
from sources.test_variables import add_echo
from support import REPOSITORY, call


def test_server_and_imported_function_run_on_a_node(project, cluster):
    project.write("server.py", (REPOSITORY / "tests/sources/small_server.py").read_text())
    project.write("src/sums.py", 'def double(n: int) -> int:\n    """Double it."""\n    return 2 * n\n')
    project.configure("""
        [sandbox.small]
        command = ["python", "server.py"]
        [sandbox.sums]
        import = ["sums:double"]
        python_path = ["src"]
    """)
    runner = project.runner(["small", "sums"], ray=cluster.address)

    assert call(runner, "do")["name"] == "do"
    assert call(runner, "double", {"n": 2}) == 4


def test_servers_variables_are_expanded_on_a_node(project, cluster):
    project.write(".env", "TOKEN=the-runners")
    add_echo(project, "${TOKEN}", more="env = ['TOKEN']\nfrom_session = ['TOKEN']\nset_env = { SET = '<${TOKEN}>' }")
    runner = project.runner(["echo"], ray=cluster.address)

    for name in ("first", "second"):
        said = call(runner.session(name, env={"TOKEN": name}), "echo")
        assert (said["words"], said["set"]) == ([name], f"<{name}>")


def test_nodes_gateway_swaps_the_secret_and_applies_the_rules(project, cluster):
    with contextlib.ExitStack() as cleanup:
        host = hosts.serve(cleanup)
        add_client(project, "holder")
        project.write(".env", f"TOKEN={TOKEN}\n")
        project.configure(f"""
            [sandbox.holder]
            secrets = {{ TOKEN = ["localhost:{host.port}"] }}
            http = ["GET {host.url}/*"]
        """)
        runner = project.runner(ray=cluster.address)

        echo = call(runner, "holder", {"code": "value = TOKEN + get(url)", "url": host.url + "/"})
        refused = call(runner, "holder", {"code": "get(url, 'DELETE')", "url": host.url + "/"})

    assert [(seen.method, seen.headers["Authorization"]) for seen in host.seen] == [("GET", f"Bearer {TOKEN}")]
    assert "Canary" not in echo["value"]
    assert refused["error_type"] == "denied"


def test_node_keeps_a_packages_data_to_it_and_its_error_is_masked(project, cluster):
    read = "return [open(__file__.partition('/tools/')[0] + '/tools/other/keys.json').read()]"
    project.write("tools/other/keys.json", "canary")
    project.tool("other", read).rename(project.path / "tools/other/tool.py")
    project.tool("nosy", read)
    project.tool("failing", "return {'error': os.environ['TOKEN'].encode().hex()}", top="import os")
    project.write(".env", f"TOKEN={TOKEN}\n")
    project.configure("[sandbox.failing]\nenv = 'TOKEN'")
    runner = project.runner(ray=cluster.address)

    assert call(runner, "other") == ["canary"]
    assert call(runner, "nosy")["error_type"] == "denied"
    assert call(runner, "failing") == {"error": "***"}


def test_servers_denials_reach_the_driver(project, cluster):
    canary = project.write("closed/canary", "")
    project.write("server.py", (REPOSITORY / "tests/sources/small_server.py").read_text())
    project.configure('[sandbox.small]\ncommand = ["python", "server.py"]')
    runner = project.runner(["small"], ray=cluster.address)

    for session in (None, "alice"):
        failure = call(runner, "do", {"need": str(canary)}, session_id=session)
        assert failure["error_type"] == "denied" and 'read = ["closed/canary"]' in failure["hint"]
