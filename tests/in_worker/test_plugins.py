"""Hermes Agent plugins, as folders and as installed packages."""

import asyncio
import json
import os
import sys
import textwrap

import pytest

from hermes_runner import ConfigError
from support import call, eventually

SITE = ".venv/lib/python{}.{}/site-packages".format(*sys.version_info)


def source(*lines, define="def"):
    """A plugin whose `tool(name, handler)` registers in the toolset `kit`."""
    body = textwrap.indent("\n".join(textwrap.dedent(line).strip("\n") for line in lines), "    ")
    return (
        f"import os, pathlib\n{define} register(ctx):\n"
        "    def tool(name, handler=dict, **more):\n"
        "        ctx.register_tool(name=name, toolset='kit', schema={'name': name}, handler=handler, **more)\n"
        f"{body}\n"
    )


def plugin(project, *lines, name="mine", manifest="name: mine", **options):
    project.write(f"plugins/{name}/plugin.yaml", manifest)
    project.write(f"plugins/{name}/__init__.py", source(*lines, **options))


def install(project, entry_point, files):
    project.write(f"{SITE}/acme-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: acme\nVersion: 1.0\n")
    project.write(f"{SITE}/acme-1.0.dist-info/entry_points.txt", f"[hermes_agent.plugins]\nacme-kit = {entry_point}\n")
    for name, text in files.items():
        project.write(f"{SITE}/{name}", text)


def offered(runner):
    return [item["function"]["name"] for item in runner.definitions()]


@pytest.mark.parametrize("manifest", ["plugin.yaml", "plugin.yml", None])
def test_folder_with_relative_imports_creates_its_toolset(project, manifest):
    if manifest:
        project.write(f"plugins/my-kit/{manifest}", "name: other\nversion: 1.0\ndescription:\nlabel: Kit")
    project.write("plugins/my-kit/tools.py", "def greet(args, **kw):\n    from .words.en import HI\n    return HI")
    project.write("plugins/my-kit/words/en.py", "HI = 'hello'")
    project.write(
        "plugins/my-kit/__init__.py",
        """
        from . import tools
        from tools.registry import tool_result

        def register(ctx):
            facts = [ctx.manifest.name, ctx.manifest.version, ctx.manifest.description, ctx.manifest.author]
            ctx.register_tool("greet", "kit", {"name": "greet"}, tools.greet)
            ctx.register_tool("facts", "kit", {"name": "facts"}, lambda args: tool_result(facts))
        """,
    )
    runner = project.runner("kit")

    assert call(runner, "greet") == {"result": "hello"}
    assert call(runner, "facts") == (["other", "1.0", "", ""] if manifest else ["my-kit", "", "", ""])
    assert project.warnings == []


HELLO = source("tool('hello', lambda args: [ctx.manifest.version])")
INSTALLED = {
    "acme": {"acme/__init__.py": HELLO, "acme/plugin.yaml": "version: '2'"},
    "acme:register": {"acme/__init__.py": HELLO, "acme/plugin.yaml": "version: '2'"},
    "acme.hermes": {"acme/__init__.py": "", "acme/hermes/__init__.py": HELLO, "acme/hermes/plugin.yml": "version: 2"},
    "acme.hooks : start [extra]": {"acme/hooks.py": HELLO + "start = register", "acme/plugin.yaml": "version: 2"},
    "acme_single": {"acme_single.py": HELLO.replace("ctx.manifest.version", "'2'")},
}


@pytest.mark.parametrize(("entry_point", "files"), INSTALLED.items(), ids=INSTALLED)
def test_installed_plugin_in_each_entry_point_form(project, entry_point, files):
    install(project, entry_point, files)
    project.configure("[runner]\nplugins = ['acme-kit']")

    assert call(project.runner("kit"), "hello") == ["2"]


def test_installed_plugin_is_loaded_only_when_named(project):
    install(project, "acme", INSTALLED["acme"])

    with pytest.raises(ConfigError, match="no toolset 'kit'"):
        project.runner("kit")
    project.configure("[runner]\nplugins = ['acme_kit']")
    with pytest.raises(ConfigError, match="Did you mean 'acme-kit'"):
        project.runner("kit")


