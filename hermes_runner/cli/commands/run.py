"""`hermes run`: one call, a stream of calls, or a console."""

import sys
from pathlib import Path

import click

from hermes_runner import textfiles
from hermes_runner.cli import completion, options, output


@click.command("run")
@options.runner_options
@click.option(
    "--call", "tool", metavar="NAME", shell_complete=completion.tools, help="Make one call, and print only its result."
)
@click.option("--args", "arguments", metavar="JSON", help="Its arguments: JSON, @FILE, or - for standard input.")
@click.option("--jsonl", is_flag=True, help='Read {"id", "name", "arguments"} lines; write {"id", "result"} lines.')
@click.option("--jobs", type=click.IntRange(1, 4096), metavar="N", help="With --jsonl: calls under way at once.")
def command(tool: str | None, arguments: str | None, jsonl: bool, jobs: int | None) -> int:
    """Call tools: once, from a stream, or by hand in a console.

    \b
    Examples:
      hermes run --toolset text_processing --isolate --call word_count --args '{"text": "a b"}'
      hermes run --toolset text_processing --jsonl --jobs 4 < calls.jsonl
    """
    if tool is not None and jsonl:
        raise click.UsageError("--call and --jsonl are different ways to run. Choose one.")
    if arguments is not None and tool is None:
        raise click.UsageError("--args needs --call NAME, to say which tool they are for.")
    if jobs and not jsonl:
        raise click.UsageError("--jobs needs --jsonl.")
    text = _read_arguments(arguments)
    out = output.reserve_stdout()
    runner = options.open_runner()
    if tool is not None:
        outcome = runner.outcome(tool, text)
        output.show_outcome(outcome, out)
        return int(outcome.failed)
    if jsonl:
        from hermes_runner.cli.jsonl import stream

        stream(runner, jobs, out)
    else:
        from hermes_runner.cli.console import Console

        Console(runner, out).run()
    return 0


def _read_arguments(given: str | None) -> str | None:
    if given == "-":
        return textfiles.decode(sys.stdin.buffer.read(), "Standard input")
    if given and given.startswith("@"):
        return textfiles.read(Path(given[1:]).expanduser())
    return given
