"""Printing for people: fitted to a terminal, and whole and plain in a pipe."""

import os
import textwrap
from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from workrail_actors.text import printable

# Text, or text and its style.
Cell = str | tuple[str, str]

_GAP = 2


class Screen:
    """All text is made printable here, so it may come from anyone."""

    def __init__(self) -> None:
        # Under NO_COLOR, rich would still send bold and dim.
        plain = bool(os.environ.get("NO_COLOR"))
        self._console = Console(highlight=False, color_system=None if plain else "auto")

    def line(self, *cells: Cell) -> None:
        """Never cut or broken, so that a command or a path can be copied."""
        self._console.print(Text.assemble(*map(_safe, cells)), soft_wrap=True)

    def heading(self, title: str) -> None:
        self.line()
        self.line((title, "bold"))

    def commands(self, commands: Sequence[str], indent: int = 2) -> None:
        for command in commands:
            self.line(" " * indent, (command, "cyan"))

    def rows(self, rows: Sequence[Sequence[Cell]], indent: int = 2) -> None:
        """Aligned columns. A terminal cuts the last at its edge."""
        table = [[_safe(cell) for cell in row] for row in rows]
        widths = [max(cell.cell_len for cell in column) for column in zip(*table, strict=True)]
        for row in table:
            line = Text(" " * indent)
            for cell, width in zip(row, widths, strict=True):
                if width:
                    line.append(cell).append(" " * (width - cell.cell_len + _GAP))
            self._print_cut(line)

    def cut(self, *cells: Cell) -> None:
        """One line, which a terminal cuts at its edge."""
        self._print_cut(Text.assemble(*map(_safe, cells)))

    def _print_cut(self, line: Text) -> None:
        line.rstrip()
        if self._console.is_terminal:
            line.truncate(self._console.width, overflow="ellipsis")
        self._console.print(line, soft_wrap=True)

    def prose(self, text: str, *lead: Cell, indent: int = 2, style: str = "") -> None:
        """Wrapped at spaces in a terminal, and hanging to the right of `lead`."""
        first = Text.assemble(" " * indent, *map(_safe, lead))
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


def _safe(cell: Cell) -> Text:
    text, style = (cell, "") if isinstance(cell, str) else cell
    return Text.assemble((printable(text).replace("\n", " ").replace("\t", " "), style))
