"""`hermes run`: a conversation, one call, a stream of calls, or a console."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

import click

from hermes_runner.cli import approval_prompt, completion, options, output, progress_view
from hermes_runner.cli.arguments import read_arguments
from hermes_runner.errors import ConfigError

if TYPE_CHECKING:
    from hermes_runner.runner import Runner

_MAX_TURNS = 25


@click.command("run")
@click.argument("prompt", required=False)
@options.runner_options
@click.option("--model", metavar="NAME", help="Default: name under [model] in hermes.toml, else $OPENAI_MODEL.")
@click.option("--base-url", metavar="URL", help="Its server. Default: base_url under [model], else $OPENAI_BASE_URL.")
@click.option(
    "--max-turns", type=click.IntRange(1), metavar="N", help=f"Model replies for each prompt. Default: {_MAX_TURNS}."
)
@click.option(
    "--call", "tool", metavar="NAME", shell_complete=completion.tools, help="Make one call, and print only its result."
)
@click.option("--args", "arguments", metavar="JSON", help="Its arguments: JSON, @FILE, or - for standard input.")
@click.option(
    "--save", type=click.Path(file_okay=False), metavar="DIR", help="Save the files that it returns in this folder."
)
@click.option("--jsonl", is_flag=True, help='Read {"id", "name", "arguments"} lines; write {"id", "result"} lines.')
@click.option("--jobs", type=click.IntRange(1, 4096), metavar="N", help="With --jsonl: calls under way at once.")
def command(
    prompt: str | None,
    model: str | None,
    base_url: str | None,
    max_turns: int | None,
    tool: str | None,
    arguments: str | None,
    save: str | None,
    jsonl: bool,
    jobs: int | None,
) -> int:
    """Have a model answer PROMPT with the tools, or call them yourself.

    Without PROMPT the conversation is interactive. With no model set up, it is a console that calls tools by hand.

    \b
    Examples:
      hermes run --toolset text_processing --isolate "Count the words in: the quick brown fox"
      hermes run --toolset text_processing --isolate --call word_count --args '{"text": "a b"}'
      hermes run --toolset text_processing --jsonl --jobs 4 < calls.jsonl
    """
    if tool is not None and jsonl:
        raise click.UsageError("--call and --jsonl are different ways to run. Choose one.")
    if arguments is not None and tool is None:
        raise click.UsageError("--args needs --call NAME, to say which tool they are for.")
    if save is not None and tool is None:
        raise click.UsageError("--save needs --call NAME, to say whose files to save.")
    if save == "":
        raise click.UsageError("--save needs a folder's name. For the current folder, use --save .")
    if jobs and not jsonl:
        raise click.UsageError("--jobs needs --jsonl.")
    if (tool is not None or jsonl) and (prompt is not None or model or base_url or max_turns):
        raise click.UsageError(
            "--call and --jsonl use no model, so they take no prompt, --model, --base-url or --max-turns. "
            "A call's arguments go in --args."
        )
    if prompt is not None and not prompt.strip():
        raise click.UsageError("The prompt is empty. Leave it out for an interactive conversation.")
    text = read_arguments(arguments)
    out = output.reserve_stdout()
    if base_url:
        from hermes_runner.project import reserved_ports

        reserved_ports.reserve(base_url)
    runner = options.open_runner()
    if tool is not None:
        return _call(runner, out, tool, text, save)
    if jsonl:
        from hermes_runner.cli.jsonl import stream

        stream(runner, jobs, out)
    else:
        _talk(runner, out, prompt, model, base_url, max_turns)
    return 0


def _call(runner: "Runner", out: TextIO, tool: str, arguments: str | None, save: str | None) -> int:
    from hermes_runner.calls.caller import Caller

    folder = None
    if save:
        from hermes_runner.cli import saving

        folder = click.get_current_context().with_resource(saving.opened(Path(os.path.expanduser(save))))
    with progress_view.showing(tool, in_place=runner.isolated) as on_progress:  # it would draw over a debugger
        caller = Caller(on_progress=on_progress, approver=approval_prompt.approver(), wants_output=True)
        outcome = runner.outcome(tool, arguments, caller)
    output.show_outcome(outcome, out)
    if folder and not folder.save(outcome) and not outcome.failed:
        options.warn(f"{tool} returned no file, so nothing was saved.")
    return int(outcome.failed)


def _talk(
    runner: "Runner", out: TextIO, prompt: str | None, model: str | None, base_url: str | None, max_turns: int | None
) -> None:
    from hermes_runner.agent import endpoint

    def find() -> endpoint.Endpoint | None:
        return endpoint.find(runner.settings, model, base_url)

    if found := find():
        from hermes_runner.cli.chat import Chat

        with Chat(runner, found, find, max_turns or _MAX_TURNS, out) as chat:
            if prompt:
                chat.answer(prompt)
            else:
                chat.converse()
    elif prompt or max_turns:
        raise ConfigError(f"No model is set up. {endpoint.HOW_TO_SET_UP}")
    else:
        from hermes_runner.cli.console import Console

        Console(runner, out).run()
