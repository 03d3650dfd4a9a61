"""Reads a list of texts for hermes.toml, and prints the error for each, or null."""

import json
import sys
from pathlib import Path

from hermes_runner import ConfigError, get_toolset_info


def error_for(text):
    Path("hermes.toml").write_text(text)
    try:
        get_toolset_info("text_processing")
    except ConfigError as error:
        return str(error)
    finally:
        Path("hermes.toml").unlink()
    return None


print(json.dumps([error_for(text) for text in json.load(sys.stdin)]))
