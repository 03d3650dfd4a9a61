"""A name means the package that the project means by it, and never a stranger's in the public registry."""

import base64
import contextlib
import functools
import io
import json
import os
import shutil
import tarfile
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support import call
from wheelhouse import Wheelhouse, version_tool

PASSWORD = "pw-3f9a1c7e55"
BASIC = base64.b64encode(f"me:{PASSWORD}".encode()).decode()

needs_npm = pytest.mark.skipif(not shutil.which("npm"), reason="npm is not installed")


class Registry:
    """Serves a folder on loopback, to npm and to uv. Each package's program prints whose it is."""

    def __init__(self, folder, owner, is_private):
        self.folder, self.owner, self.asked = folder / owner, owner, []
        self.folder.mkdir()
        registry = self

        class Handler(SimpleHTTPRequestHandler):
            def send_head(self):
                self.path = self.path.removeprefix("http://pypi.org")  # as a proxy, it plays PyPI
                registry.asked.append(self.path)
                if is_private and self.headers["Authorization"] not in (f"Bearer {PASSWORD}", f"Basic {BASIC}"):
                    return self.send_error(401)
                return super().send_head()

            def log_message(self, *_):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=self.folder))
        self.host = f"127.0.0.1:{self.server.server_port}"
        self.url = f"http://{'me:' + PASSWORD + '@' if is_private else ''}{self.host}/"
        threading.Thread(target=self.server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self.server.shutdown()
        self.server.server_close()

    def npm(self, name):
        manifest = {"name": name, "version": "1.0.0", "bin": {name.rpartition("/")[2]: "main.js"}}
        with tarfile.open(self.folder / "package.tgz", "w:gz") as archive:
            for file, text in {"package.json": json.dumps(manifest), "main.js": node_program(self.owner)}.items():
                entry = tarfile.TarInfo(f"package/{file}")
                entry.size = len(text)
                archive.addfile(entry, io.BytesIO(text.encode()))
        release = {**manifest, "dist": {"tarball": f"{self.url}package.tgz"}}
        listing = {"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": release}}
        (self.folder / name).parent.mkdir(exist_ok=True)
        (self.folder / name).write_text(json.dumps(listing))

    def wheel(self, name, version, requires=()):
        files = {
            f"{name}/__init__.py": f"VERSION = {self.owner!r}\ndef main(): print(VERSION)",
            f"{name}-{version}.dist-info/entry_points.txt": f"[console_scripts]\n{name} = {name}:main\n",
        }
        return Wheelhouse(self.folder / name).wheel(name, version, requires, files)


def node_program(owner):
    return f"#!/usr/bin/env node\nconsole.log({owner!r})"


@pytest.fixture
def public(tmp_path, monkeypatch):
    """It stands in for the defaults, as the lowest of the operator's settings."""
    with contextlib.closing(Registry(tmp_path, "stranger", is_private=False)) as registry:
        for name in [name for name in os.environ if name.lower().startswith(("uv_", "pip_", "npm_"))]:
            monkeypatch.delenv(name)
        (tmp_path / "uv").mkdir()
        (tmp_path / "uv/uv.toml").write_text(f"index-url = '{registry.url}'")
        (tmp_path / "npmrc").write_text(f"registry={registry.url}\ncache={tmp_path}/npm-cache\nfetch-retries=0")
        variables = {"XDG_CONFIG_HOME": tmp_path, "XDG_CONFIG_DIRS": tmp_path / "none", "PIP_CONFIG_FILE": os.devnull}
        variables |= {"UV_CACHE_DIR": tmp_path / "cache", "npm_config_userconfig": tmp_path / "npmrc", "NO_PROXY": "*"}
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))
        yield registry


@pytest.fixture
def corp(tmp_path):
    with contextlib.closing(Registry(tmp_path, "ours", is_private=True)) as registry:
        yield registry


def sync(project, status=0, **options):
    done = project.hermes("tools", "sync", **options)
    assert done.returncode == status, done.stderr
    assert PASSWORD not in done.stdout + done.stderr and "Traceback" not in done.stderr
    return done.stdout + done.stderr


def add_server(project, *command, more=""):
    project.configure(f"[sandbox.server]\ncommand = {json.dumps(command)}\n{more}")
    return lambda: project.hermes("exec", "--sandbox", "server", "--", *command).stdout.strip()


def files_with_the_password(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and not path.is_symlink())
    return [path for path in files if PASSWORD.encode() in path.read_bytes() or BASIC.encode() in path.read_bytes()]


NPMRC = {
    "scope": "@corp:registry=http://{host}/\n//{host}/:_authToken={password}\n",
    "variable_bom_and_crlf": "\ufeffregistry = http://{host}/\r\n; ours\r\n//{host}/:_authToken=${{TOKEN}}\r\n",
    "password_in_address": "@corp:registry={url}\n",
}


