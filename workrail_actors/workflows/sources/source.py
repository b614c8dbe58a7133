"""What every kind of source is, and what a look into one gives."""

from dataclasses import dataclass
from typing import Literal, Protocol

SourceKind = Literal["bundled", "plugin", "user", "custom", "git", "remote", "project"]
Category = Literal[
    "built_in", "personal", "legacy_project", "rooted_sharing", "external", "managed"
]


@dataclass(frozen=True, slots=True)
class Source:
    kind: SourceKind
    category: Category
    location: str  # a directory, or a URL without its credentials

    @property
    def key(self) -> str:
        return "built_in" if self.kind == "bundled" else f"{self.kind}:{self.location}"

    @property
    def from_repository(self) -> bool:
        """Whether whoever can commit to the workspace wrote it, rather than the operator."""
        return self.category in ("legacy_project", "rooted_sharing")

    @property
    def named_by_operator(self) -> bool:
        """Whether someone asked for it, and so would miss it. The others are optional."""
        return self.category in ("external", "managed")


@dataclass(frozen=True, slots=True)
class WorkflowFile:
    """Text that claims an id. It may yet prove invalid."""

    id: str
    origin: str  # a path or URL, for messages
    text: str
    listed: bool = True


@dataclass(frozen=True, slots=True)
class Rejected:
    """A file that gives no workflow. Each error begins with the file's path."""

    source: Source
    origin: str
    errors: tuple[str, ...]
    workflow_id: str | None = None


@dataclass(frozen=True, slots=True)
class Scan:
    files: tuple[WorkflowFile, ...] = ()  # one for each id
    rejected: tuple[Rejected, ...] = ()
    failure: str | None = None  # why files may be missing or out of date
    absent: bool = False  # the directory does not exist


class Scanner(Protocol):
    @property
    def source(self) -> Source: ...

    def scan(self, wanted: str | None = None) -> Scan:
        """What the source holds now: all of it, or only the id `wanted`. Never raises."""


@dataclass(frozen=True, slots=True)
class Unusable:
    """Stands where a source would be if it could be set up, so that the reason gets reported."""

    source: Source
    reason: str

    def scan(self, wanted: str | None = None) -> Scan:
        return Scan(failure=self.reason)
