import contextlib
import os
import signal
from pathlib import Path

import pytest

from hermes_runner.catalog.toolset_graph import custom_toolsets
from support import Project

# What `make test-core` runs: the files and tests that depend most on the versions of Python and of the dependencies.
CORE = {
    "test_broken_tools.py",
    "test_fresh.py",
    "test_grants.py",
    "test_guards.py",
    "test_network.py",
    "test_runner.py",
    "test_any_json_crosses_the_wire_unchanged",
    "test_example_gives_what_it_shows",
    "test_frame_that_would_decode_to_much_more_is_refused_in_bounded_memory",
    "test_it_lists_and_calls_the_chosen_tools",
    "test_large_arguments_meet_the_runners_limit_and_no_other",
    "test_page_becomes_markdown_without_its_furniture",
    "test_schema_that_names_draft_7_is_judged_by_it",
    "test_versions_stay_until_upgrade",
}
# Of a table of machines, the core has one row. It is the current user's, since another user may get another Python.
CORE_MACHINE = "root" if os.geteuid() == 0 else "no_namespaces"


@pytest.hookimpl(tryfirst=True)  # before -m selects by the marker
def pytest_collection_modifyitems(config, items):
    matched = set()
    for item in items:
        names = CORE & {item.path.name, item.originalname}
        machine = item.callspec.params.get("site") if hasattr(item, "callspec") else None
        if names and machine in (None, CORE_MACHINE):
            item.add_marker("core")
            matched |= names
    if matched != CORE and collects_whole_suite(config):
        missing = ", ".join(sorted(CORE - matched))
        raise pytest.UsageError(f"CORE in tests/conftest.py lists names that match no collected test: {missing}")


def collects_whole_suite(config):
    if any(config.getoption(name, None) for name in ("ignore", "ignore_glob", "lf")):
        return False
    return any(Path(__file__).resolve().is_relative_to(Path(path).resolve()) for path in config.args)


def pytest_configure(config):
    config.addinivalue_line("markers", "core: run on every Python by `make test-core`; set from CORE in conftest.py")
    # A shell's background job ignores Ctrl-C, and so would every command that the tests send it to.
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def state_folder(tmp_path_factory, monkeypatch):
    """Each test has its own, and none of the developer's settings."""
    folder = tmp_path_factory.mktemp("state")
    monkeypatch.setenv("HERMES_RUNNER_HOME", str(folder))
    for name in ("HERMES_PROJECT", "OPENAI_API_KEY", "OPENAI_BASE_URL", "OPENAI_MODEL", "SEARXNG_URL"):
        monkeypatch.delenv(name, raising=False)
    yield folder
    custom_toolsets.clear()


@pytest.fixture
def project(tmp_path):
    with contextlib.closing(Project(tmp_path / "project")) as made:
        yield made
