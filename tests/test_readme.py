"""The examples and links in the README and the docs. Pages that say what to type are in authoring/test_tutorial.py."""

import re
import shlex
import subprocess
import sys
import tomllib
from itertools import takewhile
from pathlib import Path

import click
import pytest

from hermes_runner.cli.main import root
from hermes_runner.config.reader import load
from support import call

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md")), *ROOT.glob("examples/*/README.md")]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.slow
@pytest.mark.core
def test_example_gives_what_it_shows(project):
    tool, program = blocks("README.md", "python")
    examples = re.findall(r"^\$ hermes (.*)\n(.*\n)", "".join(blocks("README.md", "console")), re.MULTILINE)
    project.write("tools/word_count.py", tool)

    def python(*arguments):
        return subprocess.run([sys.executable, *arguments], cwd=project.path, capture_output=True, text=True)

    called = [python("-m", "hermes_runner", *shlex.split(command)) for command, _ in examples]
    assert [(each.stdout, each.stderr) for each in called] == [(shown, "") for _, shown in examples] != []
    assert python("-c", program).stdout.endswith('{"words": 2}\n')


@pytest.mark.slow
def test_opening_configuration_starts_a_runner_with_every_toolset(project, monkeypatch):
    monkeypatch.setenv("TICKET_TOKEN", "example-token")
    project.configure(*blocks("README.md", "toml"))
    project.tool("tickets")

    assert call(project.runner(toolsets=None), "tickets", {"id": 7}) == {"id": 7}


@pytest.mark.slow
def test_session_example_uses_the_upload_and_records_the_call(project):
    project.configure(*blocks("docs/sessions.md", "toml"))
    project.write(
        "tools/tickets.py",
        """
        from hermes_runner import tool

        @tool(toolset="support")
        def ticket_attach(id, path): return open(path).read()

        @tool(toolset="support")
        def ticket_delete(id): return id
        """,
    )
    [example] = blocks("docs/sessions.md", "python")
    before = "from hermes_runner import Runner\nask_on_slack = lambda *_: True\n"
    before += "def save_record(record): print(*map(record.get, ['session', 'approval', 'outcome']))\n"
    after = "class Alice: id, token = 'alice', 'example-token'\nresult = handle_request(Alice, b'pixels')\n"
    after += "runner.call('ticket_delete', {'id': 7}, session_id='alice')\nrunner.close()\nprint(result)"

    printed, _ = project.start("-c", before + example + after, command=[sys.executable]).communicate(timeout=100)

    assert "alice approved ok\n" in printed and "pixels" in printed


def test_file_example_returns_its_files(project):
    [example] = [block for block in blocks("docs/writing-tools.md", "python") if "File(" in block]
    project.write("tools/report.py", example)
    project.write("chart.png", b"\x89PNG")
    project.configure('[sandbox.report]\nread = ["chart.png"]')

    parts = call(project.runner(["report"]), "report")["content"]

    assert [part["type"] for part in parts] == ["text", "file", "image_url"]


@each_page
def test_configurations_load_and_python_compiles(page, project):
    section = ""
    for block in blocks(page, "toml"):
        # A block with no heading continues the section before it.
        section = block if re.search(r"(?m)^\[", block) else section + block
        load(project.path, tomllib.loads(section))
    for block in blocks(page, "python"):
        compile(block, str(page), "exec")


def command_lines(page):
    """The arguments of each `hermes` command in a page's blocks, without comments and redirections."""
    typed = re.findall(r"(?m)^\$ (.*)", "".join(blocks(page, "console")))
    scripts = "".join(blocks(page, "(?:sh|ini)")).replace("\\\n", " ").splitlines()
    for line in typed + scripts:
        if found := re.match(r"(?:\S*/)?hermes(?:-runner)? (.*)", line):
            yield list(takewhile(lambda word: word not in ("<", ">", "|", "&"), shlex.split(found[1], comments=True)))


def find_command(words):
    command = root()
    while isinstance(command, click.Group) and words and not words[0].startswith("-"):
        name, *words = words
        command = command.get_command(click.Context(command), name)
        assert command, f"there is no command {name}"
    return command, words


@each_page
def test_commands_parse(page):
    for words in command_lines(page):
        command, arguments = find_command(words)
        # Values aren't converted, since the files that they name don't exist here.
        _, extra, _ = command.make_parser(click.Context(command)).parse_args(arguments)
        assert extra == [], words
    # A command in a sentence may be incomplete, so only its names are checked.
    for line in re.findall(r"`hermes ([^`]+)`", page.read_text("utf-8")):
        command, arguments = find_command(line.split())
        known = {name for option in command.get_params(click.Context(command)) for name in option.opts}
        assert {word for word in arguments if re.match(r"--?\w", word)} <= known, line


def assert_leads_somewhere(target, anchor):
    assert target.exists()
    if anchor:
        headings = re.findall(r"(?m)^#+ (.*)", re.sub(r"(?s)```.*?```", "", target.read_text("utf-8")))
        assert anchor in {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        assert_leads_somewhere(page.parent / path if path else page, anchor)


def test_pages_that_the_code_names_exist():
    folders = ("hermes_runner", "sandbox", "tools", "examples", "benchmarks", "tests", ".ci")
    files = [file for folder in folders for file in (ROOT / folder).rglob("*") if file.suffix != ".pyc"]
    text = "".join(file.read_text("utf-8", errors="replace") for file in files if file.is_file())
    named = set(re.findall(r"(?<![\w/])(docs/[\w/-]+\.md)#?([\w-]*)", text))

    assert named
    for path, anchor in named:
        assert_leads_somewhere(ROOT / path, anchor)
