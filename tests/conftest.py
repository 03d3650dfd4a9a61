import collections
import contextlib
import os
import signal
from pathlib import Path

import pytest

from hermes_runner.catalog.toolset_graph import custom_toolsets
from support import Project

# An entry of these lists is FILE, FILE::TEST or FILE::TEST[ROW], where FILE is a name without its folder.

# What `make test-core` runs: the tests that depend most on the versions of Python and of the dependencies.
CORE = {
    "test_broken_tools.py::test_log_has_the_line_where_the_tool_hung_or_crashed",
    "test_broken_tools.py::test_misdeed_in_a_call_costs_only_that_call",
    "test_broken_tools.py::test_unusable_result_is_an_error_and_keeps_the_worker",
    "test_coercion.py::test_handler_in_a_worker_gets_every_digit",
    "test_fresh.py::test_a_calls_children_end_with_it",
    "test_fresh.py::test_each_call_starts_as_the_import_left_things",
    "test_grants.py",
    "test_guards.py",
    "test_hostile_data.py::test_frame_that_would_decode_to_much_more_is_refused_in_bounded_memory",
    "test_hostile_data.py::test_replies_decode_the_same_in_any_pieces",
    "test_hostile_data.py::test_schema_that_names_draft_7_is_judged_by_it",
    "test_network.py",
    "test_readme.py::test_example_gives_what_it_shows",
    "test_runner.py::test_call_many_runs_side_by_side_and_keeps_order",
    "test_runner.py::test_cancelling_a_task_kills_its_worker",
    "test_runner.py::test_close_cancels_running_waiting_and_later_calls",
    "test_runner.py::test_invalid_arguments_say_what_is_wrong",
    "test_runner.py::test_numpy_works_under_the_default_limits",
    "test_runner.py::test_result_is_strict_json_and_json_passes_untouched",
    "test_runner.py::test_threads_and_tasks_share_one_queue_in_order_of_arrival",
    "test_runner.py::test_worker_gives_back_the_memory_of_large_calls",
    "test_sdk_client.py::test_it_lists_and_calls_the_chosen_tools[http-2026-07-28]",
    "test_sdk_client.py::test_it_lists_and_calls_the_chosen_tools[stdio-2025-11-25]",
    "test_sdk_client.py::test_large_arguments_meet_the_runners_limit_and_no_other[http]",
    "test_sync.py::test_versions_stay_until_upgrade",
    "test_trusted_modules.py",
    "test_web_extract.py::test_page_becomes_markdown_without_its_furniture",
}

# What `make test` leaves to `make test-slow`, besides the rows that the QUICK settings below leave out.
SLOW = {
    # Long waits, and long runs of generated input.
    "test_awkward_hosts.py::test_runner_works_in_a_host_that[interrupted_at_any_moment]",
    "test_connections.py::test_stalled_connections_are_dropped_and_a_call_that_takes_longer_is_not",
    "test_hostile_data.py::test_any_configuration_value_parses_or_is_refused_by_name",
    "test_hostile_data.py::test_any_json_crosses_the_wire_unchanged",
    "test_hostile_data.py::test_any_toolsets_value_resolves_or_is_refused",
    "test_hostile_data.py::test_quick_check_accepts_only_what_jsonschema_accepts",
    "test_print_config.py::test_the_snippet_starts_the_same_server",
    "test_requests.py::test_slow_and_abandoned_requests_are_dropped_and_hold_up_no_other",
    "test_server_failures.py::test_a_minutes_silence_is_waited_out",
    "test_server_failures.py::test_tries_run_out",
    "test_storm.py::test_short_storm_breaks_no_promise[30000]",
    "test_tutorial.py",
}

# Of a table of machines, the core has one row. It is the current user's, since another user may get another Python.
CORE_MACHINE = "root" if os.geteuid() == 0 else "no_namespaces"
QUICK_MACHINES = {CORE_MACHINE, "user_no_namespaces_abi1"}
# Transport and revision, where None is a choice that the test doesn't vary. Each of either is in one row.
QUICK_MCP_CLIENTS = {("stdio", "2025-11-25"), ("http", "2026-07-28"), ("http", None), (None, "2025-11-25")}
# In these folders a test with a project starts commands, and takes seconds. `make test` has the first of each file.
COMMAND_FOLDERS = {"agent", "authoring", "mcp_server"}
QUICK_COMMAND_TESTS = 1


def pytest_ignore_collect(collection_path, config):
    """Importing every test file would add seconds to each run of the core."""
    core_files = {entry.partition("::")[0] for entry in CORE}
    if config.option.markexpr == "core" and collection_path.suffix == ".py" and collection_path.name not in core_files:
        return True
    return None


@pytest.hookimpl(tryfirst=True)  # before -m selects by the marker
def pytest_collection_modifyitems(config, items):
    unmatched = CORE | SLOW
    command_tests = collections.Counter()
    for item in items:
        file = item.path.name
        names = {file, f"{file}::{item.originalname}", f"{file}::{item.name}"}
        row = item.callspec.params if hasattr(item, "callspec") else {}
        if names & CORE and row.get("site") in (None, CORE_MACHINE):
            item.add_marker("core")
        if names & SLOW or is_slow_row(item, row):
            item.add_marker("slow")
        elif item.path.parent.name in COMMAND_FOLDERS and "project" in item.fixturenames:
            command_tests[item.path] += 1
            if command_tests[item.path] > QUICK_COMMAND_TESTS:
                item.add_marker("slow")
        unmatched -= names
    if unmatched and collects_whole_suite(config):
        raise pytest.UsageError(f"tests/conftest.py lists names that match no test: {', '.join(sorted(unmatched))}")


def is_slow_row(item, row):
    folder = item.path.parent.name
    if "site" in row:
        return row["site"] not in QUICK_MACHINES
    if folder == "mcp_server" and row.keys() & {"transport", "revision"}:
        return (row.get("transport"), row.get("revision")) not in QUICK_MCP_CLIENTS
    return False


def collects_whole_suite(config):
    if config.option.markexpr == "core":
        return False
    if any(config.getoption(name, None) for name in ("ignore", "ignore_glob", "lf")):
        return False
    return any(Path(__file__).resolve().is_relative_to(Path(path).resolve()) for path in config.args)


def pytest_configure(config):
    config.addinivalue_line("markers", "core: run on every Python by `make test-core`; set from CORE in conftest.py")
    config.addinivalue_line("markers", "slow: run by `make test-slow`, and not by `make test`")
    # A shell's background job ignores Ctrl-C, and so would every command that the tests send it to.
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    # Likewise these, there and under nohup. Unlike SIG_IGN, a handler that does nothing isn't inherited.
    for number in (signal.SIGHUP, signal.SIGQUIT):
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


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
