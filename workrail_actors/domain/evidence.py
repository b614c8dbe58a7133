"""What the host found out about a run's result. The agent's words are no part of it."""

from dataclasses import dataclass
from typing import Any, Literal, Self

FAILS_ON_BASE = "fails_on_base"
NO_CHANGE = "No change was needed"

# `flag`: a person has to judge it. `unknown`: nothing was shown, either way.
EvidenceStatus = Literal["passed", "failed", "flag", "unknown"]


@dataclass(frozen=True, slots=True)
class EvidenceRow:
    """One line of the evidence table. Only `label` and `text` are the host's own words."""

    label: str
    status: EvidenceStatus
    text: str
    names: tuple[str, ...] = ()  # the commands or files that it is about
    output: str = ""


@dataclass(frozen=True, slots=True)
class Evidence:
    headline: str
    rows: tuple[EvidenceRow, ...]
    commit: str | None = None
    unproved: tuple[str, ...] = ()  # the checks that fail, here and on the base alike

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> Self:
        rows = (EvidenceRow(**row | {"names": tuple(row["names"])}) for row in fields["rows"])
        return cls(fields["headline"], tuple(rows), fields["commit"], tuple(fields["unproved"]))
