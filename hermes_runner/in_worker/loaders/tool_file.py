"""Loads a file or a folder in tools/."""

from collections.abc import Callable

from hermes_runner.in_worker import importing
from hermes_runner.protocol import setups


def load(setup: setups.Setup, _: Callable[[str], None]) -> None:
    importing.import_tool_file(
        setups.read(setups.CommonSetup, setup).name, setups.read(setups.ToolFileSetup, setup).path
    )
