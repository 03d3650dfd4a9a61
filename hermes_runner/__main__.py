"""The `hermes-runner` and `hermes` commands."""

import contextlib
import importlib
import sys

from hermes_runner import coexistence


def hermes() -> None:
    """In Hermes Agent's environment this has replaced its launcher, and so must do that one's job."""
    if coexistence.has_hermes_agent() and not coexistence.is_our_command(sys.argv[1:]):
        sys.exit(importlib.import_module("hermes_cli.main").main())
    main()


def main() -> None:
    try:
        _start_launcher_early()
        from hermes_runner.cli.main import main as run_command

        sys.exit(run_command())
    except KeyboardInterrupt:
        sys.exit(130)


def _start_launcher_early() -> None:
    """Start the launcher now, so that it gets ready while this process is still importing."""
    words = {word.partition("=")[0] for word in sys.argv[1:]}
    if words & {"run", "serve", "tools", "toolsets"} and not words & {"--help", "-h", "--no-isolate", "--ray"}:
        from hermes_runner.backends import preload
        from hermes_sandbox.parent import launcher

        with contextlib.suppress(OSError):  # the runner tries again, and says what is wrong
            launcher.head_start.append(launcher.Launcher(preload.IMPORTS, preload.HEAVY_IMPORTS))


if __name__ == "__main__":
    main()
