"""What is protected because something else leads to it stays so, whatever a sandbox does to the way there."""

import os
import random
import subprocess
import sys

import pytest

from hermes_sandbox.protection import credentials, dotenv, git
from machines import add_executor
from support import call

CANARY = "canary-52c0de"
GIT = "git -c user.name=Tester -c user.email=tester@example.com"
SHELL = "value = subprocess.run(['bash', '-c', script], cwd=folder, text=True, stdout=-1, stderr=-2).stdout"


def as_user(project, script):
    (project.path / "work").mkdir(exist_ok=True)
    subprocess.run(["bash", "-ec", script], cwd=project.path / "work", check=True, capture_output=True)


def confined(project, *scripts, grants=""):
    """Each script gets a new worker, whose keeper remembers nothing of the last one's."""
    add_executor(project, "agent")
    project.configure(f'[sandbox.agent]\nwrite = ["work"]\nsubprocess = true\n{grants}')
    output = ""
    for script in scripts:
        with project.runner() as runner:
            output += call(runner, "agent", {"code": SHELL, "folder": f"{project.path}/work", "script": script})[
                "value"
            ]
    return output


@pytest.mark.slow
@pytest.mark.parametrize(
    "blinding", ["mv r/.git/HEAD r/.git/was", "chmod 0 r/.git/config", "chmod 311 r/.git", "chmod 311 r", "chmod 311 ."]
)
def test_the_folder_of_hooks_cannot_be_kept_from_the_survey(project, blinding):
    as_user(project, "git init -q r; git -C r config core.hooksPath scripts; mkdir r/scripts")
    assert "Permission denied" in confined(project, blinding, "echo x > r/scripts/pre-commit")
    assert not (project.path / "work/r/scripts/pre-commit").exists()


@pytest.mark.slow
def test_a_secret_behind_a_link_cannot_be_kept_from_the_survey(project):
    as_user(project, f"mkdir app; echo {CANARY} > values; ln -s ../values app/.netrc")
    output = confined(project, "chmod 311 app", "cat values; mkdir plain; chmod 0 plain && chmod 750 app && echo done")
    assert CANARY not in output and output.endswith("done\n")


@pytest.mark.slow
def test_a_linked_worktree_cannot_be_given_settings_of_its_own(project):
    as_user(project, f"git init -q; {GIT} commit -qm first --allow-empty; git worktree add -q ../linked")
    confined(
        project,
        f"""cd .git/worktrees/linked; rm commondir; cp -r ../../objects ../../refs .; mkdir hooks; echo x > hooks/update
        printf '[core]\\nrepositoryformatversion = 0\\nfsmonitor = touch {project.path}/ran\\n' > config""",
    )
    subprocess.run(["git", "status"], cwd=project.path / "linked", capture_output=True)
    assert not (project.path / "ran").exists()
    assert not (project.path / "work/.git/worktrees/linked/hooks/update").exists()


@pytest.mark.slow
def test_a_folder_that_a_git_file_names_is_protected_without_its_head(project):
    as_user(project, "git init -q --separate-git-dir store r")
    assert "Permission denied" in confined(project, "rm store/HEAD", "echo x > store/hooks/update")
    assert not (project.path / "work/store/hooks/update").exists()


def test_a_secret_cannot_be_moved_to_where_the_home_was(project):
    as_user(project, f"mkdir app; echo {CANARY} > app/.netrc")
    script = "mv var old; mkdir new; mv app new/home; mv -T new var; cat var/home/.netrc"
    assert CANARY not in confined(project, script, grants='home = "work/var/home"')


def test_a_secret_cannot_be_moved_into_another_sandboxs_home(project):
    as_user(project, f"mkdir app other; echo {CANARY} > app/.netrc")
    add_executor(project, "other")
    confined(project, "mv app other/; mv -T app other", grants='[sandbox.other]\nhome = "work/other"')
    assert not os.listdir(project.path / "work/other")


def test_a_sparse_checkout_can_be_set_up(project):
    as_user(project, f"git init -q; {GIT} commit -qm first --allow-empty")
    assert confined(project, "git sparse-checkout set src && git sparse-checkout disable && echo done") == "done\n"


@pytest.mark.slow
def test_a_configuration_full_of_blanks_holds_nothing_up(tmp_path):
    (tmp_path / "config").write_text("\n" * 400_000 + f"path = a{' ' * 400_000}b \n")
    assert git.named_files(f"{tmp_path}/config", "/") == [(f"{tmp_path}/a{' ' * 400_000}b", True)]
    assert not credentials.has_token(b"token" + b" " * 400_000 + b"://" * 100_000)
    assert not git.runs_nothing_new(b"", b"[user]\nname =" + b" " * 900_000 + b"::")


