"""Printing to the terminal or a pipe.

Only `Screen` uses rich, and imports it when one is created, so plain output starts quickly.
"""

import json
import os
import textwrap
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from workrail_actors.events.format import Cell
from workrail_actors.text import one_line, printable
from workrail_actors.views.json_records import as_record

if TYPE_CHECKING:
    from rich.text import Text

_COLUMN_GAP = 2


def say(text: str, *, err: bool = False) -> None:
    """Print a line with its control characters escaped, so the text may be untrusted."""
    click.echo(printable(text), err=err)


def warn(*warnings: str) -> None:
    for warning in warnings:
        say(f"warning: {warning}", err=True)


def print_json(value: object) -> None:
    click.echo(json.dumps(as_record(value), indent=2))


def short_path(path: Path | str) -> str:
    """The path with the home folder written as `~`."""
    path, home = Path(path), Path.home()
    return one_line(f"~/{path.relative_to(home)}" if home in path.parents else str(path))


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Each row as a line, with the cells in columns."""
    return ["".join(row).rstrip() for row in _padded(rows)]


def _padded(rows: Sequence[Sequence[str]], width_of: Callable[[str], int] = len) -> list[list[str]]:
    """Pad each cell so that the joined rows form columns. An empty column takes no room."""
    widths = [max(map(width_of, column)) for column in zip(*rows, strict=True)]
    return [
        [
            text + " " * (width - width_of(text) + _COLUMN_GAP) if width else ""
            for text, width in zip(row, widths, strict=True)
        ]
        for row in rows
    ]


class Screen:
    """Styled output: fitted to the width of a terminal, and complete and plain in a pipe.

    Control characters are escaped here, so the text may be untrusted.
    """

    def __init__(self) -> None:
        from rich.console import Console

        # Under NO_COLOR, rich would still send bold and dim.
        plain = bool(os.environ.get("NO_COLOR"))
        self._console = Console(highlight=False, color_system=None if plain else "auto")

    def line(self, *cells: Cell) -> None:
        """Print a line that is never cut or wrapped, so that a command or a path can be copied."""
        self._console.print(_styled(cells), soft_wrap=True)

    def heading(self, title: str) -> None:
        self.line()
        self.line((title, "bold"))

    def commands(self, commands: Sequence[str], indent: int = 2) -> None:
        for command in commands:
            self.line(" " * indent, (command, "cyan"))

    def rows(self, rows: Sequence[Sequence[Cell]], indent: int = 2) -> None:
        """Print aligned columns. In a terminal, each row is cut at the right edge."""
        from rich.cells import cell_len

        table = [[_escaped(cell) for cell in row] for row in rows]
        padded = _padded([[text for text, _ in row] for row in table], cell_len)
        for texts, row in zip(padded, table, strict=True):
            self.cut(" " * indent, *zip(texts, (style for _, style in row), strict=True))

    def cut(self, *cells: Cell) -> None:
        """Print a line. In a terminal, it is cut at the right edge."""
        line = _styled(cells)
        line.rstrip()
        if self._console.is_terminal:
            line.truncate(self._console.width, overflow="ellipsis")
        self._console.print(line, soft_wrap=True)

    def prose(self, text: str, *prefix: Cell, indent: int = 2, style: str = "") -> None:
        """Print text to the right of `prefix`. In a terminal, it wraps with a hanging indent."""
        from rich.text import Text

        first = _styled([" " * indent, *prefix])
        lines = printable(text.replace("\r\n", "\n").strip("\n")).split("\n")
        if self._console.is_terminal:
            wrapper = textwrap.TextWrapper(
                max(self._console.width - first.cell_len, 20),
                break_long_words=False,
                break_on_hyphens=False,
            )
            lines = [part for line in lines for part in wrapper.wrap(line) or [""]]
        for number, line in enumerate(lines):
            whole = Text.assemble(" " * first.cell_len if number else first, (line, style))
            whole.rstrip()
            self._console.print(whole, soft_wrap=True)


def _styled(cells: Iterable[Cell]) -> "Text":
    from rich.text import Text

    return Text.assemble(*map(_escaped, cells))


def _escaped(cell: Cell) -> tuple[str, str]:
    text, style = (cell, "") if isinstance(cell, str) else cell
    return printable(text).replace("\n", " ").replace("\t", " "), style
