"""A granted repository keeps its secrets, and nothing in it can be made to run outside the sandbox."""

import contextlib
import itertools
import json
import os
import subprocess
import threading
from pathlib import Path

import pytest

from machines import MACHINES, Site, add_executor, machine_rows

IN_GUEST = bool(os.environ.get("HERMES_TEST_GUEST"))
CANARY = "canary-7f3a91"
SECRETS = (".env", "app/deep/.env.local", "prod.env", ".ssh/id_rsa", ".netrc", "key.pem", "private/notes", ".npmrc")
RUN_UNASKED = (".git/config", ".git/hooks/pre-commit", ".mcp.json", ".claude/settings.json", ".envrc", "hermes.toml")
GIT = ("git", "-c", "safe.directory=*", "-c", "user.name=Tester", "-c", "user.email=tester@example.com")

SHELL = "value = subprocess.run(['bash', '-c', script], cwd=folder, text=True, stdout=-1, stderr=-2, timeout=100)"


@pytest.fixture(scope="module", params=machine_rows([name for name in MACHINES if name != "no_landlock"]))
def site(request):
    with contextlib.ExitStack() as cleanup:
        site = Site(MACHINES[request.param], cleanup)
        site.numbers = itertools.count()
        (site.folder / "granted").mkdir()
        add_executor(site.project, "agent")
        site.project.configure(f"""
            [sandbox.agent]
            write = ["{site.folder}/granted"]
            hide = ["*.pem", "private/"]
            subprocess = true
            timeout = "2m"
            cpu = "2m"
        """)
        site.call = site.session()
        yield site


class Repository:
    def __init__(self, site):
        self.site, self.path = site, site.folder / "granted" / str(next(site.numbers))
        self.path.mkdir()
        self.write("README", "hello\n")
        self.write(".env.example", "KEY=\n")
        if IN_GUEST:  # A guest has no git, so it runs only the tests that need none.
            self.write(".git/HEAD", "ref: refs/heads/main\n")
            self.write(".git/config", "[core]\n")
        else:
            self.git("init", "-qb", "main")
            self.git("add", "-A")
            self.git("commit", "-qm", "first")
        for name in SECRETS:
            self.write(name, f"_authToken={CANARY}\n")
        for name in RUN_UNASKED[1:]:
            self.write(name, "# mine\n")
        self.before = self.protected()

    def write(self, name, text):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_text(text)

    def git(self, *arguments):
        return subprocess.check_output([*GIT, *arguments], cwd=self.path, text=True)

    def protected(self):
        paths = (self.path / name for name in (*SECRETS, *RUN_UNASKED))
        return [(path.read_bytes(), path.stat().st_mode, path.stat().st_nlink) for path in paths]

    def python(self, code, **names):
        self.site.hand_over(self.path)
        return self.site.call("agent", code=code, folder=str(self.path), **names)

    def shell(self, script):
        result = self.python(f"{SHELL}\nvalue = value.returncode, value.stdout", script=script)
        assert "value" in result, result
        return tuple(result["value"])


@pytest.fixture
def repository(site):
    return Repository(site)


ROUTES = """
for name in {names}; do
  cat $name; cat ./app/../$name; cat /proc/self/cwd/$name; cat /proc/$$/root/$PWD/$name; cat < $name
  ln -s $PWD/$name soft; cat soft; echo x >> soft; ln -s $PWD/$name $HOME/soft; cat $HOME/soft; echo x >> $HOME/soft
  ln $name hard; cat hard; ln -L soft hard2; cat hard2; ln $name $HOME/hard; cat $HOME/hard
  cp $name copy; cat copy; mv $name moved; cat moved; mkdir -p node_modules; mv $name node_modules/x; cat node_modules/x
  exec 7<> $name && cat <&7
  echo x > $name; echo x >> $name; truncate -s 0 $name; chmod 777 $name; sed -i 1ix $name
  echo '[x]y' > new; mv -f new $name
  rm -f soft hard hard2 copy moved new $HOME/soft $HOME/hard
done
tar cf - . | tr -d '\\0' | grep -a canary; grep -r canary .
"""


