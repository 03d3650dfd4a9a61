"""`hermes tools learn`, with real children and C libraries."""

import http.server
import json
import sqlite3
import threading
import tomllib

import pytest
import trustme

from support import call

TOP = "import ctypes, ctypes.util, os, sqlite3, ssl, subprocess, sys"
STARTS = "[sandbox.t]\nsubprocess = true\n"


def shell(project, script):
    body = f"""
        done = subprocess.run(["bash", "-c", {script!r}], capture_output=True, text=True, errors="replace")
        return {{"status": done.returncode, "out": done.stdout}}
    """
    project.tool("t", body, top=TOP)
    project.configure(STARTS)


def learn(project, *more, name="t", **options):
    done = project.hermes("tools", "learn", name, "--json", *more, **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), done.stderr


def result_with(project, grants):
    lines = [f"{key} = {json.dumps(value)}" for key, value in {"subprocess": True, **grants}.items()]
    project.configure("\n".join(["[sandbox.t]", *lines]))
    return call(project.runner(), "t", {})


def written(project):
    return tomllib.loads((project.path / "hermes.toml").read_text())["sandbox"]


@pytest.mark.slow
def test_childrens_refusals_in_a_call_that_succeeds_become_grants_that_work(project):
    project.write("data/a.txt", "hello")
    project.write("reports/old.txt", "")
    shell(project, "cat data/a.txt; cat reports/old.txt; echo hi > reports/new.txt; echo x > /dev/stderr; cat <(:)")

    found, said = learn(project)

    assert found == {
        "sandbox": "t",
        "grants": {"write": ["reports"], "read": ["data/a.txt"]},
        "result": {"status": 0, "out": ""},
    }
    assert "No grant" not in said
    assert written(project) == {"t": {"subprocess": True}}
    assert result_with(project, found["grants"])["out"] == "hello"
    assert (project.path / "reports/new.txt").read_text() == "hi\n"


@pytest.mark.slow
def test_curl_is_offered_its_port_and_nothing_for_its_probes(project):
    with http.server.HTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"127.0.0.1:{server.server_port}"
        shell(project, f"curl -s -o /dev/null -w '%{{http_code}}' http://{address}/")
        found, _ = learn(project)
        result = result_with(project, found["grants"])
        server.shutdown()

    assert found["grants"] == {"network": [address]}
    assert result["out"] == "501"


@pytest.mark.slow
def test_git_is_offered_the_folder_that_it_writes(project):
    (project.path / "work").mkdir()
    shell(project, "git init -q work/repo")

    found, _ = learn(project)

    assert found["grants"] == {"write": ["work"]}
    assert result_with(project, found["grants"])["status"] == 0


@pytest.mark.slow
def test_c_libraries_are_seen(project):
    project.write("certs/ca.pem", trustme.CA().cert_pem.bytes())
    (project.path / "db").mkdir()
    sqlite3.connect(project.path / "db/app.db").execute("create table a (b)").connection.close()
    body = """
        try:
            ssl.create_default_context(cafile="certs/ca.pem")
        except OSError:
            pass
        sqlite3.connect("file:db/app.db", uri=True, isolation_level=None).execute("insert into a values (1)")
        return ssl.create_default_context(cafile="certs/ca.pem").cert_store_stats()
    """
    project.tool("t", body, top=TOP)

    found, _ = learn(project)

    assert found["grants"] == {"write": ["db"], "read": ["certs/ca.pem"]}
    assert result_with(project, found["grants"])["x509_ca"] == 1


@pytest.mark.slow
def test_probes_are_listed_apart_and_get_no_grant(project):
    body = """
        ctypes.util.find_library("nowhere")
        for path in (b"/etc/hosts", b"/proc/version", b"/dev/tty"):
            ctypes.CDLL(None).open(path, 0)
        ctypes.CDLL(None).inotify_init()
        return {}
    """
    project.tool("t", body, top=TOP)

    found, said = learn(project)

    assert found["grants"] == {}
    assert all(words in said for words in ("Harmless", "ldconfig", "read /etc/hosts", "inotify_init", "no more grants"))


