import functools
import http.server
import io
import json
import tarfile
import threading
from pathlib import Path

import pytest

SERVER = Path(__file__).with_name("small_server.py").read_text()


@pytest.fixture(scope="session")
def add_server():
    """Makes `small_server.py` the project's sandbox and toolset `small`."""

    def add(project, *habits, more="", command=("python", "server.py")):
        project.write("server.py", SERVER)
        project.configure(f"[sandbox.small]\ncommand = {json.dumps([*command, *habits])}\n{more}\n")

    return add


@pytest.fixture
def npm_registry(tmp_path):
    """Publishes one package on loopback, and gives the variables that send npm there."""
    folder = tmp_path / "registry"
    folder.mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)

    def publish(manifest, files):
        with tarfile.open(folder / "package.tgz", "w:gz") as archive:
            for name, text in {"package.json": json.dumps(manifest), **files}.items():
                entry = tarfile.TarInfo(f"package/{name}")
                entry.size = len(text.encode())
                archive.addfile(entry, io.BytesIO(text.encode()))
        release = {**manifest, "bin": {manifest["name"]: manifest["bin"]}, "dist": {"tarball": f"{url}/package.tgz"}}
        listing = {"name": manifest["name"], "dist-tags": {"latest": manifest["version"]}}
        (folder / manifest["name"]).write_text(json.dumps({**listing, "versions": {manifest["version"]: release}}))
        return {"npm_config_registry": url, "npm_config_cache": str(tmp_path / "cache"), "npm_config_noproxy": "*"}

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield publish
        server.shutdown()
