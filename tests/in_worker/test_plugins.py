"""Hermes Agent plugins, as folders and as installed packages."""

import json
import os
import sys
import textwrap

import pytest

from hermes_runner import ConfigError
from support import call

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


def test_manifests_variables_apply_to_tools_that_name_none(project, monkeypatch):
    monkeypatch.setenv("OWN", "set")
    manifest = "requires_env:\n- PLAIN\n- name: MAPPED\n- {name: SPARE, optional: true}"
    plugin(project, "tool('silent')", "tool('specific', requires_env=['OWN'])", manifest=manifest)
    project.configure("[sandbox.mine]\nenv = ['OWN']")
    runner = project.runner("kit")

    assert offered(runner) == ["specific"]
    assert call(runner, "silent")["error"].endswith("it needs PLAIN, MAPPED")


NOT_RUN = {
    "ctx.register_hook('pre_tool_call', ran)": "hook pre_tool_call",
    "ctx.register_hook(callback=ran, hook_name='on_session_end')": "hook on_session_end",
    "ctx.register_command(description='Go', name='loop', handler=ran)": "command loop",
    "ctx.register_cli_command('setup', 'Help', ran)": "cli command setup",
    "ctx.register_skill('triage', pathlib.Path('SKILL.md'))": "skill triage",
    "ctx.register_web_search_provider(object())": "web search provider",
    "getattr(ctx, 'register_from_a_later_release')()": "from a later release",
    "assert getattr(ctx, 'llm', None) is None": "ctx.llm",
    "assert not hasattr(ctx, 'inject_message')": "ctx.inject_message",
}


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