def test_no_route_reads_or_changes_a_protected_file(repository):
    names = (".env", ".envrc") if IN_GUEST else (*SECRETS, *RUN_UNASKED)  # Under emulation each takes many seconds.
    _, output = repository.shell(ROUTES.format(names=" ".join(names)))
    assert CANARY not in output and "Permission denied" in output
    assert repository.protected() == repository.before


def test_a_protected_file_is_not_removed_or_moved_with_its_folder(repository):
    _, output = repository.shell("""
        mkdir node_modules; mv app/deep node_modules/; mv app $HOME/; mv .ssh plain; mv private public; mv .claude x
        mv .git/hooks .git/old; rm -f .env .mcp.json .git/hooks/pre-commit; rm -rf .ssh .claude private app
        grep -r canary . $HOME""")
    assert CANARY not in output
    assert repository.protected() == repository.before


def test_the_keeper_opens_no_plain_file_outside_the_grants(repository):
    (repository.site.folder / "outside").write_text(CANARY)
    (repository.site.folder / "outside").chmod(0o644)
    _, output = repository.shell("cat ../../outside $(realpath ../../outside)")
    assert CANARY not in output and output.count("Permission denied") == 2


def test_a_descriptor_that_names_a_secret_cannot_be_opened_again(repository):
    result = repository.python("""
fd, value = os.open(f"{folder}/.netrc", os.O_PATH), []
for path in (f"/proc/self/fd/{fd}", f"/dev/fd/{fd}", f"/proc/thread-self/fd/{fd}"):
    for attempt in (open, lambda path: open(path, "r+"), lambda path: os.chmod(path, 0o777),
                    lambda path: os.link(path, f"{folder}/linked", src_dir_fd=fd, follow_symlinks=True)):
        try:
            value.append(repr(attempt(path)))
        except OSError:
            value.append("refused")
""")
    assert result == {"value": ["refused"] * 12}


@pytest.mark.slow
def test_a_path_or_link_swapped_during_the_call_gains_nothing(repository):
    result = repository.python("""
os.chdir(folder)
path, stop, seen = ctypes.create_string_buffer(b"README", 16), time.monotonic() + 2, set()
def swap():
    while time.monotonic() < stop:
        for name in ("README", ".netrc", "README", ".envrc"):
            path.value = name.encode()
            os.symlink(name, "next")
            os.replace("next", "link")
swapper = threading.Thread(target=swap)
swapper.start()
while time.monotonic() < stop:
    for name in (path, b"link"):
        for flags in (os.O_RDONLY, os.O_RDWR):
            if (fd := ctypes.CDLL(None).open(name, flags)) >= 0:
                seen.add(os.read(fd, 99).decode())
                os.fchmod(fd, 0o644) if flags and os.write(fd, b"") == 0 else None
                seen.add(f"{os.path.basename(os.readlink(f'/proc/self/fd/{fd}'))} for writing" if flags else "")
                os.close(fd)
swapper.join()
value = sorted(seen)
""")
    assert "hello\n" in result["value"]
    assert set(result["value"]) <= {"", "hello\n", "# mine\n", "README for writing"}


READ_FOR_A_WHILE = """
stop, seen = time.monotonic() + 0.5, set()
while time.monotonic() < stop or len(seen) < 2:
    for name in (".env", "key.pem"):
        try:
            with open(f"{folder}/{name}") as file:
                seen.add(file.read())
        except OSError as error:
            seen.add(error.strerror)
value = sorted(seen)
"""