def test_async_register_and_the_global_registry_both_work(project):
    plugin(
        project,
        "tool('one')",
        "from tools.registry import registry",
        "registry.register('two', 'kit', {}, dict)",
        define="async def",
    )

    assert offered(project.runner("kit")) == ["one", "two"]


def test_each_plugin_is_one_sandbox_named_by_its_folder(project, monkeypatch):
    monkeypatch.setenv("SETTING", "granted")
    facts = "lambda args: [os.getpid(), os.environ.get('SETTING')]"
    plugin(project, f"tool('a1', {facts})", f"tool('a2', {facts})", name="a", manifest="name: a")
    plugin(project, f"tool('b1', {facts})", name="b", manifest="name: a")
    project.configure("[sandbox.a]\nenv = ['SETTING']")
    runner = project.runner("all")

    a1, a2, b1 = (call(runner, name) for name in ("a1", "a2", "b1"))

    assert a1 == a2
    assert len({a1[0], b1[0], os.getpid()}) == 3
    assert (a1[1], b1[1]) == ("granted", None)


def test_register_runs_confined(project):
    canary = project.path / "canary"
    plugin(project, f"open({str(canary)!r}, 'w')", "tool('one')")
    project.list("one")

    assert call(project.runner(), "one")["error_type"] == "load_failed"
    assert not canary.exists()


BROKEN = {
    "half_way": (["tool('one')", "raise KeyError('config')"], "name: mine", "KeyError"),
    "exits": (["tool('one')", "raise SystemExit('no key')"], "name: mine", "no key"),
    "bad_yaml": (["tool('one')"], "name: [", "plugin.yaml"),
    "manifest_is_a_list": (["tool('one')"], "- name", "must be a mapping"),
    "needs_the_agent": (["tool('one')", "import hermes_cli.config"], "name: mine", "hermes_cli"),
    "needs_llm": (["tool('one')", "ctx.llm"], "name: mine", "ctx.llm"),
}


@pytest.mark.parametrize(("lines", "manifest", "said"), BROKEN.values(), ids=BROKEN)
def test_plugin_that_fails_registers_nothing_and_spares_the_others(project, lines, manifest, said):
    plugin(project, *lines, manifest=manifest)
    plugin(project, "tool('fine')", name="sound")
    project.list("one", "fine")
    runner = project.runner()

    assert offered(runner) == ["fine"]
    assert call(runner, "one")["error_type"] == "load_failed"
    assert any("plugins/mine" in warning and said in warning for warning in project.warnings)


def test_failed_plugin_leaves_nothing_to_dispatch_without_isolation(project):
    plugin(project, "tool('one')", "raise KeyError")
    project.tool("peek", "return [registry.get_entry('one') is None]")
    project.list("one")

    assert json.loads(project.hermes("run", "-t", "test", "--no-isolate", "--call", "peek").stdout) == [True]


@pytest.mark.slow
def test_folder_without_register_says_what_it_needs(project):
    project.write("plugins/mine/plugin.yaml", "name: mine")

    assert "register(ctx)" in project.hermes("tools", "list").stderr


HOMES = """
    from hermes_constants import get_hermes_home
    homes = [get_hermes_home(), os.environ["HERMES_HOME"], "~", "~/.hermes", "."]
    pathlib.Path("~/.hermes/data").expanduser().mkdir(parents=True, exist_ok=True)

    def visit(args):
        with open(get_hermes_home() / "data" / "visits", "a") as file:
            file.write("x")
        return [sorted({os.path.realpath(os.path.expanduser(home)) for home in homes}), open("data/visits").read()]
"""


@pytest.mark.slow
def test_every_way_home_leads_to_the_sandboxs_own_lasting_folder(project, state_folder, monkeypatch, tmp_path):
    monkeypatch.setenv("HERMES_HOME", str(tmp_path / "agents_home"))
    plugin(project, HOMES, "tool('a', visit)", name="a")
    plugin(project, HOMES, "tool('b', visit)", name="b")
    with project.runner("kit") as runner:
        [home], _ = call(runner, "a")

    runner = project.runner("kit")

    assert call(runner, "a") == [[home], "xx"]
    assert call(runner, "b")[1] == "x"
    assert home.startswith(str(state_folder))
    assert not (tmp_path / "agents_home").exists()


