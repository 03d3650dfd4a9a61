"""Decides what a sandbox reads when it opens a file that may hold secrets."""

import os
from collections.abc import Callable

from hermes_sandbox.protection import credentials, dotenv, git
from hermes_sandbox.protection.tables import Protection


class Hidden(Exception):
    """The file is a secret, and nothing can stand in for it."""


def instead_of(
    path: str, protection: Protection, read: Callable[[int], bytes], key: bytes, is_git: Callable[[], bool]
) -> bytes | None:
    """What is read in place of the file, or None for the file itself. `read` takes the most bytes that it may give."""
    if protection is Protection.GIT_LOG:
        log = read(git.MAX_LOG)
        without_tokens = credentials.hidden_in_log(log)
        return None if without_tokens == log else without_tokens
    # git stops at an included file that it can't read, and never commits one from its own folder.
    is_included = protection is Protection.SECRET_WITH_TOKEN and os.path.dirname(path).endswith("/.git")
    if protection is Protection.GIT_CONFIG or is_included:
        config = read(git.MAX_CONFIG)
        without_tokens = credentials.hidden(config, key)
        return None if without_tokens == config else without_tokens
    if protection is Protection.SECRET_WITH_TOKEN and not credentials.has_token(read(git.MAX_CONFIG)):
        return None
    if is_git():  # It would commit a stand-in.
        if git.is_tracked_as_it_is(path, read(git.MAX_CONFIG)):
            return None
    elif protection is Protection.DOTENV:
        return dotenv.STAND_IN
    raise Hidden
