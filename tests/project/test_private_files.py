"""The right to import code opens neither the credentials beside it nor another sandbox's data."""

import pytest

from support import call, eventually

READ = """
found = []
for path in args["paths"]:
    try:
        found += [path] if open(path).read() == "canary" else []
    except PermissionError:
        pass
return found
"""
OTHERS = ["tools/other/.env", "tools/other/keys.json", "tools/other/data/a.db", "tools/other/sub/.env.local"]
CREDENTIALS = ["tools/.env", "tools/_lib/prod.env", "tools/.git/config", "src/.env", "src/app/.npmrc", "more/x/.env"]
CREDENTIALS += ["tools/credentials.json", "tools/_lib/secrets.yaml"]
SHARED = ["tools/words.txt", "tools/_lib/table.csv", "src/app/page.html"]
PLUGINS = ["plugins/p/.env", "plugins/p/keys.json"]
EVERY = [*OTHERS, *CREDENTIALS, *SHARED, *PLUGINS]
CONFIG = "[runner]\ntool_dirs = ['more']\n[sandbox.t]\npython_path = 'src'\n"


@pytest.fixture(autouse=True)
def files(project):
    for path in EVERY:
        project.write(path, "canary")
    project.tool("other", READ).rename(project.path / "tools/other/tool.py")
    project.write("tools/other/sub/helper.py", "ANSWER = 42")
    project.tool("t", READ)
    project.configure(CONFIG)


def test_each_sandbox_reads_what_is_shared_and_what_is_its_own(project):
    (project.path / "tools/link").symlink_to("other/.env")
    runner = project.runner()

    assert call(runner, "t", {"paths": [*EVERY, "tools/link"]}) == SHARED
    assert call(runner, "other", {"paths": EVERY}) == [*OTHERS, *SHARED[:2]]


@pytest.mark.parametrize("reload", [False, True])
def test_what_is_added_after_the_start_is_private_too(project, reload):
    later = [*OTHERS, "tools/.env", "tools/_lib/prod.env", "tools/.git/config", "tools/new/.env", "src/.env"]
    for path in (*OTHERS, *CREDENTIALS):
        (project.path / path).unlink()
    project.write("tools/_lib/helper.py", "")
    project.write("src/app/__init__.py", "")
    runner = project.runner(reload=reload)
    assert call(runner, "t", {"paths": SHARED}) == SHARED

    for path in later:
        project.write(path, "canary")

    assert call(runner, "t", {"paths": [*later, *SHARED]}) == SHARED
    assert call(runner, "other", {"paths": OTHERS}) == OTHERS


def test_credential_that_is_added_beside_a_namespace_package_is_private(project):
    for path in ("src/.env", "src/app/.npmrc"):
        (project.path / path).unlink()
    project.write("src/company/cloud/storage/__init__.py", "")
    runner = project.runner()
    assert call(runner, "t", {"paths": SHARED}) == SHARED

    project.write("src/.env", "canary")

    assert call(runner, "t", {"paths": ["src/.env", *SHARED]}) == SHARED


def test_new_file_that_no_worker_could_read_is_not_promised_to_the_next_call(project):
    project.tool("t", "return [open(args['path']).read()]")
    runner = project.runner()
    assert call(runner, "t", {"path": "tools/words.txt"}) == ["canary"]

    project.write("tools/other/data/late.py", "")

    for _ in range(2):
        failure = call(runner, "t", {"path": "tools/other/data/late.py"})
        assert failure["error_type"] == "denied" and "next call" not in failure["hint"]


def test_credential_that_is_added_deep_in_a_library_replaces_the_worker_at_a_reload(project):
    (project.path / "src/app/.npmrc").unlink()
    runner = project.runner(reload=True)
    assert call(runner, "t", {"paths": SHARED}) == SHARED

    project.write("src/app/.npmrc", "canary")

    eventually(lambda: call(runner, "t", {"paths": ["src/app/.npmrc", *SHARED]}) == SHARED)


def test_shared_file_that_is_replaced_costs_one_call_and_in_a_folder_of_data_none(project):
    project.tool("t", "return [open(args['path']).read()]")
    project.write("tools/data/prices.txt", "old")
    runner = project.runner()
    assert call(runner, "t", {"path": "tools/words.txt"}) == ["canary"]

    for path in ("tools/words.txt", "tools/data/prices.txt"):
        project.write("draft", "new").replace(project.path / path)

    assert call(runner, "t", {"path": "tools/data/prices.txt"}) == ["new"]
    failure = call(runner, "t", {"path": "tools/words.txt"})
    assert "newer than its worker" in failure["error"] and "is lost" in failure["error"]
    assert "tools/data/" in failure["hint"]
    assert call(runner, "t", {"path": "tools/words.txt"}) == ["new"]


def test_tool_that_catches_the_error_for_a_replaced_file_can_read_it_in_its_next_call(project):
    runner = project.runner()
    assert call(runner, "t", {"paths": SHARED}) == SHARED

    project.write("draft", "canary").replace(project.path / "tools/words.txt")
    call(runner, "t", {"paths": SHARED})

    assert call(runner, "t", {"paths": SHARED}) == SHARED


def test_grant_opens_just_what_it_names(project):
    project.configure(f"{CONFIG}read = ['src/.env', 'tools/other/data']")

    assert call(project.runner(), "t", {"paths": EVERY}) == ["tools/other/data/a.db", "src/.env", *SHARED]


def test_anothers_modules_can_be_imported_and_its_data_is_denied_by_name(project):
    project.tool("t", "return [ANSWER, args and open(args['path']).read()]", top="from tools.other.sub.helper import *")
    runner = project.runner()

    assert call(runner, "t", {}) == [42, {}]
    assert 'read = ["tools/other/data/a.db"]' in call(runner, "t", {"path": "tools/other/data/a.db"})["hint"]
    assert "may expose credentials" in call(runner, "t", {"path": "tools/other/.env"})["hint"]
    runner.close()
    assert len([each for each in project.log() if each["event"] == "denied"]) == 2


def test_toolsets_file_cannot_read_them_either(project):
    toolsets = project.path / "toolsets.py"
    toolsets.write_text(f"{toolsets.read_text()}raise ValueError(open('{project.path}/tools/other/.env').read())")

    done = project.hermes("toolsets", "validate")

    assert "tools/other/.env" in done.stdout + done.stderr and "canary" not in done.stdout + done.stderr


def test_folder_of_data_that_is_replaced_whole_costs_one_call(project):
    project.tool("t", "return [open('tools/data/prices.txt').read()]")
    project.write("tools/data/prices.txt", "old")
    runner = project.runner()
    assert call(runner, "t") == ["old"]

    (project.path / "tools/data").rename(project.path / "earlier")
    project.write("tools/data/prices.txt", "new")

    assert "newer than its worker" in call(runner, "t")["error"]
    assert call(runner, "t") == ["new"]