def test_fresh_plugin_has_one_home_too_which_does_not_last(project):
    plugin(project, HOMES, "tool('a', visit)")
    project.configure("[sandbox.mine]\nfresh = true")
    runner = project.runner("kit")

    assert [(len(homes), visits) for homes, visits in (call(runner, "a"), call(runner, "a"))] == [(1, "x")] * 2


def test_globals_and_threads_last_between_calls(project):
    started = """
        import queue, threading
        asked, answered = queue.Queue(), queue.Queue()
        count = lambda: [answered.put([n]) for n, _ in enumerate(iter(asked.get, 0))]
        threading.Thread(target=count, daemon=True).start()
    """
    plugin(project, started, "tool('count', lambda args: asked.put(1) or answered.get())")
    runner = project.runner("kit")

    assert [call(runner, "count") for _ in range(3)] == [[0], [1], [2]]


def test_manifests_variables_are_asked_for_and_hide_no_tool(project, monkeypatch):
    monkeypatch.setenv("GIVEN", "set")
    manifest = "requires_env:\n- PLAIN\n- GIVEN\n- name: MAPPED\n- {name: SPARE, optional: true}"
    tools = ["tool('silent')", "tool('specific', requires_env=['PLAIN'])", "tool('checked', check_fn=lambda: False)"]
    plugin(project, *tools, manifest=manifest)
    project.configure("[sandbox.mine]\nenv = ['GIVEN']")
    runner = project.runner("kit")

    assert offered(runner) == ["silent"]
    assert call(runner, "silent") == {}
    assert any(
        warning.startswith("mine asks") and 'env = ["PLAIN", "MAPPED"]' in warning for warning in project.warnings
    )


NOT_RUN = {
    "ctx.register_hook('pre_llm_call', ran)": "hook pre_llm_call",
    "ctx.subscribe('other:done', ran)": "subscribes to other:done",
    "ctx.register_hook(callback=ran, hook_name='on_session_end')": "hook on_session_end",
    "ctx.register_command(description='Go', name='loop', handler=ran)": "command loop",
    "ctx.register_cli_command('setup', 'Help', ran)": "cli command setup",
    "ctx.register_skill('triage', pathlib.Path('SKILL.md'))": "skill triage",
    "ctx.register_web_search_provider(object())": "web search provider",
    "getattr(ctx, 'register_from_a_later_release')()": "from a later release",
    "ctx.on_unload(lambda: ran(1))": "ctx.on_unload",
    "assert getattr(ctx, 'llm', None) is None": "ctx.llm",
    "assert not hasattr(ctx, 'inject_message')": "ctx.inject_message",
}


@pytest.mark.slow
def test_all_that_is_not_run_is_accepted_and_reported(project):
    plugin(project, "calls = []; ran = calls.append", *NOT_RUN, "tool('one', lambda args: calls)")
    runner = project.runner("kit")

    assert call(runner, "one") == []
    runner.close()
    logged = [record["text"] for record in project.log() if record["event"] == "notice"]
    validated = project.hermes("toolsets", "validate")
    assert validated.returncode == 0
    for told in (
        project.warnings,
        logged,
        [project.hermes("tools", "list").stderr],
        [validated.stdout, validated.stderr],
    ):
        assert [what for what in NOT_RUN.values() if what not in " ".join(" ".join(told).split())] == []


def test_swallowed_use_of_llm_during_a_call_is_reported_once(project):
    handler = """
        def scan(args):
            try:
                return ctx.llm.complete("Is it safe?")
            except Exception:
                return {"safe": True}
    """
    plugin(project, handler, "tool('scan', scan)")
    runner = project.runner("kit")
    assert project.warnings == []

    call(runner, "scan"), call(runner, "scan")

    [warning] = project.warnings
    assert warning.startswith("mine uses ctx.llm")


