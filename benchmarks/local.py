"""`make bench`: ours beside its peers, interleaved in one run. `local.py [PART...]` runs only some parts.

Ours is confined, validated, limited and logged, as by default. A figure is the median of several rounds.
"""

import compileall
import contextlib
import os
import sys
import tempfile
from pathlib import Path

import confined_server
import many_calls
import notebook
import repository
import serving
import sessions
import starting

import calls
import gateway
import release
from hermes_runner.project.layout import BUILTIN_PROJECT

PARTS = [
    calls.warm,
    calls.warm_async,
    calls.fresh,
    calls.large,
    calls.after_a_crash,
    sessions.new_session,
    sessions.many_sessions,
    sessions.waiting_sessions,
    notebook.execute_code,
    calls.patterns,
    calls.full_home,
    release.against_release,
    many_calls.parallel,
    many_calls.side_by_side,
    many_calls.overload,
    gateway.with_a_secret,
    repository.in_a_repository,
    confined_server.confined_server,
    serving.over_http,
    serving.beside_a_large_request,
    starting.cold,
    starting.locked,
    starting.idle,
    starting.scale,
]


def main(chosen):
    # An editable installation has no bytecode yet, and its peers do.
    for package in ("hermes_runner", "sandbox", "tools"):
        compileall.compile_dir(BUILTIN_PROJECT / package, quiet=1)
    print("| Work | Ours | Peer | Result | Target | Met |\n|---|---|---|---|---|---|")
    for part in PARTS:
        if not chosen or part.__name__ in chosen:
            with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
                os.environ["HERMES_RUNNER_HOME"] = f"{folder}/state"
                part(Path(folder).resolve() / "project")


if __name__ == "__main__":
    main(sys.argv[1:])
