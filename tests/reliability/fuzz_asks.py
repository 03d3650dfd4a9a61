"""`make fuzz`: `fuzz_asks.py [libFuzzer's options]`, with tests/ in PYTHONPATH."""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["hermes_runner", "reliability"]):
    from reliability import hostile_asks

with tempfile.TemporaryDirectory() as corpus, hostile_asks.fuzz_target() as target:
    for number, seed in enumerate(hostile_asks.SEEDS):
        Path(corpus, str(number)).write_bytes(seed)
    atheris.Setup([sys.argv[0], corpus, *sys.argv[1:]], target)
    atheris.Fuzz()
