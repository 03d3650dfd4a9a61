"""The `hermes_runner` fixture. Every pytest run in this environment imports this, so the runner waits for first use."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from hermes_runner.runner import Runner

_LOG_SHOWN = 50  # records


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "hermes_runner(**keywords): what the hermes_runner fixture passes to Runner")


@pytest.fixture
def hermes_runner(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Iterator["Runner"]:
    """A Runner with every toolset of the project that holds the test. Each test gets new workers and empty homes.

    `@pytest.mark.hermes_runner(timeout="5s")` passes keywords to Runner. A failing test shows the runner's log.
    """
    from hermes_runner.cli.log_view import describe
    from hermes_runner.errors import RunnerError
    from hermes_runner.project import state
    from hermes_runner.runner import Runner
    from hermes_runner.telemetry import log_file

    keywords: dict[str, Any] = {"project": _project_around(request.path)}
    for marker in reversed(list(request.node.iter_markers("hermes_runner"))):
        if marker.args:
            pytest.fail('The hermes_runner marker takes only keywords, such as toolsets=["my_tools"].', pytrace=False)
        keywords |= marker.kwargs
    # Tests mustn't touch what the tools keep in real use, but they do need the packages that were synced.
    own = state.StateFolder(tmp_path_factory.mktemp("hermes-runner"))
    if synced := next((path for each in state.readable() if (path := each.root / "packages").is_dir()), None):
        (own.root / "packages").symlink_to(synced)
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("HERMES_RUNNER_HOME", str(own.root))
            runner = Runner(**keywords)
    except RunnerError as error:
        raise pytest.fail.Exception(str(error), pytrace=False) from None
    with runner:
        yield runner
    log = log_file.latest(sorted(own.logs.glob("*.jsonl"))[-1:], _LOG_SHOWN, lambda _: True)
    request.node.add_report_section("teardown", "hermes-runner log", "\n".join(map(describe, log)))


def _project_around(test: Path) -> Path | None:
    """The project that holds the test. With None, the usual rule applies: $HERMES_PROJECT or the current folder."""
    marks = ("hermes.toml", "toolsets.py")
    return next((folder for folder in test.parents if any((folder / mark).exists() for mark in marks)), None)