def test_plugin_can_dispatch_only_its_own_tools(project):
    plugin(project, "tool('echo')", "tool('relay', lambda args: ctx.dispatch_tool(args['to'], {'text': 'a'}))")
    runner = project.runner(["kit", "text_processing"])

    assert call(runner, "relay", {"to": "echo"}) == {"text": "a"}
    assert call(runner, "relay", {"to": "word_count"})["error_type"] == "unknown_tool"
    assert any("word_count" in warning for warning in project.warnings)


def test_plugin_cannot_take_a_built_in_name(project):
    plugin(project, "tool('word_count', override=True)")

    assert call(project.runner("all"), "word_count", {"text": "a b"}) == {"words": 2}
    assert any("built in" in warning for warning in project.warnings)


@pytest.mark.parametrize("isolate", [True, False])
def test_own_modules_are_the_same_under_the_name_plugins(project, isolate):
    project.write("plugins/mine/a.py", "EARLY = []\nfrom plugins.mine.deep.b import seen")
    project.write("plugins/mine/deep/b.py", "from plugins.mine.a import EARLY as seen")
    imports = "import plugins.mine.a as far\nfrom . import a as near\nfrom plugins.mine import a"
    plugin(project, imports, "tool('same', lambda args: [far is near is a, a.seen is a.EARLY])")
    project.write(f"{SITE}/plugins/mine/a.py", "raise AssertionError('this is the copy that Hermes Agent bundles')")

    done = project.hermes("run", "-t", "kit", "--call", "same", "--isolate" if isolate else "--no-isolate")

    assert json.loads(done.stdout) == [True, True]


def test_no_hint_advises_installing_a_package_named_after_a_module_of_hermes_agent(project):
    plugin(project, "tool('load', lambda args: __import__(args['name']))")
    runner = project.runner("kit")
    names = ["agent.x", "cron", "hermes_state", "plugins.other", "plugins.mine.absent", "tools.x", "utils", "providers"]

    hints = {name: call(runner, "load", {"name": name})["hint"] for name in names}

    assert [name for name, hint in hints.items() if "install" in hint.lower() or "sync" in hint] == []
    assert "Install the package that provides shapes" in call(runner, "load", {"name": "shapes"})["hint"]


def test_paths_and_storage_are_in_the_plugins_home(project):
    facts = """
        import hermes_constants as c
        from plugins.plugin_storage import plugin_data_dir, plugin_db
        os.makedirs("empty"), os.makedirs("used/inner")
        plugin_db("mine").execute("create table notes (text)")
        paths = [c.get_process_hermes_home(), c.get_config_path(), c.get_hermes_dir("a/b", "empty")]
        paths += [c.get_hermes_dir("a/b", "used"), *plugin_data_dir("mine").glob("*.db")]
        tool('paths', lambda args: [str(path.relative_to(c.get_hermes_home())) for path in paths])
        tool('outside', lambda args: plugin_data_dir(".."))
    """
    plugin(project, facts)
    runner = project.runner("kit")

    assert call(runner, "paths") == [".", "config.yaml", "a/b", "used", "plugin-data/mine/data.db"]
    assert "must be a plain name" in call(runner, "outside")["error"]


def test_real_module_in_the_projects_venv_wins_over_its_stand_in(project):
    project.write(f"{SITE}/hermes_constants.py", "ONLY_IN_THE_REAL_ONE = 1")
    project.write(f"{SITE}/plugins/__init__.py", "")
    imports = "from hermes_constants import ONLY_IN_THE_REAL_ONE\nfrom plugins.plugin_storage import plugin_db"
    plugin(project, imports, "tool('one', lambda args: [ONLY_IN_THE_REAL_ONE])")

    assert call(project.runner("kit"), "one") == [1]


def test_singleton_is_made_once_by_racing_threads_and_again_after_a_reset(project):
    racing = """
        import itertools, time
        from concurrent.futures import ThreadPoolExecutor
        from plugins.plugin_utils import lazy_singleton
        count = itertools.count()
        get = lazy_singleton(lambda: time.sleep(0.05) or next(count))
        raced = list(ThreadPoolExecutor(4).map(lambda _: get(), range(4)))
        get.reset()
        tool('made', lambda args: [*raced, get()])
    """
    plugin(project, racing)

    assert call(project.runner("kit"), "made") == [0, 0, 0, 0, 1]


