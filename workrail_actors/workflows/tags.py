"""Tags, which group workflows so that an agent can list only those that fit its task."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Tag:
    """A group of workflows, and when to choose from it."""

    id: str
    display_name: str
    when: tuple[str, ...] = ()


ROUTINES = Tag("routines", "Routines", ("giving one focused job to a subagent",))
_CUSTOM = Tag("custom", "Your own", ("following a workflow of yours or of this project",))
# Each built-in tag, with the `wr.` workflows that get it: the bundled ones, and those that
# WorkRail publishes, whose files declare no tags.
_BUILT_IN = {
    Tag("coding", "Coding", ("fixing a bug", "building a feature", "refactoring")): (
        "coding-task",
        "follow-up",
        "classify-task",
        "cross-platform-code-conversion",
        "intelligent-test-case-generation",
    ),
    Tag("review_audit", "Review", ("reviewing a pull or merge request",)): (
        "mr-review",
        "architecture-scalability-audit",
        "production-readiness-audit",
    ),
    Tag("investigation", "Investigation", ("finding the cause of a bug or an incident",)): (
        "bug-investigation",
        "diagnose-environment",
    ),
    Tag("design", "Design", ("deciding what to build, or how",)): (
        "discovery",
        "shaping",
        "game-design",
        "ui-ux-design",
    ),
    Tag("research", "Research", ("gathering and weighing evidence on a question",)): (
        "research",
        "competitive-analysis",
        "differentiation",
        "relocation-us",
    ),
    Tag("documentation", "Documentation", ("writing or updating a document",)): (
        "document-creation",
        "documentation-update",
        "scoped-documentation",
        "presentation-creation",
    ),
    Tag("tickets", "Tickets", ("turning work into tickets",)): ("adaptive-ticket-creation",),
    Tag("learning", "Learning", ("planning a course or its materials",)): (
        "personal-learning-course-design",
        "personal-learning-materials",
    ),
    Tag("authoring", "Authoring", ("writing a workflow",)): ("workflow-for-workflows",),
    ROUTINES: (),
    _CUSTOM: (),
}
_BY_NAME = {tag.id: tag for tag in _BUILT_IN}
_BY_WORKFLOW = {f"wr.{name}": tag for tag, names in _BUILT_IN.items() for name in names}


def is_routine(workflow_id: str) -> bool:
    return workflow_id.startswith(("wr.routine-", "routine-"))


def tags_of(workflow_id: str, declared: Sequence[str]) -> tuple[Tag, ...]:
    """The declared tags. Without any: `routines`, a built-in tag, the namespace, or `custom`."""
    if declared:
        return tuple(map(_named, declared))
    if is_routine(workflow_id):
        return (ROUTINES,)
    return (_BY_WORKFLOW.get(workflow_id) or _named(_namespace(workflow_id)),)


def names_of(workflow_id: str, tags: Iterable[Tag]) -> set[str]:
    """The names that list a workflow: its tags' and, unless it is a routine, its namespace."""
    names = {tag.id for tag in tags}
    return names if is_routine(workflow_id) else names | {_namespace(workflow_id)}


def _namespace(workflow_id: str) -> str:
    namespace, dot, _ = workflow_id.partition(".")
    return namespace if dot else _CUSTOM.id


def _named(name: str) -> Tag:
    return _BY_NAME.get(name) or Tag(name, name)
