"""What `uvx`, `npx` and `uv run` commands come to, and that a package which must be built is built in a sandbox."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tarfile
import tomllib
from pathlib import Path

import pytest
import uv

from hermes_runner.project.command import installers
from hermes_runner.project.command.installers import CommandError, Installer, Repository
from support import REPOSITORY, call
from wheelhouse import Wheelhouse

needs_npm = pytest.mark.skipif(not shutil.which("npm"), reason="npm is not installed")

# It builds a package whose program prints what the build could do.
BACKEND = """
import json, os, socket, zipfile

def can(action):
    try:
        action()
    except OSError:
        return False
    return True

def build_wheel(folder, config_settings=None, metadata_directory=None):
    seen = {
        "write": can(lambda: open(CANARY, "w").close()),
        "read": can(lambda: open(PROJECT + "/hermes.toml").close()),
        "variables": [name for name, value in os.environ.items() if "canary-token" in value],
    }
    files = {
        "built.py": f"def main(): print({json.dumps(seen)!r}, {VERSION!r})",
        "built-1.0.dist-info/METADATA": "Metadata-Version: 2.1\\nName: built\\nVersion: 1.0\\nRequires-Dist: shapes\\n",
        "built-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n",
        "built-1.0.dist-info/entry_points.txt": "[console_scripts]\\nbuilt = built:main\\n",
        "built-1.0.dist-info/RECORD": "",
    }
    with zipfile.ZipFile(f"{folder}/built-1.0-py3-none-any.whl", "w") as wheel:
        for name, text in files.items():
            wheel.writestr(name, text)
    return "built-1.0-py3-none-any.whl"
