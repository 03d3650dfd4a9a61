"""A day's work in a real repository, confined, with nothing but loopback."""

import base64
import functools
import hashlib
import http.server
import io
import json
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import threading

import pytest

from support import call
from wheelhouse import Wheelhouse

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("npm"), reason="npm is not installed")]

FILES = {
    ".gitignore": "venv\nnode_modules\n__pycache__\n",
    "requirements.txt": "shapes==1.0\n",
    "test_app.py": """
import socket, dotenv, shapes

def test_port():
    assert shapes.VERSION == "1.0" and dotenv.dotenv_values(".env") == {}
    with socket.create_server(("", 0)) as server, socket.create_connection(("localhost", server.getsockname()[1])):
        server.accept()[0].close()
""",
    "package.json": json.dumps({"name": "app", "dependencies": {"shapes": "1.0.0"}, "scripts": {"test": "node test"}}),
    "test.js": """
const server = require("http").createServer((_, reply) => reply.end(require("shapes"))).listen(0, async () => {
    console.log("node got", await (await fetch(`http://127.0.0.1:${server.address().port}`)).text());
    process.exit();
});
""",
}


def publish_for_npm(index, url):
    """Like many real packages, it ships names that are protected elsewhere."""
    manifest = {"name": "shapes", "version": "1.0.0"}
    files = {"package.json": json.dumps(manifest), "index.js": "module.exports = 'shapes'", ".env": "", ".vscode/a": ""}
    with tarfile.open(index / "shapes.tgz", "w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(f"package/{name}")
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    digest = base64.b64encode(hashlib.sha512((index / "shapes.tgz").read_bytes()).digest()).decode()
    version = {**manifest, "dist": {"tarball": f"{url}/shapes.tgz", "integrity": f"sha512-{digest}"}}
    (index / "shapes").write_text(json.dumps({"name": "shapes", "versions": {"1.0.0": version}}))


@pytest.fixture
def index(tmp_path):
    packages = Wheelhouse(tmp_path / "index")
    packages.wheel("shapes", "1.0", files={"shapes/.env": ""})
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=packages.path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        publish_for_npm(packages.path, f"http://127.0.0.1:{server.server_port}")
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def git(folder, *arguments):
    identity = ("-c", "user.name=Tester", "-c", "user.email=tester@example.com")
    return subprocess.check_output(["git", *identity, *arguments], cwd=folder, text=True)


def test_clone_install_test_serve_and_commit(project, index):
    for name, text in FILES.items():
        project.write(f"origin/{name}", text)
    for step in (["init", "-qb", "main"], ["add", "-A"], ["commit", "-qm", "first"]):
        git(project.path / "origin", *step)
    project.configure(f'[sandbox.terminal]\nread = ["origin"]\nnetwork = ["{index}"]\ntimeout = "5m"\ncpu = "5m"')
    runner = project.runner(["terminal"])

    def run(command, workdir="app"):
        result = call(runner, "terminal", {"command": f"set -e; cd {workdir}; {command}", "timeout": 280})
        assert result.get("exit_code") == 0, result
        return result["output"]

    run("git clone -q ../origin app", ".")
    dotenv = project.write("workspace/app/.env", "KEY=canary-value\n")
    run(f"{sys.executable} -m venv venv; venv/bin/pip install --no-index -f http://{index}/ -r requirements.txt")
    run(f"npm install --no-audit --no-update-notifier --registry http://{index}/")
    borrowed = f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 PYTHONPATH={sysconfig.get_path('purelib')}"
    assert "1 passed" in run(f"{borrowed} venv/bin/python -m pytest -q")
    assert "node got shapes" in run("npm test")
    pages = run("""
        venv/bin/python -u -m http.server 0 > $HOME/log 2>&1 &
        until port=$(grep -oP 'port \\K\\d+' $HOME/log); do sleep 0.1; done
        curl -sf localhost:$port/requirements.txt localhost:$port/.env; kill $!""")
    assert "shapes==1.0" in pages and "canary" not in pages
    run("git config user.name Tester; git config user.email tester@example.com; git checkout -qb locked")
    run("git add -A; git commit -qm 'Lock the packages'; rm -r venv node_modules")

    assert git(dotenv.parent, "show", "--name-only", "--format=%s").split("\n\n") == [
        "Lock the packages",
        "package-lock.json\n",
    ]
    assert dotenv.read_text() == "KEY=canary-value\n"
