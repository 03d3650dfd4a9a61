"""`make fuzz`: `fuzz_mcp.py [libFuzzer's options]`, with tests/ in PYTHONPATH."""

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import atheris

with atheris.instrument_imports(include=["hermes_runner"]):
    from reliability import hostile_mcp

with TemporaryDirectory() as corpus, TemporaryDirectory() as project, TemporaryDirectory() as state:
    os.environ["HERMES_RUNNER_HOME"] = state
    for number, seed in enumerate(hostile_mcp.seeds()):
        Path(corpus, str(number)).write_bytes(seed)
    with hostile_mcp.target(project) as target:
        atheris.Setup([sys.argv[0], corpus, *sys.argv[1:]], target)
        atheris.Fuzz()
