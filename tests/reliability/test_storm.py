import json
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.timeout(400)
def test_short_storm_breaks_no_promise():
    done = subprocess.run([sys.executable, Path(__file__).with_name("storm.py"), "30000", "1"], capture_output=True)

    figures = json.loads(done.stdout or "{}")
    assert (figures.get("broken"), done.stderr) == ({}, b"")
    assert {"ok", "crashed", "exception", "cancelled by the caller"} <= figures["outcomes"].keys()
    assert figures["signals"]
