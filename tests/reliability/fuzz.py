"""`make fuzz`: `fuzz.py frames|replies [libFuzzer's options]`, with tests/ in PYTHONPATH."""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["hermes_sandbox", "hermes_runner", "reliability"]):
    from reliability import fuzz_targets

with tempfile.TemporaryDirectory() as corpus:
    for number, seed in enumerate(fuzz_targets.seeds()):
        Path(corpus, str(number)).write_bytes(seed)
    atheris.Setup([sys.argv[0], corpus, *sys.argv[2:]], fuzz_targets.BY_NAME[sys.argv[1]])
    atheris.Fuzz()