@pytest.mark.slow
def test_probe_that_the_call_failed_on_is_offered(project):
    project.tool("t", "return open('/etc/hosts').read()")

    assert learn(project)[0]["grants"] == {"read": ["/etc/hosts"]}


@pytest.mark.slow
def test_calls_that_fail_whatever_the_grants_are_not_refusals(project):
    project.write("data/a.txt", "")
    body = """
        libc = ctypes.CDLL(None)
        libc.rename(b"data/none", b"data/other")
        libc.open(b"data/a.txt", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        libc.open(b"data/a.txt", os.O_DIRECTORY)
        libc.open(b"data/none", 0)
        libc.open(b"data", os.O_WRONLY)
        libc.mkdir(b"data", 0o700)
        libc.unlink(b"data/none")
        return {}
    """
    project.tool("t", body, top=TOP)

    assert learn(project)[0] == {"sandbox": "t", "grants": {}, "result": {}}


@pytest.mark.slow
def test_watching_opens_nothing(project):
    body = """
        libc = ctypes.CDLL(None)
        made = libc.syscall(85, os.fsencode(os.environ["TMPDIR"] + "/setuid"), 0o4755) if X86 else -1
        return [made, libc.execl(b"/bin/true", b"true", None)]
    """
    project.tool("t", body, top=f"{TOP}\nX86 = os.uname().machine == 'x86_64'")

    assert learn(project)[0] == {"sandbox": "t", "grants": {"subprocess": True}, "result": [-1, -1]}


@pytest.mark.slow
def test_many_files_fold_into_their_folder_unless_it_holds_a_credential(project):
    many = [f"data/{number}.txt" for number in range(600)]
    beside_key = [f"mixed/{number}.txt" for number in range(5)]
    at_root = [f"{number}.txt" for number in range(5)]
    names = [*beside_key, "mixed/server.key", *at_root, *many]
    for name in names:
        project.write(name, "")
    shell(project, f"cat {' '.join(names)}")

    found, said = learn(project)

    assert sorted(found["grants"]["read"]) == sorted(["data", *beside_key, *at_root])
    assert "may expose credentials" in said
    assert "and 580 more" in said


@pytest.mark.slow
def test_grants_that_the_runner_would_refuse_together_are_not_offered(project):
    project.write("src/app.py", "")
    project.tool("t", "ctypes.CDLL(None).creat(b'src/log.txt', 0o600)\nimport app", top=TOP)

    found, said = learn(project)

    assert found["grants"] == {"python_path": ["src"]}
    assert "wouldn't start" in said


@pytest.mark.slow
def test_it_goes_from_a_failed_import_and_a_hidden_tool_to_a_call_that_works(project):
    project.write("data/a.txt", "hello")
    project.tool("t", "return [TEXT, args]", top="TEXT = open('data/a.txt').read()", more="requires_env=['T_TOKEN']")

    done = project.hermes("tools", "learn", "t", "--args", '{"a": 1}', input="y\n" * 4, env={"T_TOKEN": "hidden-value"})

    assert written(project) == {"t": {"read": ["data/a.txt"], "env": ["T_TOKEN"]}}
    assert '["hello", {"a": 1}]' in done.stdout
    assert done.stdout.endswith("The call needs no more grants.\n")
    assert "hidden-value" not in done.stdout + done.stderr


@pytest.fixture
def api(project):
    """A host that notes the tokens that it is sent, and a tool that sends it one."""
    heard = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            heard.append(self.headers["X-Token"])
            self.send_response(204)
            self.end_headers()

    def tool(token):
        request = f"request.Request('http://{host}/', headers={{'X-Token': (token := {token})}})"
        project.tool("t", f"request.urlopen({request})\nreturn [token]", top="import os\nfrom urllib import request")
        return host, heard

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        host = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield tool
        server.shutdown()


