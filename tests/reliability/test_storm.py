import json
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.timeout(400)
@pytest.mark.parametrize("calls", ["5000", pytest.param("30000", marks=pytest.mark.slow)])
def test_short_storm_breaks_no_promise(calls):
    done = subprocess.run([sys.executable, Path(__file__).with_name("storm.py"), calls, "1"], capture_output=True)

    figures = json.loads(done.stdout or "{}")
    assert (figures.get("broken"), done.stderr) == ({}, b"")
    assert {"ok", "crashed", "exception", "cancelled by the caller"} <= figures["outcomes"].keys()
    assert "shared a worker's trouble: interrupted" in figures["outcomes"]
    assert {"ok", "exception", "cancelled with its outer call"} <= figures["inner calls"].keys()
    assert "running when its outer call ended" in figures["inner calls"]
    assert figures["signals"]
