"""Loads a file or a folder in tools/."""

from collections.abc import Callable, Mapping
from typing import Any

from hermes_runner.in_worker import importing


def load(setup: Mapping[str, Any], _: Callable[[str], None]) -> None:
    importing.import_tool_file(setup["name"], setup["path"])
