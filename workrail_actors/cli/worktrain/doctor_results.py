"""What the checks of `worktrain doctor` report."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

Level = Literal["ok", "warning", "failed"]
# What a check yields. One that cannot continue raises UserError, which counts as a failure.
Results = Iterator[tuple[Level, str]]


@dataclass(frozen=True, slots=True)
class Diagnosis:
    """One line of the report. The field names are the keys of its JSON."""

    area: str
    verdict: Level
    message: str  # for a failure, with the fix
