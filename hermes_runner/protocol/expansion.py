"""`~` and `${NAME}` in a `command` or in `set_env`.

The runner expands `~`. A command's variables are expanded by its worker, from the environment that the sandbox has
anyway. So their values are in nothing that the runner pins, logs or shows, and each session's worker has its own.
"""

import os
import re
from collections.abc import Mapping, Sequence

_REFERENCE = re.compile(r"\$\$\{|\$\{(?:(?P<name>[A-Za-z_]\w*)(?::-(?P<default>[^{}]*))?\})?", re.ASCII)
_ESCAPED = "$${"
_HOME = re.compile(r"\A(--?[\w-]+=|\$\{\w+:-)?~(?=/|\}|\Z)")
_SHELLS = ("sh", "bash", "dash", "zsh")


def names(template: str, required: bool = False) -> list[str]:
    """The variables that it uses, or only those that have no default. Raises ValueError for any other `${`."""
    references = [found for found in _REFERENCE.finditer(template) if found[0] != _ESCAPED]
    if not all(found["name"] for found in references):
        raise ValueError("a ${ must start ${NAME} or ${NAME:-default}. For those two characters themselves, write $${")
    return [found["name"] for found in references if not required or found["default"] is None]


def expand(template: str, variables: Mapping[str, str]) -> str:
    """As in a shell, an empty value gives the default, and a value is not expanded again."""

    def value(found: re.Match[str]) -> str:
        return (variables.get(found["name"]) or found["default"] or "") if found["name"] else "${"

    return _REFERENCE.sub(value, template)


def literal(text: str) -> str:
    """The template that expands to this text."""
    return text.replace("${", _ESCAPED)


def with_home(template: str) -> str:
    """A `~` is the user's home at the start of a word, of an option's value or of a default."""
    return _HOME.sub(lambda found: (found[1] or "") + literal(os.path.expanduser("~")), template)


def templates(command: Sequence[str]) -> list[str]:
    """A shell's script is left for the shell, which has the same variables. A value pasted in would run as code."""
    words = list(command)
    if words and os.path.basename(words[0]) in _SHELLS:
        script = next((place + 1 for place, word in enumerate(words[:-1]) if re.fullmatch(r"-[a-z]*c", word)), None)
        if script:
            words[script] = literal(words[script])
    return words


def set_variables(set_env: Mapping[str, str], granted: Mapping[str, str]) -> dict[str, str]:
    """What `set_env` comes to. An entry that needs an unset variable is left unset, as that variable is."""
    return {
        name: expand(_with_homes(name, template), granted)
        for name, template in set_env.items()
        if all(needed in granted for needed in names(template, required=True))
    }


def _with_homes(name: str, template: str) -> str:
    if name.endswith("PATH"):
        return os.pathsep.join(map(with_home, with_home(template).split(os.pathsep)))
    return with_home(template)