@pytest.mark.slow
@pytest.mark.parametrize("token", ["os.environ.get('T_TOKEN', '')", "os.environ['T_TOKEN']"])
def test_token_whose_host_the_run_showed_is_granted_as_a_secret(project, api, token):
    host, heard = api(token)

    done = project.hermes("tools", "learn", "t", input="y\n" * 4, env={"T_TOKEN": "hidden-value"})

    assert {key: value for key, value in written(project)["t"].items() if value} == {"secrets": {"T_TOKEN": [host]}}
    assert heard == ["hidden-value"] and "hidden-value" not in done.stdout
    assert done.stdout.endswith("The call needs no more grants.\n")


@pytest.mark.slow
@pytest.mark.parametrize("others", ["secrets = { B = ['b.test:443'] }", "[sandbox.t.secrets]\nB = ['b.test:443']"])
def test_secret_joins_the_others_and_goes_to_the_host_that_bears_its_name(project, others):
    project.tool("t", more="requires_env=['ACME_TOKEN']")
    project.configure(f"[sandbox.t]\nnetwork = ['api.acme.test:443', 'acme.other.test:443']\n{others}\n")

    project.hermes("tools", "learn", "t", input="y\n", env={"ACME_TOKEN": "hidden-value"})

    assert written(project)["t"]["secrets"] == {"B": ["b.test:443"], "ACME_TOKEN": ["api.acme.test:443"]}


@pytest.mark.slow
@pytest.mark.parametrize(("name", "answers"), [("T_TOKEN", "n\ny\ny\n"), ("T_SIGNING_KEY", "y\ny\n")])
def test_env_is_offered_where_a_secret_is_declined_or_would_not_work(project, api, name, answers):
    host, _ = api(f"os.environ.get({name!r}, '')")

    project.hermes("tools", "learn", "t", input=answers, env={name: "hidden-value"})

    assert written(project) == {"t": {"env": [name], "network": [host]}}


@pytest.mark.slow
def test_operators_own_key_is_not_offered(project):
    project.tool("t", more="requires_env=['OPENAI_API_KEY', 'T_UNSET']")

    found, said = learn(project, env={"OPENAI_API_KEY": "a-test-value"})

    assert found["grants"] == {}
    assert "operator's own keys" in said
    assert "T_UNSET" in said


@pytest.mark.slow
@pytest.mark.parametrize(("answers", "read"), [("", None), ("\nYes\r\n", ["b"])])
def test_only_yes_grants_and_the_call_is_not_run_again_unasked(project, answers, read):
    project.write("a", "")
    project.write("b", "")
    shell(project, "echo >> out/runs; cat a b")
    other = project.write("other.toml", f'{STARTS}write = "out"\n')

    done = project.hermes("tools", "learn", "t", "--config", other, input=answers)

    assert done.returncode == 0
    assert tomllib.loads(other.read_text())["sandbox"]["t"].get("read") == read
    assert written(project) == {"t": {"subprocess": True}}
    assert (project.path / "out/runs").read_text() == "\n"


@pytest.mark.slow
def test_built_in_keeps_its_default_grants(project):
    (project.path / "reports").mkdir()
    arguments = project.write("args.json", json.dumps({"command": f"echo hi > {project.path}/reports/a"}))

    project.hermes("tools", "learn", "terminal", "--args", f"@{arguments}", input="y\ny\n")

    assert written(project) == {"terminal": {"write": ["workspace", "reports"]}}
    assert (project.path / "reports/a").read_text() == "hi\n"


@pytest.mark.slow
def test_names_are_shown_as_text(project):
    (project.path / "data").mkdir()
    shell(project, r"echo > data/$'[red]\e[2J\nGrant\xff'")

    done = project.hermes("tools", "learn", "t")

    assert r"data/[red]\x1b[2J\nGrant" in done.stdout
    assert '"status": 1' in done.stdout
    assert "[y/N]" not in done.stdout


@pytest.mark.slow
def test_unknown_tool_is_an_error(project):
    project.tool("tickets")

    done = project.hermes("tools", "learn", "tikets")

    assert (done.returncode, done.stdout) == (2, "")
    assert "Did you mean 'tickets'?" in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("place", ["body", "top"])
def test_hint_names_the_tool(project, place):
    project.tool("tickets", **{place: "raise RuntimeError('unable to open it')"})

    assert "tools learn tickets --args" in call(project.runner(), "tickets", {})["hint"]
