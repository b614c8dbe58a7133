"""The result of listing a workspace's workflows: their tags, their sources, and any errors."""

from dataclasses import dataclass
from typing import Literal

from workrail_actors.workflows.compiled import Workflow
from workrail_actors.workflows.sources.source import Rejected, Source

SPEC_VERSION = 3


@dataclass(frozen=True, slots=True)
class Tag:
    """A group of workflows, and when to choose from it."""

    id: str
    display_name: str
    when: tuple[str, ...] = ()


TAGS = (
    Tag("coding", "Coding", ("fixing a bug", "building a feature", "refactoring")),
    Tag("review_audit", "Review", ("reviewing a pull or merge request",)),
    Tag("investigation", "Investigation", ("finding the cause of a bug or an incident",)),
    Tag("routines", "Routines", ("giving one focused job to a subagent",)),
    Tag("custom", "Your own", ("following a workflow of yours or of this project",)),
)
_BUNDLED_TAGS = {
    "wr.coding-task": "coding",
    "wr.mr-review": "review_audit",
    "wr.bug-investigation": "investigation",
}


@dataclass(frozen=True, slots=True)
class Staleness:
    level: Literal["none", "possible", "likely"]
    reason: str


@dataclass(frozen=True, slots=True)
class Listed:
    """A compiled workflow, and where it comes from."""

    workflow: Workflow
    examples: tuple[str, ...]
    tag: Tag
    source: Source
    origin: str
    staleness: Staleness | None


@dataclass(frozen=True, slots=True)
class SourceReport:
    """How many workflows a source provides, and whether it could be read."""

    source: Source
    effective: int  # its valid, listed workflows that are the ones in use
    shadowed: int  # those that a source of higher precedence replaces
    failure: str | None
    absent: bool

    @property
    def total(self) -> int:
        return self.effective + self.shadowed

    @property
    def stale(self) -> bool:
        return self.absent and self.source.named_by_operator

    @property
    def trouble(self) -> str | None:
        if self.stale:
            return f"{self.source.location}: is not a directory. Create it, or drop the source."
        return self.failure


@dataclass(frozen=True, slots=True)
class Listing:
    """Every workflow, source and rejected file that a workspace has."""

    workflows: tuple[Listed, ...]  # by id
    sources: tuple[SourceReport, ...]  # lowest precedence first
    rejected: tuple[Rejected, ...]

    @property
    def stale_roots(self) -> tuple[str, ...]:
        return tuple(report.source.location for report in self.sources if report.stale)

    @property
    def troubles(self) -> tuple[str, ...]:
        return tuple(report.trouble for report in self.sources if report.trouble)


def staleness_of(validated_against: int | None) -> Staleness:
    """Whether a workflow's author has checked it against the present format."""
    if validated_against is None:
        return Staleness("possible", "It has no validatedAgainstSpecVersion.")
    reason = f"It was checked against version {validated_against} of the format"
    if validated_against < SPEC_VERSION:
        return Staleness("likely", f"{reason}, which is now at {SPEC_VERSION}.")
    return Staleness("none", f"{reason}.")


def tag_of(workflow_id: str) -> Tag:
    """The tag for an id: `routines`, a bundled workflow's own tag, its namespace, or `custom`."""
    namespace, dot, _ = workflow_id.partition(".")
    if workflow_id.startswith(("wr.routine-", "routine-")):
        name = "routines"
    else:
        name = _BUNDLED_TAGS.get(workflow_id) or (namespace if dot else "custom")
    return next((tag for tag in TAGS if tag.id == name), Tag(name, name))
