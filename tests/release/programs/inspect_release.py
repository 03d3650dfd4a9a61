"""Prints the release's surface. It imports the release's internal modules, so their names here never change.

It reads a list of TOML values, and says which of them each configuration key takes.
"""

import contextlib
import json
import sys
import tomllib
from importlib.metadata import distribution

import click

import hermes_runner
from hermes_runner.cli.main import root
from hermes_runner.config.reader import SECTIONS
from hermes_runner.results import ErrorType


def commands(command, parent=None, words=()):
    context = click.Context(command, parent, **command.context_settings)
    options, arguments = {}, []
    for parameter in command.get_params(context):
        if isinstance(parameter, click.Argument):
            arguments.append({"required": parameter.required})
        elif not parameter.hidden:
            for name in parameter.opts + parameter.secondary_opts:
                options[name] = {"flag": parameter.is_flag, "choices": list(getattr(parameter.type, "choices", []))}
    is_group = isinstance(command, click.Group)
    yield {"words": words, "options": options, "arguments": arguments, "is_group": is_group}
    if is_group:
        for name in command.list_commands(context):
            yield from commands(command.get_command(context, name), context, (*words, name))


def accepted(parse):
    texts = []
    for text in candidates:
        with contextlib.suppress(ValueError):  # which TOML's own error is too
            parse(tomllib.loads(f"key = {text}")["key"])
            texts.append(text)
    return texts


candidates = json.load(sys.stdin)
surface = {
    "file": hermes_runner.__file__,
    "scripts": sorted(distribution("hermes-runner").entry_points.select(group="console_scripts").names),
    "commands": list(commands(root())),
    "sections": {name: {key: accepted(parse) for key, parse in keys.items()} for name, keys in SECTIONS.items()},
    "error_types": list(ErrorType),
}
print(json.dumps(surface))