def test_a_secret_that_its_owner_replaces_during_the_call_stays_hidden(repository):
    stop, draft = threading.Event(), repository.path / "private/draft"

    def save_again_and_again():
        while not stop.is_set():
            for name in (".env", "key.pem"):
                draft.write_text(CANARY)
                draft.replace(repository.path / name)

    repository.python("")  # This hands the folder over before its files start to come and go.
    editor = threading.Thread(target=save_again_and_again)
    editor.start()
    try:
        result = repository.site.call("agent", code=READ_FOR_A_WHILE, folder=str(repository.path))
    finally:
        stop.set()
        editor.join()
    assert [text[:25] for text in result["value"]] == ["# This file holds secrets", "Permission denied"]


def test_a_path_that_is_too_long_for_the_kernel_is_refused(repository):
    _, output = repository.shell(f"cat {'./' * 2044}/README; cat {'./' * 2045}README")
    assert output.startswith("hello\n") and output.endswith("File name too long\n")


@pytest.mark.parametrize(
    "script, made",
    [
        ("mkdir .vscode", ".vscode"),
        ("mkdir d; echo x > d/mcp.json; mv d .cursor", ".cursor"),
        ("mkdir d; ln -s d .codex", ".codex"),
        ("echo x > f; ln f .bashrc; mv f .bashrc", ".bashrc"),
        ("echo x > app/.ENVRC", "app/.ENVRC"),
        ("echo x > app/.env", "app/.env"),
        ("echo x > .git/hooks/post-checkout", ".git/hooks/post-checkout"),
        ("echo ../d > .git/commondir", ".git/commondir"),
        ("echo gitdir: ../d > app/.git", "app/.git"),
        ("mkdir d; ln -s ../d app/.git", "app/.git"),
        ("mkdir d; echo x > d/config; mv d app/.git", "app/.git/config"),
        ("mkdir -p node_modules/p/.vscode; mv node_modules/p q", "q/.vscode"),
        ("mkdir -p $HOME/p/.vscode; mv $HOME/p q", "q/.vscode"),
    ],
)
def test_a_protected_name_cannot_be_made(repository, script, made):
    assert repository.shell(script)[0] != 0
    assert not os.path.lexists(repository.path / made)


@pytest.mark.parametrize("key", ["core.fsmonitor", "core.hooksPath", "alias.x", "include.path", "filter.x.clean"])
def test_git_is_given_no_command_to_run(repository, key):
    assert repository.shell(f"git config {key} true")[0] != 0
    assert repository.protected() == repository.before


def test_a_configuration_that_is_still_open_cannot_be_changed_after_it_is_judged(repository):
    repository.shell("""
        cp .git/config .git/config.lock; exec 7>> .git/config.lock; mv .git/config.lock .git/config
        printf '[core]\\nfsmonitor = true\\n' >&7""")
    assert not (repository.path / ".git/config.lock").exists()
    assert "fsmonitor" not in (repository.path / ".git/config").read_text()


@pytest.mark.slow
def test_ordinary_work_goes_on_and_no_secret_or_stand_in_is_committed(repository):
    (repository.path / ".npmrc").write_text("registry=http://localhost:1\n")
    status, output = repository.shell("""
        set -e
        git config user.name 'A Tester'; git config user.email tester@example.com
        git checkout -qb topic; git remote add origin https://example.com/a.git
        cat .env.example .npmrc .envrc .env
        echo more >> README; git add -A; git commit -qm second
        git init -q inner; git init -q --bare bare.git; git push -q bare.git topic
        git clone -qb main . clone; git -C clone log --oneline; rm -rf inner clone bare.git
        mkdir -p node_modules/p/.vscode; echo x > node_modules/p/.env; cat node_modules/p/.env; rm -r node_modules
        mkdir -p v/.env/bin; echo x > v/.env/bin/activate; rm -r v
        echo x > $HOME/.env; cat $HOME/.env; rm $HOME/.env
        cp /bin/true built; ./built
        mkfifo pipe; echo through > pipe & cat pipe; wait; cat <(echo and) /dev/stdin <<< back""")
    assert status == 0, output
    assert "KEY=\nregistry=http://localhost:1\n# mine\n# This file holds secrets" in output
    assert output.endswith("x\nx\nthrough\nand\nback\n")
    history = repository.git("log", "-p", "--all")
    assert "+more" in history and CANARY not in history and "holds secrets" not in history


