"""`hermes tools sync` installs the `python_dependencies` of a plugin's manifest."""

import pytest

from hermes_runner.project import plugin_dependencies
from support import call

PLUGIN = """
    def register(ctx):
        ctx.register_tool("uses", "kit", {"name": "uses"}, lambda args: [__import__("shapes").__name__])
"""


@pytest.mark.slow
def test_they_are_installed_on_request_and_a_url_is_refused(project, wheelhouse):
    wheelhouse.wheel("shapes", "1.0")
    project.write("plugins/mine/__init__.py", PLUGIN)
    project.write("plugins/mine/plugin.yaml", "python_dependencies:\n  - shapes<2")
    project.write("plugins/other/__init__.py", "def register(ctx): pass")
    project.write("plugins/other/plugin.yaml", "python_dependencies: ['shapes @ file:///nowhere']")
    assert "plugins/mine declares packages that aren't synced" in project.hermes("tools", "list").stderr

    done = project.hermes("tools", "sync")

    assert done.returncode == 1
    assert "manifest of plugins/other lists 'shapes @ file:///nowhere'" in " ".join(done.stderr.split())
    assert call(project.runner("kit"), "uses") == ["shapes"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_manifest_is_read_as_editors_save_it(tmp_path, encoding):
    (tmp_path / "plugin.yml").write_text("name: x\r\npython_dependencies:\r\n- a>=1\r\n", encoding)

    assert plugin_dependencies.declared(tmp_path) == ["a>=1"]


@pytest.mark.parametrize(("value", "said"), [("a", "needs a list"), ("[[a]]", "needs a list"), ("[", "not valid YAML")])
def test_mistake_is_named(tmp_path, value, said):
    (tmp_path / "plugin.yaml").write_text(f"python_dependencies: {value}")

    with pytest.raises(ValueError, match=f"plugin.yaml .*{said}"):
        plugin_dependencies.declared(tmp_path)