@pytest.mark.parametrize("url", ["ext::x", 'ext:"":x', '"ext:":x', '""-x'])
def test_quotes_hide_no_helper_in_an_address(url):
    assert not git.runs_nothing_new(b"", f'[remote "origin"]\nurl = {url}\n'.encode())


@pytest.mark.slow
def test_the_runners_environment_in_a_granted_project_cannot_be_given_another_python(project):
    environment = project.path / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", environment], check=True)
    [packages] = environment.glob("lib/*/site-packages")
    installed = [path for path in sys.path if path.endswith("site-packages")]
    (packages / "own.pth").write_text("".join(f"import site; site.addsitedir({path!r})\n" for path in installed))
    before = (environment / "pyvenv.cfg").read_text()
    project.tool("agent", "open('venv/pyvenv.cfg', 'w').close()")
    project.configure('[sandbox.agent]\nwrite = ["."]')
    command = [environment / "bin/python", "-Pm", "hermes_runner"]
    output = project.start("run", "-t", "test", "--jsonl", command=command).communicate('{"name": "agent"}\n')[0]
    assert "pyvenv.cfg" in output and (environment / "pyvenv.cfg").read_text() == before


def test_python_is_given_nothing_to_run_as_it_starts(project):
    as_user(project, "mkdir src")
    confined(project, "cd src; touch sitecustomize.py usercustomize.pyc; mkdir sitecustomize")
    assert not os.listdir(project.path / "work/src")


@pytest.mark.slow
def test_a_killed_reader_of_a_named_pipe_leaves_nothing_waiting(project):
    script = """mkfifo pipe; for i in {1..40}; do timeout 0.05 cat pipe; done
        timeout 0.5 sh -c 'echo lost > pipe'; echo $?; echo through > pipe & cat pipe"""
    assert confined(project, script) == "124\nthrough\n"


WITH_CREDENTIALS = f"""
git init -q r; cd r
git remote add origin https://me:{CANARY}-1@example.com/a.git
git remote add second https://{CANARY}-2@example.com/a.git
git remote add third https://{CANARY}-3@example.com/a.git
git remote add plain ssh://git@example.com/a.git
git config http.https://example.com/.extraheader 'AUTHORIZATION: basic {CANARY}-4'
git config url.https://{CANARY}-5@example.com/.insteadOf short:
git config credential.helper '!f() {{ echo "password={CANARY}-6"; }}; f'
"""


def test_credentials_in_gits_settings_are_hidden_and_outlast_its_changes(project):
    as_user(project, WITH_CREDENTIALS)
    config = project.path / "work/r/.git/config"
    before = config.read_text()

    output = confined(
        project,
        """cd r; cat .git/config; git config -l; git remote -v; grep -r canary .; ln .git/config hard; cat hard
        git config user.name Tester && git remote rename second other && git remote rename other second && echo done""",
    )

    assert CANARY not in output and "ssh://git@example.com/a.git (fetch)" in output and output.endswith("done\n")
    assert sorted(config.read_text().splitlines()) == sorted([*before.splitlines(), "[user]", "\tname = Tester"])


@pytest.mark.parametrize(
    "edit", ["s/@example.com/@other.example/", "s/^\turl = /[user]\\n\tname = /", r"1i[user]\nname = x\\"]
)
def test_hidden_credential_cannot_be_moved_to_where_it_would_show(project, edit):
    as_user(project, f"git init -q r; git -C r remote add origin https://{CANARY}@example.com/a.git")
    script = f"cd r; sed '{edit}' .git/config > new; mv new .git/config; git config -l; {GIT} var -l"

    assert CANARY not in confined(project, script)
    holders = [line for line in (project.path / "work/r/.git/config").read_text().splitlines() if CANARY in line]
    assert holders == [f"\turl = https://{CANARY}@example.com/a.git"]


def test_other_settings_of_git_are_closed_only_if_they_have_a_credential(project):
    as_user(
        project,
        f"""git init -q r; git -C r config include.path ../more; mkdir a b
        printf '[github]\\ntoken = {CANARY}\\n' | tee r/more > a/.gitconfig
        echo '[user] name = plain' > b/.gitconfig; echo '_authToken=${{TOKEN}}' > b/.npmrc""",
    )
    output = confined(project, "cat r/more a/.gitconfig b/.gitconfig b/.npmrc")
    assert CANARY not in output and output.endswith("name = plain\n_authToken=${TOKEN}\n")