@pytest.mark.slow
@needs_npm
@pytest.mark.parametrize("npmrc", NPMRC)
def test_npx_follows_the_projects_npmrc_and_keeps_its_password_out(project, public, corp, state_folder, npmrc):
    for registry in (public, corp):
        registry.npm("@corp/mcp")
    canary = project.path / "canary"
    others = f"cache={canary}\nlogs-dir={canary}\ndry-run=true\n"
    project.write(".npmrc", NPMRC[npmrc].format(host=corp.host, url=corp.url, password=PASSWORD) + others)
    run = add_server(project, "npx", "-y", "@corp/mcp")
    assert "tools sync" in project.hermes("exec", "--sandbox", "server", "--", "npx", "-y", "@corp/mcp").stderr

    sync(project, env={"TOKEN": PASSWORD})

    assert (run(), public.asked) == ("ours", [])
    assert files_with_the_password(state_folder) == [] and not canary.exists()


@pytest.mark.slow
@needs_npm
def test_server_from_another_registry_does_not_start_until_it_is_synced_again(project, public, corp):
    for registry in (public, corp):
        registry.npm("@corp/mcp")
    run = add_server(project, "npx", "-y", "@corp/mcp")
    sync(project)
    assert run() == "stranger"

    project.write(".npmrc", f"@corp:registry={corp.url}")

    assert "not installed from where the project now says" in project.hermes("toolsets", "validate").stdout
    assert "server: installed" in sync(project)
    assert run() == "ours"
    project.write(".npmrc", f"@corp:registry=http://{corp.host}/\n//{corp.host}/:_authToken=rotated")
    assert "up to date" in sync(project)


def add_node_package(project, folder, name="@corp/mcp"):
    project.write(
        f"{folder}/package.json", json.dumps({"name": name, "version": "1.0.0", "bin": {"our-server": "main.js"}})
    )
    project.write(f"{folder}/main.js", node_program("ours"))


@pytest.mark.slow
@needs_npm
@pytest.mark.parametrize(
    ("folder", "words", "more"),
    [
        ("node_modules/@corp/mcp", ["our-server"], ""),
        ("node_modules/@corp/mcp", ["-y", "@corp/mcp"], ""),
        ("node_modules/@corp/mcp", ["@corp/mcp@1.0.0"], ""),
        ("node_modules/@corp/mcp", ["--package", "@corp/mcp", "our-server"], ""),
        ("../node_modules/@corp/mcp", ["our-server"], ""),
        ("web/node_modules/@corp/mcp", ["our-server"], "cwd = 'web'"),
        (".", ["our-server"], ""),
    ],
)
def test_npx_runs_what_the_project_has_and_downloads_nothing(project, public, folder, words, more):
    public.npm("our-server")
    add_node_package(project, folder)
    if folder != ".":
        (programs := project.path / folder.replace("@corp/mcp", ".bin")).mkdir()
        (programs / "our-server").symlink_to("../@corp/mcp/main.js")
    run = add_server(project, "npx", *words, more=more)

    assert "already there" in sync(project)
    assert (run(), public.asked) == ("ours", [])


@pytest.mark.slow
@needs_npm
def test_projects_own_server_reads_its_package_but_no_npmrc(project, public):
    add_node_package(project, "web")
    for folder in (".", "web"):
        project.write(f"{folder}/.npmrc", f"_authToken={PASSWORD}")
    project.write("web/lib/word.js", "module.exports = 'ours'")
    attempt = "file => { try { return require('fs').readFileSync(file, 'utf8') } catch (error) { return error.code } }"
    printed = f"require('./lib/word'), ...['.npmrc', '../.npmrc'].map({attempt})"
    project.write("web/main.js", f"#!/usr/bin/env node\nconsole.log({printed})")

    assert add_server(project, "npx", "our-server", more="cwd = 'web'")() == "ours EACCES EACCES"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("manifest", "package"),
    [
        ({"dependencies": {"@corp/mcp": "^1"}}, "our-server"),
        ({"devDependencies": {"@corp/mcp": "^1"}}, "@corp/mcp"),
        ({"dependencies": {"our-server": "file:../server"}}, "our-server@latest"),
        ({"workspaces": ["packages/*"]}, "@corp/mcp"),
    ],
)
def test_npx_takes_no_strangers_package_for_one_that_is_not_installed_yet(project, public, manifest, package):
    project.write("package.json", json.dumps(manifest))
    add_server(project, "npx", "-y", package)

    assert "npm install" in sync(project, status=1)
    assert public.asked == []


PINNED = (
    "[[tool.uv.index]]\nname = 'corp'\nurl = '{url}'\nexplicit = true\n[tool.uv.sources]\nShapes = {{index = 'corp'}}"
)
UV_SETTINGS = {
    "uv.toml": {"uv.toml": "index-url = '{url}'"},
    "pip_table": {"uv.toml": "\ufeff[pip]\r\nindex-url = '{url}'\r\n"},
    "index": {"pyproject.toml": "[[tool.uv.index]]\nurl = '{url}'"},
    "source": {"pyproject.toml": PINNED},
    "workspace": {
        "pyproject.toml": "[tool.uv]\npackage = false",
        "../pyproject.toml": f"[tool.uv.workspace]\n{PINNED}",
    },
}


