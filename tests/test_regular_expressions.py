"""Early releases of Python 3.11, such as Debian 12's, match possessive quantifiers and atomic groups wrongly."""

import ast
import contextlib
import re
import warnings
from re import _parser

import pytest

from support import REPOSITORY

BROKEN = re.compile(r"\((POSSESSIVE_REPEAT|ATOMIC_GROUP),")


def strings(source):
    """Every literal, since a pattern may be put together far from where it is compiled."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.JoinedStr):
            yield "".join(part.value if isinstance(part, ast.Constant) else "1" for part in node.values)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str | bytes):
            yield node.value if isinstance(node.value, str) else node.value.decode("latin-1")


def is_affected(text):
    with contextlib.suppress(re.error), warnings.catch_warnings(action="ignore"):
        return bool(re.search(r"[*+?}]\+|\(\?>", text) and BROKEN.search(repr(_parser.parse(text))))
    return False


@pytest.mark.parametrize("source", ['r"(?:ab)*+"', 'rb"a?+"', 'rf"({x}){{1,{n}}}+"', '"(?>a)b"', '"(?x) (a | b++)"'])
def test_the_search_finds_each_form(source):
    assert any(map(is_affected, strings(source)))


def test_no_pattern_has_a_possessive_quantifier_or_an_atomic_group():
    folders = ("hermes_runner", "sandbox/hermes_sandbox", "tools", "examples")
    files = [file for folder in folders for file in (REPOSITORY / folder).rglob("*.py") if ".venv" not in file.parts]
    assert len(files) > 100
    assert [(file.name, text) for file in files for text in strings(file.read_bytes()) if is_affected(text)] == []