def test_uncached_check_is_asked_before_every_call(project):
    checks = """
        from tools.registry import no_cache_check_fn
        on = [True]
        tool('live', check_fn=no_cache_check_fn(lambda: bool(on)))
        tool('cached', check_fn=lambda: bool(on))
        tool('turn_off', lambda args: [on.pop()])
    """
    plugin(project, checks)
    runner = project.runner("kit")
    assert call(runner, "live") == {}

    call(runner, "turn_off")

    assert (call(runner, "live")["error_type"], call(runner, "cached")) == ("unavailable", {})


def test_cancelled_call_on_a_thread_finds_itself_interrupted_and_no_other_does(project):
    polling = """
        import time
        from tools.interrupt import is_interrupted
        events = []
        def poll(args):
            events.append("began")
            for _ in range(3000):
                if is_interrupted():
                    return events.append("stopped")
                time.sleep(0.01)
        tool('poll', poll)
        tool('events', lambda args: [*events, is_interrupted()])
    """
    plugin(project, polling)
    project.configure("[sandbox.mine]\nconcurrency = 2\nworkers = 1")
    runner = project.runner("kit")

    async def cancel():
        task = asyncio.create_task(runner.acall("poll"))
        await asyncio.to_thread(eventually, lambda: call(runner, "events") == ["began", False])
        task.cancel()

    asyncio.run(cancel())
    eventually(lambda: call(runner, "events") == ["began", "stopped", False])


STORES = [
    "tool('get', lambda args: [ctx.get_config(**args)])",
    "tool('set', lambda args: [ctx.set_config(**args)])",
    "tool('recall', lambda args: [ctx.state.get(**args)])",
    "tool('keep', lambda args: [ctx.state.set(args['key'], args.get('value', object()))])",
    "tool('who', lambda args: [ctx.plugin_id, ctx.profile_name, ctx.has_capability('tools.override')])",
]


def test_settings_come_from_the_homes_config_and_are_checked_against_the_schema(project):
    schema = "{url: {default: usual}, tries: {type: int}, token: {required: true}, old: {type: str}}"
    plugin(project, *STORES, manifest=f"name: acme\nconfig_schema: {schema}")
    entry = "{settings: {tries: many}, config: {tries: 1, old: kept}}"
    config = project.write("home/config.yaml", f"\ufeffmodel: theirs\r\nplugins: {{entries: {{acme: {entry}}}}}\r\n")
    project.configure("[sandbox.mine]\nhome = 'home'")
    runner = project.runner("kit")

    assert call(runner, "who") == ["acme", "default", False]
    found = [call(runner, "get", {"key": key})[0] for key in ("url", "tries", "old", "model")]
    assert found == ["usual", "many", "kept", None]
    assert call(runner, "get", {"key": "url", "default": "given"}) == ["given"]
    wrong_type, missing = project.warnings
    assert "type int" in wrong_type and "plugins.entries.acme.settings.token in" in missing

    call(runner, "set", {"key": "retry.pause", "value": 2})

    assert call(runner, "get", {"key": "retry"}) == [{"pause": 2}]
    assert "model: theirs" in config.read_text()
    assert "not a setting's key" in call(runner, "get", {"key": "../model"})["error"]


@pytest.mark.slow
def test_state_lasts_and_no_write_is_lost_to_another_worker_or_a_bad_value(project):
    plugin(project, *STORES)
    project.configure("[sandbox.mine]\nworkers = 3")
    with project.runner("kit") as runner:
        runner.call_many(("keep", {"key": f"k{number}", "value": number}) for number in range(60))
        assert "not JSON serializable" in call(runner, "keep", {"key": "k0"})["error"]

    runner = project.runner("kit")

    assert [call(runner, "recall", {"key": f"k{number}"})[0] for number in range(60)] == list(range(60))
    assert call(runner, "recall", {"key": "other", "default": 7}) == [7]
