"""The interface that every source implements, and the result of scanning one."""

from dataclasses import dataclass
from typing import Literal, Protocol

SourceKind = Literal["bundled", "plugin", "user", "custom", "git", "remote", "project"]
Category = Literal[
    "built_in", "personal", "legacy_project", "rooted_sharing", "external", "managed"
]


@dataclass(frozen=True, slots=True)
class Source:
    """Identifies a source in listings and messages."""

    kind: SourceKind
    category: Category
    location: str  # a directory, or a URL without its credentials

    @property
    def key(self) -> str:
        return "built_in" if self.kind == "bundled" else f"{self.kind}:{self.location}"

    @property
    def from_repository(self) -> bool:
        """Whether its files come from the workspace's repository, and not from the operator."""
        return self.category in ("legacy_project", "rooted_sharing")

    @property
    def named_by_operator(self) -> bool:
        """Whether the operator configured it, so that its absence should be reported."""
        return self.category in ("external", "managed")


@dataclass(frozen=True, slots=True)
class WorkflowFile:
    """A file's text and the id in it, before validation."""

    id: str
    origin: str  # a path or URL, for messages
    text: str
    listed: bool = True

    def rejection(self, source: Source, reason: str) -> "Rejected":
        return Rejected(source, self.origin, (f"{self.origin}: {reason}",), self.id)


@dataclass(frozen=True, slots=True)
class Rejected:
    """A file that could not be used. Each error begins with the file's path."""

    source: Source
    origin: str
    errors: tuple[str, ...]
    workflow_id: str | None = None


@dataclass(frozen=True, slots=True)
class Scan:
    """What a source holds."""

    files: tuple[WorkflowFile, ...] = ()  # one for each id
    rejected: tuple[Rejected, ...] = ()
    failure: str | None = None  # why files may be missing or out of date
    absent: bool = False  # the directory does not exist


class Scanner(Protocol):
    """A source that can be read: a directory, a git repository or a registry."""

    @property
    def source(self) -> Source: ...

    def scan(self, wanted: str | None = None) -> Scan:
        """What the source holds now: all of it, or only the id `wanted`. Never raises."""


@dataclass(frozen=True, slots=True)
class Unusable:
    """A source that could not be set up. Scanning it reports the reason."""

    source: Source
    reason: str

    def scan(self, wanted: str | None = None) -> Scan:
        return Scan(failure=self.reason)