@pytest.mark.slow
@pytest.mark.parametrize("files", UV_SETTINGS)
def test_uvx_and_headers_follow_the_projects_uv_settings(project, public, corp, state_folder, files):
    public.wheel("shapes", "6.6")
    corp.wheel("shapes", "1.0")
    for name, text in UV_SETTINGS[files].items():
        project.write(name, text.format(url=corp.url))
    version_tool(project, "subject", "shapes")
    run = add_server(project, "uvx", "shapes")

    sync(project)

    assert (run(), call(project.runner(), "subject"), public.asked) == ("ours", ["ours"], [])
    assert files_with_the_password(state_folder) == []


@pytest.mark.slow
def test_source_holds_for_a_package_that_another_needs_and_for_one_synced_before(project, public, corp):
    public.wheel("drawing", "1.0", requires=["shapes"])
    public.wheel("shapes", "6.6")
    corp.wheel("shapes", "1.0")
    version_tool(project, "subject", "drawing")
    sync(project)

    project.write("pyproject.toml", PINNED.format(url=corp.url))

    project.runner()
    assert "aren't synced" in project.warnings.pop()
    sync(project)
    assert (call(project.runner(), "subject"), project.warnings) == (["ours"], [])


@pytest.mark.slow
def test_folder_of_wheels_starts_from_the_file_that_names_it(project, public, corp):
    shutil.copy(corp.wheel("shapes", "1.0"), project.write("vendor/keep", "").parent)
    project.write("uv.toml", "no-index = true\nfind-links = ['vendor']")
    version_tool(project, "subject", "shapes")

    sync(project)

    assert call(project.runner(), "subject") == ["ours"]


@pytest.mark.slow
@pytest.mark.parametrize("wanted", ["shapes", "drawing"])
def test_package_that_the_project_takes_from_a_path_is_not_taken_from_an_index(project, public, state_folder, wanted):
    public.wheel("drawing", "1.0", requires=["shapes"])
    public.wheel("shapes", "6.6")
    project.write("pyproject.toml", "[tool.uv.sources]\nshapes = {path = 'shapes'}")
    version_tool(project, "subject", wanted)

    assert "takes shapes from a path" in sync(project, status=1)
    assert not list(state_folder.rglob("shapes*"))


@pytest.mark.slow
def test_header_that_names_an_index_reaches_none(project, public, corp):
    version_tool(project, "subject", "shapes", more=f"[[tool.uv.index]]\nurl = '{corp.url}'")

    assert "pyproject.toml" in sync(project, status=1)
    assert public.asked == corp.asked == []


@pytest.mark.slow
@pytest.mark.parametrize(("uv_has_a_default", "expected"), [(False, "ours"), (True, "stranger")])
def test_pips_index_is_used_unless_uv_has_its_own(project, public, corp, tmp_path, uv_has_a_default, expected):
    public.wheel("shapes", "6.6")
    corp.wheel("shapes", "1.0")
    version_tool(project, "subject", "shapes")
    (tmp_path / "pip.conf").write_text(f"[global]\nindex_url = {public.url}\n[install]\nindex-url = {corp.url}\n")
    if not uv_has_a_default:
        (tmp_path / "uv/uv.toml").unlink()
    # Were pip.conf ignored, the request for PyPI would stop at this proxy.
    variables = {"PIP_CONFIG_FILE": str(tmp_path / "pip.conf"), "HTTPS_PROXY": public.url, "NO_PROXY": "127.0.0.1"}

    sync(project, env=variables)

    assert call(project.runner(), "subject") == [expected]


@pytest.mark.slow
@pytest.mark.parametrize(("main", "extra"), [("{public}", "{corp}"), ("{corp}", "http://pypi.org/")])
def test_pips_private_index_goes_before_the_public_one(project, public, corp, tmp_path, main, extra):
    public.wheel("shapes", "6.6")
    corp.wheel("shapes", "1.0")
    version_tool(project, "subject", "shapes")
    (tmp_path / "uv/uv.toml").unlink()
    variables = {
        "PIP_INDEX_URL": main,
        "PIP_EXTRA_INDEX_URL": extra,
        "HTTP_PROXY": "{public}",
        "NO_PROXY": "127.0.0.1",
    }
    variables["http_proxy"], variables["no_proxy"] = variables["HTTP_PROXY"], variables["NO_PROXY"]

    sync(project, env={name: text.format(public=public.url, corp=corp.url) for name, text in variables.items()})

    assert call(project.runner(), "subject") == ["ours"]


@pytest.mark.slow
@pytest.mark.parametrize(("file", "command"), [("uv.toml", "uvx"), (".npmrc", "npx")])
def test_settings_that_a_sandbox_can_write_are_refused(project, public, file, command):
    project.write(file, "")
    add_server(project, command, "shapes", more=f"write = ['{file}']")

    assert f"a sandbox can change {project.path / file}" in sync(project, status=1)


@pytest.mark.slow
@pytest.mark.parametrize("text", ["index = [", "index = 3", "[[index]]\nname = 'no-url'"])
def test_broken_settings_are_named_and_not_passed_over(project, public, text):
    project.write("uv.toml", text)
    version_tool(project, "subject", "shapes")

    assert "uv.toml" in sync(project, status=1)
    assert public.asked == []