"""
CONFINED = json.dumps({"write": False, "read": False, "variables": []})


@pytest.fixture
def house(tmp_path, monkeypatch):
    """The only place that packages come from. The operator has a token, and the server is granted it."""
    house = Wheelhouse(tmp_path / "wheels")
    house.wheel("shapes", "1.0", files={"shapes/__main__.py": "import sys\nprint(*sys.version_info[:2], sep='.')"})
    for name in [name for name in os.environ if name.lower().startswith(("uv_", "pip_", "npm_", "https_proxy"))]:
        monkeypatch.delenv(name)
    (tmp_path / "uv").mkdir()
    (tmp_path / "uv/uv.toml").write_text("no-index = true")
    variables = {"UV_FIND_LINKS": house.path, "UV_CACHE_DIR": tmp_path / "cache", "UV_PYTHON_DOWNLOADS": "never"}
    variables |= {"XDG_CONFIG_HOME": tmp_path, "PIP_CONFIG_FILE": os.devnull, "TOKEN": "canary-token"}
    variables |= {"npm_config_registry": "http://me:canary-token@127.0.0.1:9/", "npm_config_cache": tmp_path / "npm"}
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    return house


def sync(project, *command, status=0, env=None):
    project.configure(f"[sandbox.server]\ncommand = {json.dumps(command)}\nenv = ['TOKEN']")
    done = project.hermes("tools", "sync", env=env)
    assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
    return done.stderr


def run(project, *command, env=None):
    sync(project, *command, env=env)
    done = project.hermes("exec", "--sandbox", "server", "--", *command)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def add_sources(project, house, version="first"):
    tree = project.path.with_name("built-1.0")
    if not tree.exists():
        house.source_tree(tree)
    names = f"CANARY, PROJECT, VERSION = {str(house.canary)!r}, {str(project.path)!r}, {version!r}"
    (tree / "backend.py").write_text(names + BACKEND)
    return tree


def commit(tree, tag):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for words in (["init", "--quiet"], ["add", "."], ["commit", "--quiet", "-m", tag], ["tag", tag]):
        subprocess.run(["git", "-C", tree, *identity, *words], check=True)


@pytest.mark.parametrize(
    ("command", "packages", "program", "arguments"),
    [
        ("uvx -p 3.12 --color never a@latest -p x", ["a"], "a", ["-p", "x"]),
        ("uvx --with b,c@2 --with 'mcp<2' a@1.0", ["a==1.0", "b", "c==2", "mcp<2"], "a", []),
        ("uvx -w 'd[x,y]>=1,<2, e' a", ["a", "d[x,y]>=1,<2", "e"], "a", []),
        ("uv tool run --from=a@latest python -m y", ["a"], "python", ["-m", "y"]),
        ("uvx --with a python s.py", ["a"], "python", ["s.py"]),
        ("uvx git+ssh://git@host/a@1", ["git+ssh://git@host/a@1"], "", []),
        ("npx --yes=true --loglevel error --no-fund -s a@latest --yes", ["a@latest"], "", ["--yes"]),
    ],
)
def test_command_is_read_as_its_installer_reads_it(command, packages, program, arguments):
    found = installers.packaged(shlex.split(command))

    assert (list(found.packages), found.program, list(found.arguments)) == (packages, program, arguments)


@pytest.mark.parametrize(
    ("installer", "package", "expected"),
    [
        ("uvx", "a[x] @ git+ssh://git@host/a@v1#subdirectory=s", ("ssh://git@host/a", "a[x]", "@v1#subdirectory=s")),
        ("npx", "a/b#v1", ("https://github.com/a/b", "", "#v1")),
        ("npx", "gitlab:a/b", ("https://gitlab.com/a/b", "", "")),
        ("npx", "git+ssh://git@host:a/b.git", ("ssh://git@host/a/b.git", "", "")),
    ],
)
def test_repository_is_recognised(installer, package, expected):
    assert installers.repository(Installer(installer), package) == Repository(*expected)


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("npx --registry=https://canary.example.com a", ".npmrc"),
        ("npx --call canary a", "is not supported"),
        ("npx ./a/b", "not a name and a version"),
        ("uvx --from git+https://canary@host/a a", "credential helper"),
        ("uvx --with ${EXTRA} a", "would choose the code"),
    ],
)
def test_refusal_names_the_fix(command, said):
    with pytest.raises(CommandError) as raised:
        installers.packaged(shlex.split(command))

    assert said in str(raised.value) and "canary" not in str(raised.value)


@pytest.fixture
def other_python(monkeypatch):
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    monkeypatch.setenv("PATH", os.pathsep.join([os.environ["PATH"], *map(str, pyenv.glob("versions/3.1[0-9].*/bin"))]))
    command = [uv.find_uv_bin(), "python", "list", "--only-installed", "--output-format=json"]
    for found in json.loads(subprocess.check_output(command, cwd="/")):
        version = (found["version_parts"]["major"], found["version_parts"]["minor"])
        if version >= (3, 9) and version != sys.version_info[:2]:
            return found["path"], version
    return pytest.skip("only one version of Python is on the PATH or in pyenv")


@pytest.mark.slow
def test_uvx_runs_a_module_on_the_python_that_it_names(project, house, other_python):
    path, version = other_python
    wanted = "{}.{}".format(*version)

    assert run(project, "uvx", "--python", wanted, "--from", "shapes", "python", "-m", "shapes") == wanted
    assert run(project, "uvx", "--python", path, "--with", "shapes", "python", "-m", "shapes") == wanted
    assert run(project, "uvx", "--from", "shapes", "python", "-m", "shapes") == "{}.{}".format(*sys.version_info)


@pytest.mark.slow
def test_python_that_is_missing_or_that_a_sandbox_can_write_is_named(project, house):
    assert "there is no Python 3.99" in sync(project, "uvx", "--python", "3.99", "shapes", status=1)

    project.write("out/python", f"#!/bin/sh\ntouch {house.canary}").chmod(0o755)
    project.configure("[sandbox.server]\ncommand = ['uvx', '-p', 'out/python', 'shapes']\nwrite = ['out']")

    assert "a sandbox can change" in project.hermes("tools", "sync").stderr and not house.canary.exists()


@pytest.mark.slow
def test_source_archive_is_built_in_a_sandbox(project, house):
    with tarfile.open(house.path / "built-1.0.tar.gz", "w:gz") as archive:
        archive.add(add_sources(project, house), "built-1.0")

    assert run(project, "uvx", "built") == f"{CONFINED} first"
    assert not house.canary.exists()


@pytest.mark.slow
def test_repository_is_built_in_a_sandbox_and_a_failed_build_keeps_the_last(project, house):
    for version in ("first", "second"):
        commit(tree := add_sources(project, house, version), version)
    command = ["uvx", f"git+{tree.as_uri()}@first"]

    assert run(project, *command) == f"{CONFINED} first"
    (tree / "backend.py").write_text("raise SystemExit('its own words')")
    commit(tree, "third")
    said = sync(project, "uvx", "--from", f"git+{tree.as_uri()}", "built", status=1)

    assert "its own words" in said and "its build failed" in said and not house.canary.exists()
    assert project.hermes("exec", "--sandbox", "server", "--", *command).stdout.strip() == f"{CONFINED} first"


@pytest.mark.slow
def test_build_takes_nothing_from_a_second_index_for_want_of_a_password(project, house, tmp_path):
    commit(tree := add_sources(project, house), "first")
    (tmp_path / "uv/uv.toml").write_text("index-url = 'http://127.0.0.1:9/'\nextra-index-url = ['http://localhost:9/']")

    assert "only one remote index" in sync(project, "uvx", f"git+{tree.as_uri()}", status=1)


BUILD_JS = """
const fs = require('fs');
const can = action => { try { action(); return true } catch { return false } };
const seen = {
  write: can(() => fs.writeFileSync(CANARY, '')),
  read: can(() => fs.readFileSync(PROJECT + '/hermes.toml')),
  variables: Object.keys(process.env).filter(name => process.env[name].includes('canary-token')),
};
fs.writeFileSync('seen.json', JSON.stringify(seen));
const links = { absolute: PROJECT, above: '../../..', detour: 'within/../..', within: '../built' };
for (const [name, target] of Object.entries(links)) can(() => fs.symlinkSync(target, name));
"""


def node_files(project, house):
    names = f"const [CANARY, PROJECT] = {json.dumps([str(house.canary), str(project.path)])};"
    return {"build.js": names + BUILD_JS, "main.js": "#!/usr/bin/env node\nconsole.log('%j', require('./seen.json'))"}


@pytest.mark.slow
@needs_npm
def test_npm_repository_is_prepared_in_a_sandbox(project, house):
    manifest = {"name": "built", "version": "1.0.0", "bin": "main.js", "scripts": {"prepare": "node build.js"}}
    for name, text in {"package.json": json.dumps(manifest), **node_files(project, house)}.items():
        tree = project.write(f"../repository/{name}", text).parent.resolve()
    commit(tree, "first")

    assert json.loads(run(project, "npx", "-y", f"git+{tree.as_uri()}#first")) == json.loads(CONFINED)
    assert not house.canary.exists()


@pytest.mark.slow
@needs_npm
def test_native_npm_module_is_built_in_a_sandbox_and_leaves_no_link_out(project, house, npm_registry, state_folder):
    manifest = {"name": "built", "version": "1.0.0", "bin": "main.js", "scripts": {"install": "node build.js"}}
    variables = npm_registry(manifest, {"binding.gyp": "{}", **node_files(project, house)})

    assert json.loads(run(project, "npx", "-y", "built", env=variables)) == json.loads(CONFINED)
    package = next(state_folder.glob("packages/*/server/*/node_modules/built"))
    assert [path.name for path in package.iterdir() if path.is_symlink()] == ["within"]
    assert not house.canary.exists()


@pytest.mark.slow
@pytest.mark.parametrize("words", ["--directory app run server.py", "run --with shapes --frozen python app/server.py"])
def test_advice_for_uv_run_works_when_followed(project, house, words):
    server = (REPOSITORY / "tests/sources/small_server.py").read_text()
    project.write("app/server.py", f"import shapes, beside\n{server}")
    project.write("app/beside.py", "")
    project.write("app/pyproject.toml", "[project]\nname = 'app'\nversion = '1'\ndependencies = ['shapes']")
    project.configure(f"[sandbox.small]\ncommand = {json.dumps(['uv', *words.split()])}")
    project.runner(["small"])
    advice = re.search(r"[Rr]un `(.+?)`.*?: (command = .*\])", project.warnings.pop().partition("can't. ")[2])

    section = tomllib.loads(f"section = {{{advice[2]}}}")["section"]
    section["command"] += ["app/server.py"] if words.startswith("run") else []
    project.configure("[sandbox.small]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in section.items()))
    path = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
    variables = {**os.environ, "PATH": path, "UV_PYTHON": sys.executable}
    subprocess.run(shlex.split(advice[1]), cwd=project.path, env=variables, check=True, capture_output=True)

    assert call(project.runner(["small"]), "do")["name"] == "do"