@pytest.mark.parametrize(
    "line",
    [
        "url = https://x-access-token:SECRET@github.com/a/b",
        "url = https://gitlab-ci-token:SECRET@gitlab.com/a/b",
        "url = https://me@corp.example:SECRET@bitbucket.org/a/b",
        "url = https://:SECRET@dev.azure.com/a/b",
        "url = https://SECRET:x-oauth-basic@github.com/a/b",
        "url = https://example.com/a?private_token=SECRET",
        '[lfs "https://SECRET@example.com/a.git/info/lfs"]',
        "proxy = me:SECRET@proxy.example:3128",
        "smtpPass = $SECRET",
        "api-key = SECRET",
        "[alias]\nup = !curl -d token=SECRET example.com",
        "[alias]\nst = status\n[github]\noauth-token = SECRET",
    ],
)
@pytest.mark.parametrize(("start", "end"), [("", "\n"), ("\ufeff", "\r\n")])
def test_each_form_of_credential_is_found(line, start, end):
    config = f"{start}[a]\n\t{line}\n".replace("SECRET", CANARY).replace("\n", end).encode()
    shown = credentials.hidden(config, b"key")
    assert credentials.has_token(config) and CANARY.encode() not in shown
    assert credentials.restored(shown, config, b"key") == config


@pytest.mark.parametrize(
    "settings",
    [
        "[core]\naskPass = /usr/bin/ksshaskpass",
        "[alias]\nfirst-pass = log --oneline\ntoken = !gh auth token",
        "[hooks]\nbypass = lint\nuseToken = true\ntoken = \nname = a",
        "url = https://me@bitbucket.org/a/b.git",
        '[credential "https://my-org2@dev.azure.com"]',
        'helper = "!f() { echo password=$GH_TOKEN; }; f"',
        'helper = "!f() { echo \\"password=$(gh auth token)\\"; }; f"',
        "//registry.example/:_authToken=\nregistry=https://ci:${TOKEN}@registry.example/",
        'npmAuthToken: "${TOKEN:-}"\nnpmAlwaysAuth: true',
    ],
)
def test_settings_with_no_credential_are_read_as_they_are(settings):
    assert not credentials.has_token(settings.encode())


def test_credentials_that_git_logs_includes_or_stores_are_hidden_and_it_still_works(project):
    as_user(
        project,
        f"""git init -qb main up; {GIT} -C up commit -qm first --allow-empty; git clone -q up r; cd r
        {GIT} -C ../up commit -qm more --allow-empty
        git -c url.../up.insteadOf=https://{CANARY}@example.com pull https://{CANARY}@example.com main
        git config credential.helper 'store --file=.git/stored'; echo https://me:{CANARY}@example.com > .git/stored
        echo '[include] path = "one" # two' >> .git/config; printf '[include]\\npath = two\\n' > .git/one
        printf '[http]\\nextraheader = {CANARY}\\n' > .git/two""",
    )
    script = f"""cd r; grep -r canary .; git config -l; {GIT} commit -qm second --allow-empty && git branch -m new &&
        git reflog --format=%gs new"""

    output = confined(project, script)

    assert CANARY not in output and "http.extraheader=hidden-" in output and "commit: second\n" in output
    assert f"pull https://{'*' * len(CANARY)}@example.com main" in output


@pytest.mark.parametrize(
    "way",
    [
        "mv .git/logs/HEAD out; cat out",
        "ln .git/logs/HEAD out; cat out",
        "mv .git/logs/refs .git/out; mv .git/logs out; grep -r . .git/out out",
        "cat <>.git/logs/HEAD",
        "L=.git/logs/HEAD; echo -n _ | dd of=$L conv=notrunc bs=1 seek=$(grep -bo :// $L | cut -d: -f1); cat $L",
        "L=.git/logs/HEAD; truncate -s -13 $L; cat $L",
        "L=.git/logs/HEAD; perl -e 'truncate $ARGV[0], -13 + -s $ARGV[0]' $L; cat $L",
        "rm ../other/.git ../store/HEAD; sleep 1.1; cat ../store/logs/HEAD",
        "cat /proc/self/fd/3 3>>.git/logs/HEAD",
        "cat ../.claude/r/.git/logs/HEAD ../store/logs/HEAD",
    ],
)
def test_a_token_in_a_reflog_is_hidden_however_the_log_is_reached(project, way):
    as_user(
        project,
        f"""mkdir .claude; git init -q r; git init -q .claude/r; git init -q --separate-git-dir store other
        for each in r .claude/r other; do {GIT} -C $each commit -qm https://{CANARY}@example.com --allow-empty; done""",
    )
    assert CANARY not in confined(project, f"cd r; {way}")


