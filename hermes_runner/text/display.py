"""rich, set up so that nothing is read as markup, and output is plain when piped. Import it only to show something."""

import sys

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from hermes_runner.text.printable import printable

_PIPED_WIDTH = 10_000  # a line that was wrapped or cut can't be found with grep


def console(stderr: bool = False) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    width = None if stream and stream.isatty() else _PIPED_WIDTH
    return Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


def plain(text: object, style: str = "") -> Text:
    return Text(printable(str(text)), style=style)


def table(*headings: str) -> Table:
    made = Table(box=box.SIMPLE_HEAD if sys.stdout.isatty() else None, pad_edge=False, show_edge=False)
    for heading in headings:
        made.add_column(heading, overflow="fold")
    return made


def show(*renderables: Text | Table | str) -> None:
    """Print to standard output, without the spaces that pad a table's last column."""
    out = console()
    with out.capture() as captured:
        for renderable in renderables:
            out.print(plain(renderable) if isinstance(renderable, str) else renderable)
    print("\n".join(line.rstrip(" ") for line in captured.get().split("\n")), end="", flush=True)
