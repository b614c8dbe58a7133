"""Output that needs no layout, and so does not wait for rich to be imported."""

import json
from pathlib import Path

import click

from workrail_actors.text import one_line, printable
from workrail_actors.views.json_records import as_record


def say(text: str, *, err: bool = False) -> None:
    """The text may come from anyone."""
    click.echo(printable(text), err=err)


def print_json(value: object) -> None:
    click.echo(json.dumps(as_record(value), indent=2))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def from_home(path: Path | str) -> str:
    path, home = Path(path), Path.home()
    return one_line(f"~/{path.relative_to(home)}" if home in path.parents else str(path))
