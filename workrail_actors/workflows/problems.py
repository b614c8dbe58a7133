"""What is wrong with a workflow file, and where."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from workrail_actors.errors import UserError
from workrail_actors.text import printable
from workrail_actors.yaml_files import dotted

Location = tuple[str | int, ...]


@dataclass(frozen=True, slots=True)
class Problem:
    """An error or a warning. `cause` and `fix` are whole sentences."""

    path: Location
    cause: str
    fix: str
    origin: str = ""
    line: int = 1

    def __str__(self) -> str:
        key = f"{dotted(self.path)}: " if self.path else ""
        return printable(f"{self.origin}:{self.line}: {key}{self.cause} {self.fix}")


Problems = Iterator[Problem]


class InvalidWorkflow(UserError):
    """A workflow file has errors. The message lists them all, one per line."""

    def __init__(self, problems: Iterable[Problem], workflow_id: str | None = None) -> None:
        self.problems = tuple(problems)
        self.workflow_id = workflow_id
        super().__init__("\n".join(map(str, self.problems)))
