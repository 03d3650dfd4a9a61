"""Says which dotenv files outside a sandbox's grants open as a comment. Nothing is read, so no guard depends on this.

Loaders look for one in the working folder, or in each folder above their caller's code, and crash on a refusal.
"""

import os

from hermes_sandbox.policy import Reach, is_within
from hermes_sandbox.protection import rules
from hermes_sandbox.protection.tables import Protection

STAND_IN = b"# This file holds secrets, so the sandbox hides it. This comment is not in the real file.\n"


def has_such_name(path: str) -> bool:
    name = os.path.basename(path)
    return rules.may_be_protected(name) and rules.by_name(f"/{name}") is Protection.DOTENV


def opens_as_comment(path: str, reach: Reach, cwd: str | None) -> bool:
    """A file beside the sandbox's own code is likely to be meant for it, so a refusal there names the grant."""
    if not has_such_name(path) or not os.path.exists(path) or os.path.isdir(path):
        return False
    folder, granted = os.path.realpath(os.path.dirname(path)), (*reach.read, *reach.write)
    if is_within(os.path.realpath(path), granted):
        return False
    if cwd and is_within(cwd, [folder]):
        return True
    return folder not in reach.listed and any(is_within(each, [folder]) for each in granted)
