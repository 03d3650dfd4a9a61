"""`make fuzz`: `fuzz.py [libFuzzer's options]`."""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["hermes_sandbox", "properties"]):
    import properties

with tempfile.TemporaryDirectory() as corpus:
    for number, seed in enumerate(properties.SEEDS):
        Path(corpus, str(number)).write_bytes(seed)
    atheris.Setup([sys.argv[0], corpus, *sys.argv[1:]], properties.fuzz)
    atheris.Fuzz()