def test_a_repository_is_copied_with_its_stashes_and_removed_with_its_settings(project):
    as_user(project, f"git init -q r; cd r; {GIT} commit -qm first --allow-empty; touch a; {GIT} stash -qu")
    as_user(project, "git -C r config core.hooksPath /dev/null")
    script = 'cp -r r "$TMPDIR" && git -C "$TMPDIR/r" stash list --format=%gd && rm -rf r && echo done'
    assert confined(project, script) == "stash@{0}\ndone\n"


def test_a_submodule_of_a_linked_worktree_is_protected(project):
    as_user(
        project,
        f"""git init -q ../lib; {GIT} -C ../lib commit -qm https://{CANARY}@example.com --allow-empty; git init -q
        git -c protocol.file.allow=always submodule -q add ../lib lib; {GIT} commit -qm first
        git worktree add -q ../linked; git -C ../linked -c protocol.file.allow=always submodule -q update --init
        git -C ../linked/lib config github.token {CANARY}
        {GIT} -C ../linked/lib commit -qm https://{CANARY}@example.com --allow-empty""",
    )
    output = confined(project, "cd .git/worktrees/linked/modules/lib; cat config logs/HEAD; tee -a config hooks/update")
    assert CANARY not in output and output.count("Permission denied") == 2


@pytest.mark.parametrize("options", ["", "--separate-git-dir ../store"])
def test_hooks_are_protected_in_a_grant_that_is_a_part_of_their_repository(project, options):
    as_user(project, f"mkdir own; git init -q {options} ..; git config core.hooksPath work/own")
    assert "Permission denied" in confined(project, "echo x > own/pre-commit")


def test_a_repository_cannot_be_moved_to_where_its_settings_lead_to_a_sandboxs_file(project):
    as_user(project, "git init -q app; git -C app config core.hooksPath ../../hooks; mkdir -p a/b")
    assert "Permission denied" in confined(project, "mv app a/b/app")


@pytest.mark.slow
@pytest.mark.parametrize("path", ["lib", "docs/refs"])
def test_what_a_submodules_or_worktrees_settings_name_is_protected(project, path):
    as_user(
        project,
        f"""git init -q ../lib; {GIT} -C ../lib commit -qm first --allow-empty; git init -q app; cd app
        git -c protocol.file.allow=always submodule -q add ../../lib {path}; {GIT} commit -qm first
        git worktree add -q ../linked; git config core.hooksPath own; git -C {path} config core.hooksPath own
        git -C {path} config include.path more; printf '[github]\\ntoken = {CANARY}\\n' > .git/modules/{path}/more""",
    )
    blinding = f"""rm app/{path}/.git linked/.git app/.git/worktrees/linked/commondir
        cd app/.git/modules; mv {path}/HEAD {path}/was; touch {path}/../HEAD"""
    confined(project, blinding)
    output = confined(project, f"cat app/.git/modules/{path}/more; mkdir linked/own app/{path}/own")
    assert CANARY not in output and output.count("Permission denied") == 3


@pytest.mark.slow
def test_what_a_link_in_a_repository_leads_to_is_judged_the_same_at_every_survey(project):
    as_user(
        project,
        f"""git init -q; git config github.token {CANARY}; mkdir store; mv .git/config .git/objects store
        ln -s ../store/config ../store/objects .git""",
    )
    output = confined(project, f"for i in 1 2 3; do cat .git/config; {GIT} commit -qm a --allow-empty; sleep 1.1; done")
    assert CANARY not in output and "denied" not in output and output.count("token = hidden-") == 3


def test_a_file_that_is_only_called_head_can_be_removed(project):
    as_user(project, "mkdir data; touch data/HEAD")
    assert confined(project, "rm -rf data && echo done") == "done\n"


