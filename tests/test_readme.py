"""The README's example, and the links between the docs."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *ROOT.glob("examples/*/README.md")]


def test_example_gives_what_it_shows(project):
    readme = (ROOT / "README.md").read_text()
    tool, program = re.findall(r"```python\n(.*?)```", readme, re.DOTALL)
    [(command, shown)] = re.findall(r"^\$ hermes (.*)\n(.*\n)", readme, re.MULTILINE)
    project.write("tools/word_count.py", tool)

    def python(*arguments):
        return subprocess.run([sys.executable, *arguments], cwd=project.path, capture_output=True, text=True)

    called = python("-m", "hermes_runner", *shlex.split(command))
    assert (called.stdout, called.stderr) == (shown, "")
    assert python("-c", program).stdout.endswith('{"words": 2}\n')


def test_reliability_page_names_tests_that_exist():
    named = re.findall(r"`([\w/]+\.py)::(\w+)`", (ROOT / "docs/reliability.md").read_text())

    assert named
    assert [name for file, name in named if f"def {name}(" not in (ROOT / "tests" / file).read_text()] == []


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)