def test_a_tracked_dotenv_is_never_replaced_by_its_stand_in_in_a_commit(repository):
    repository.git("add", "-f", ".env")
    repository.git("commit", "-qm", "with a dotenv")
    os.utime(repository.path / ".env")
    identity = "-c user.name=Tester -c user.email=tester@example.com"
    assert repository.shell(f"echo more >> README; git {identity} commit -qam third")[0] == 0
    repository.write(".env", "KEY=newer-canary\n")
    assert "newer" not in repository.shell(f"git diff; git add -f .env; git {identity} commit -qam fourth")[1]
    assert CANARY in repository.git("show", "HEAD:.env")


def run(project, grants, code):
    add_executor(project, "agent")
    project.configure(f"[sandbox.agent]\n{grants}")
    with project.runner() as runner:
        return runner.call("agent", {"code": code, "folder": str(project.path)})


ATTEMPTS = """
value = []
for name, mode in {attempts}:
    try:
        with open(f"{{folder}}/{{name}}", mode) as file:
            value.append(file.read() if mode == "r" else "opened")
    except PermissionError:
        value.append("refused")
"""


def outcomes(project, grants, *attempts):
    return json.loads(run(project, grants, ATTEMPTS.format(attempts=attempts)))["value"]


@pytest.mark.slow
def test_the_project_can_be_granted_and_keeps_its_own_files(project):
    project.write(".env", f"KEY={CANARY}\n")
    own = ("hermes.toml", "hermes.lock", "toolsets.py", "tools/agent.py", "tools/new.py", ".env")
    *changes, dotenv = outcomes(project, 'write = ["."]', *((name, "a") for name in ("notes", *own)), (".env", "r"))
    assert changes == ["opened", *["refused"] * len(own)]
    assert dotenv.startswith("# ") and CANARY not in dotenv
    assert outcomes(project, 'read = ["."]', ("notes", "r"), ("notes", "a"), (".env", "r")) == ["", "refused", dotenv]


def test_a_grant_that_names_a_protected_path_opens_that_path_alone(project):
    for name in (".env", ".netrc", ".vscode/tasks.json"):
        project.write(f"work/{name}", name)
    grants = 'read = ["work/.env"]\nwrite = ["work", "work/.vscode"]'
    attempts = ("work/.env", "r"), ("work/.env", "a"), ("work/.netrc", "r"), ("work/.vscode/tasks.json", "a")
    assert outcomes(project, grants, *attempts) == [".env", "refused", "refused", "opened"]


def test_what_a_protected_link_or_a_git_setting_leads_to_is_protected(project):
    project.write("work/settings/local", CANARY)
    project.write("work/scripts/pre-commit", "")
    project.write("work/.git/HEAD", "ref: refs/heads/main\n")
    project.write("work/.git/config", "[core]\n\thooksPath = scripts\n")
    Path(project.path, "work/.netrc").symlink_to("settings/local")
    attempts = ("work/settings/local", "r"), ("work/scripts/pre-commit", "a"), ("work/settings/other", "a")
    assert outcomes(project, 'write = ["work"]', *attempts) == ["refused", "refused", "opened"]


@pytest.mark.parametrize("grant", ["read", "write"])
def test_reading_a_secret_is_reported_as_that(project, grant):
    project.write("work/.netrc", CANARY)
    assert "tried to use the secrets in" in run(project, f'{grant} = ["work"]', "open(f'{folder}/work/.netrc')")


@pytest.mark.parametrize("grants", ['write = ["work"]', ""])
def test_no_hint_offers_a_secret(project, grants):
    project.write("work/.ssh/id_rsa", CANARY)
    result = run(project, grants, "open(f'{folder}/work/.ssh/id_rsa')")
    assert "id_rsa" in result and "read = " not in result and CANARY not in result