@pytest.mark.slow
@pytest.mark.parametrize("folder", [".git/ref_migration.x/logs", "a.GIT/logs", "bare/refs/x", "data"])
def test_a_folder_that_only_seems_to_be_a_repositorys_is_no_way_in_or_out(project, folder):
    as_user(
        project, f"git init -q; {GIT} commit -qm https://{CANARY}@example.com --allow-empty; git init -q --bare bare"
    )
    as_user(project, "rm .git/hooks/*; mkdir -p data/hooks; touch data/HEAD data/hooks/update")
    output = confined(
        project,
        f"""mkdir -p {folder}/{{hooks,logs}}; touch {folder}/hooks/update
        printf 'path = \\0' | tee {folder}/{{config,HEAD}}""",
        f"mv -T {folder}/hooks .git/hooks; mv .git/logs/HEAD {folder}/logs/HEAD; rm {folder}/HEAD",
        f"cat {folder}/logs/HEAD; mkdir new && echo done",
    )
    assert CANARY not in output and output.endswith("done\n")
    assert not (project.path / "work/.git/hooks/update").exists()


@pytest.mark.slow
def test_a_bare_repository_that_a_worktree_uses_keeps_its_protection(project):
    as_user(
        project, f"git init -q ../up; {GIT} -C ../up commit -qm first --allow-empty; git clone -q --bare ../up .bare"
    )
    as_user(project, "git -C .bare worktree add -q ../main")
    confined(project, "rm .bare/HEAD .bare/config", "echo '[core] fsmonitor = x' >> .bare/config")
    assert "fsmonitor" not in (project.path / "work/.bare/config").read_text()


def test_a_folder_below_a_bare_clone_cannot_become_a_repository(project):
    as_user(project, "git init -q --bare project.git; mkdir project.git/main")
    assert "Permission denied" in confined(project, "echo 'ref: refs/heads/main' > project.git/main/HEAD")


def test_a_branch_may_have_a_protected_name(project):
    as_user(project, f"git init -q; {GIT} commit -qm first --allow-empty; git branch fix/prod.env")
    script = "git checkout -qb mise.toml && git log --all --format=%s && git gc -q && git branch -D fix/prod.env"
    assert confined(project, script).startswith("first\nDeleted branch")


def test_an_example_of_a_dotenv_file_can_be_patched(project):
    as_user(project, f"echo A= > .env.example; echo {CANARY} > .env.example.local")
    script = "echo B= | diff -u .env.example - | patch -bs .env.example; cat .env.example .env.example.local"
    assert confined(project, script) == f"B=\n{dotenv.STAND_IN.decode()}"


@pytest.mark.parametrize("algorithm", ["sha1", "sha256"])
def test_the_comment_that_stands_in_for_a_dotenv_file_cannot_be_committed(project, algorithm):
    as_user(project, f"git init -q --object-format={algorithm}; echo {CANARY} > .env")
    store = "git hash-object -w --stdin > /dev/null 2>&1; echo $?"
    assert confined(project, f"cat .env | {store}; echo plain | {store}") == "128\n0\n"


@pytest.mark.parametrize("removal", ["rm r/.git/config bare/HEAD", "mv r/.git/config bare/HEAD out"])
def test_what_leads_to_a_token_cannot_be_removed(project, removal):
    as_user(
        project,
        f"""git init -q r; git -C r config include.path more; printf '[github]\\ntoken = {CANARY}\\n' > r/.git/more
        git init -q --bare bare; git -C bare remote add origin https://{CANARY}@example.com; mkdir out""",
    )
    output = confined(project, removal, "cat r/.git/more bare/config; git -C r config user.name A && echo done")
    assert CANARY not in output and "https://hidden-" in output and output.endswith("done\n")


@pytest.mark.slow
def test_a_bare_repository_stays_protected_from_one_survey_to_the_next(project):
    as_user(project, "git init -q --bare bare")
    confined(project, "for i in {1..12}; do echo x > bare/hooks/update; sleep 0.3; done")
    assert not (project.path / "work/bare/hooks/update").exists()


def test_grant_that_names_gits_settings_opens_their_credentials(project):
    as_user(project, WITH_CREDENTIALS)
    assert f"{CANARY}-1" in confined(project, "git -C r remote -v", grants='read = ["work/r/.git/config"]')


@pytest.mark.parametrize("seed", range(20))
def test_hiding_credentials_and_restoring_them_changes_nothing(seed):
    generator = random.Random(seed)
    secret = [f"https://u:{CANARY}@h/", f"http://{CANARY}@h", f" token = {CANARY}\n", f"Password=a\\\n{CANARY}\r\n"]
    pieces = [*secret, "[a]", "\n", "\r\n", "\\\n", '"', " url = ", "ssh://git@h/", "é", "#"]
    config = "".join(generator.choices(pieces, k=40)).encode()

    shown = credentials.hidden(config, b"key")

    assert CANARY.encode() not in shown
    assert credentials.restored(shown, config, b"key") == config
