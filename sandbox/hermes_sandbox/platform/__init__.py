"""Trusted. All that differs between operating systems. The choice is made here, and nowhere else.

`linux` and `portable` each have a module `process_table`, which the parent and the keeper both use, and a module
`confinement`, which only the launcher's side imports. `interface` says what they must offer.
"""

import os
import sys

from hermes_sandbox.platform.interface import Confiner, ProcessTable

# The tests imitate other systems with this. It enforces nothing less in strict mode, where nothing then runs.
PORTABLE_VARIABLE = "HERMES_RUNNER_PORTABLE"

_IS_LINUX = sys.platform == "linux" and not os.environ.get(PORTABLE_VARIABLE)

STATE_HOME = "~/Library/Application Support" if sys.platform == "darwin" else "~/.local/state"


def process_table() -> ProcessTable:
    if _IS_LINUX:
        from hermes_sandbox.platform.linux import process_table as linux

        return linux
    from hermes_sandbox.platform.portable import process_table as portable

    return portable


def confiner() -> Confiner:
    if _IS_LINUX:
        from hermes_sandbox.platform.linux import confinement as linux

        return linux
    from hermes_sandbox.platform.portable import confinement as portable

    return portable
