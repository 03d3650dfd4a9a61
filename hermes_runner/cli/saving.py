"""`--save`: writes a result's files into one folder, as new files only."""

import collections
import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import click

from hermes_runner.errors import ConfigError, RunnerError
from hermes_runner.results.attachments import Attachment
from hermes_runner.results.outcome import Outcome
from hermes_runner.text.printable import printable

_MOST_FILES = 1000
_STILL_THERE = "The whole result is on standard output."


@contextlib.contextmanager
def opened(path: Path) -> Iterator["Folder"]:
    """Open the folder before the call, so that a mistake costs no work and a tool can't swap in a link."""
    try:
        with contextlib.suppress(FileExistsError):  # opening it will say what is wrong
            path.mkdir(parents=True)
        descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    except OSError as error:
        raise ConfigError(f"--save can't use {path}: {error.strerror}. Name another folder.") from None
    try:
        if not os.access(path, os.W_OK | os.X_OK):
            raise ConfigError(f"--save can't write in {path}. Name another folder.")
        yield Folder(path, descriptor)
    finally:
        os.close(descriptor)


class Folder:
    def __init__(self, path: Path, descriptor: int) -> None:
        self._path = path
        self._descriptor = descriptor
        self._tries: collections.Counter[str] = collections.Counter()

    def save(self, outcome: Outcome) -> int:
        """Returns how many files the result had."""
        files = [part for part in outcome.parts if isinstance(part, Attachment)]
        if len(files) > _MOST_FILES:
            raise RunnerError(f"--save takes up to {_MOST_FILES} files, and there are {len(files)}. {_STILL_THERE}")
        for file in files:
            try:
                name = self._write(file)
            except OSError as error:
                raise RunnerError(
                    f"{self._path / file.name} can't be saved: {error.strerror}. {_STILL_THERE}"
                ) from None
            click.echo(printable(f"Saved {self._path / name}"), err=True)
        return len(files)

    def _write(self, file: Attachment) -> str:
        name, descriptor = self._create(file.name)
        try:
            with open(descriptor, "wb") as stream:
                stream.write(file.data)
        except BaseException:
            os.unlink(name, dir_fd=self._descriptor)  # a part mustn't pass for the whole
            raise
        return name

    def _create(self, wanted: str) -> tuple[str, int]:
        """O_EXCL refuses whatever has the name already, even a link that leads nowhere."""
        stem, suffix = os.path.splitext(wanted)
        while True:
            self._tries[wanted] += 1
            name = wanted if self._tries[wanted] == 1 else f"{stem}-{self._tries[wanted]}{suffix}"
            with contextlib.suppress(FileExistsError):
                return name, os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=self._descriptor)
