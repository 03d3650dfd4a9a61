"""How `hermes runner status` words a tool's own settings."""

import pytest

from support import eventually


@pytest.mark.slow
def test_switch_is_shown_as_it_is_written(project):
    project.tool("asks")
    project.tool("free")
    project.configure("[tool.asks]\napprove = true\noutput = '1KB'\n[tool.free]\napprove = false\ntimeout = '480h'")
    project.runner()

    shown = eventually(lambda: "approve" in (text := project.hermes("runner", "status").stdout) and text)

    assert "the tool asks: approve true, output 1KB" in shown
    assert "the tool free: approve false, timeout 1728000s" in shown
