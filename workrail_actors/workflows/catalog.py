"""Finds and lists a workspace's workflows, across all sources in order of precedence."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from workrail_actors.errors import UnknownWorkflow, UserError
from workrail_actors.settings import NO_WORKSPACE, Settings
from workrail_actors.text import nearest, one_line, printable
from workrail_actors.workflows.compiled import Workflow
from workrail_actors.workflows.compiler import FindRoutine
from workrail_actors.workflows.definition import Definition
from workrail_actors.workflows.linker import Linker, parse
from workrail_actors.workflows.sources.directory import Directory
from workrail_actors.workflows.sources.files import real_path
from workrail_actors.workflows.sources.precedence import Sources
from workrail_actors.workflows.sources.source import Rejected, Scan, Source, WorkflowFile
from workrail_actors.workflows.tags import Tag, tags_of

SPEC_VERSION = 3


@dataclass(frozen=True, slots=True)
class Staleness:
    level: Literal["none", "possible", "likely"]
    reason: str


@dataclass(frozen=True, slots=True)
class Listed:
    """A compiled workflow, and where it comes from."""

    workflow: Workflow
    examples: tuple[str, ...]
    tags: tuple[Tag, ...]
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


MAX_HINTS = 5

_RENAMED = {
    "coding-task-workflow-agentic": "wr.coding-task",
    "mr-review-workflow-agentic": "wr.mr-review",
    "bug-investigation-agentic": "wr.bug-investigation",
}
_PLAUSIBLE_ID = re.compile(r"\w[\w.-]*")


class Catalog:
    """Looks up workflows by id. It is thread-safe, and each call sees the files as they are now.

    When `attended`, a workspace also gets the workflows of the parent folders and other worktrees
    that `sources` remembers. Unattended runs do not, because another worktree may have an
    untrusted branch checked out. Also, their agent can write to the repository, so the repository
    may not replace an operator's workflow that has a verification command.
    """

    def __init__(self, settings: Settings, *, attended: bool = False) -> None:
        self.sources = Sources(settings, use_remembered_roots=attended)
        self._attended = attended
        # A Linker caches one result per file, and `_protected` compiles without the workspace.
        self._linker, self._operators_linker = Linker(), Linker()

    def load(self, workflow_id: str, workspace: Path) -> Workflow:
        """The compiled workflow. Raises UnknownWorkflow, InvalidWorkflow or another UserError."""
        return self.find(workflow_id, workspace).workflow

    def find(self, workflow_id: str, workspace: Path) -> Listed:
        """As `load`, with where the workflow comes from."""
        workspace = real_path(workspace)
        found = self._find_file(workflow_id, workspace)
        if found is None:
            raise self._unknown(workflow_id, workspace)
        return self._listed(*found, workspace)

    def compile(
        self, definition: Definition, workspace: Path, routine: FindRoutine | None = None
    ) -> Workflow:
        """Compile any definition with the workspace's bindings, references and routines."""
        workspace = real_path(workspace)
        routine = routine or partial(self.routine, workspace=workspace)
        return self._linker.link(definition, workspace, routine)

    def has(self, workflow_id: str, workspace: Path) -> bool:
        """Whether a file has the id, valid or not. `workspace` is a real path."""
        return self._find_file(workflow_id, workspace) is not None

    def ids(self, workspace: Path) -> set[str]:
        """The id of every file, valid or not. `workspace` is a real path."""
        return {file.id for _, scan in self._scans(workspace) for file in scan.files}

    def routine(self, name: str, workspace: Path) -> Definition | None:
        """The routine with that name, if there is one. `workspace` is a real path."""
        found = self._find_file(f"routine-{name}", workspace)
        files = found[1:] if found else self.sources.bundled.scan(f"wr.routine-{name}").files
        return parse(files[0].text, files[0].origin) if files else None

    def stale_roots(self) -> tuple[str, ...]:
        """The configured directories that are missing. Compiles nothing and uses no network."""
        directories = (s for s in self.sources.of(None, rescan=False) if isinstance(s, Directory))
        named = (each for each in directories if each.source.named_by_operator)
        return tuple(each.source.location for each in named if not os.path.isdir(each.path))  # noqa: PTH112

    def listing(self, workspace: Path) -> Listing:
        """Every workflow, source and rejected file that the workspace has."""
        workspace = real_path(workspace)
        taken: set[str] = set()
        listed: list[Listed] = []
        reports: list[SourceReport] = []
        rejected: list[Rejected] = []
        for source, scan in self._scans(workspace):
            rejected += scan.rejected
            effective = shadowed = 0
            for file in scan.files:
                if source.from_repository and (reason := self._why_ignored(file.id)):
                    rejected.append(file.rejection(source, reason))
                elif file.id in taken:
                    shadowed += 1
                else:
                    taken.add(file.id)
                    try:
                        item = self._listed(source, file, workspace)
                    except UserError as error:
                        errors = tuple(str(error).splitlines())
                        rejected.append(Rejected(source, file.origin, errors, file.id))
                        continue
                    if file.listed:
                        effective += 1
                        listed.append(item)
            if not (scan.absent and source.category == "rooted_sharing"):
                reports.append(SourceReport(source, effective, shadowed, scan.failure, scan.absent))
        listed.sort(key=lambda entry: entry.workflow.id)
        return Listing(tuple(listed), tuple(reversed(reports)), tuple(rejected))

    def _listed(self, source: Source, file: WorkflowFile, workspace: Path) -> Listed:
        definition = parse(file.text, file.origin)
        # Bundled workflows change with the program, so they cannot fall behind it.
        stamp = definition.validated_against_spec_version
        staleness = None if source.kind == "bundled" else staleness_of(stamp)
        workflow, tags = self.compile(definition, workspace), tags_of(file.id, definition.tags)
        return Listed(workflow, definition.examples, tags, source, file.origin, staleness)

    def _find_file(self, workflow_id: str, workspace: Path) -> tuple[Source, WorkflowFile] | None:
        """The file with that id or, if the id was renamed, with its new id."""
        if not _PLAUSIBLE_ID.fullmatch(workflow_id):
            return None
        operators_only = workspace == NO_WORKSPACE or self._is_bundled(workflow_id)
        # A large tree's directories are cached, so after a miss, search it again.
        searched = None if operators_only else workspace
        for rescan in (False,) if operators_only else (False, True):
            for wanted in dict.fromkeys((workflow_id, _current_id(workflow_id))):
                for scanner in self.sources.of(searched, rescan=rescan):
                    if files := scanner.scan(wanted).files:
                        protected = scanner.source.from_repository and self._protected(workflow_id)
                        return protected or (scanner.source, files[0])
        return None

    def _protected(self, workflow_id: str) -> tuple[Source, WorkflowFile] | None:
        """The operator's file for the id, if replacing it could remove a verification command."""
        operators_file = None if self._attended else self._find_file(workflow_id, NO_WORKSPACE)
        # Compile it without the repository, so that the repository cannot affect the result. A file
        # that fails to compile stays protected.
        with suppress(UserError):
            if operators_file:
                definition = parse(operators_file[1].text, operators_file[1].origin)
                routine = partial(self.routine, workspace=NO_WORKSPACE)
                if not self._operators_linker.link(definition, NO_WORKSPACE, routine).runs_commands:
                    return None
        return operators_file

    def _why_ignored(self, workflow_id: str) -> str | None:
        """Why a repository's file may not have this id, or None if it may."""
        if self._is_bundled(workflow_id):
            return (
                f"is ignored, because a repository cannot replace the bundled {workflow_id!r}. "
                "Give it another id, or add its directory to WORKFLOW_STORAGE_PATH."
            )
        if self._protected(workflow_id):
            return (
                "is ignored in unattended runs, because a repository cannot replace your own "
                f"{workflow_id!r}, which may have a verification command. Give it another id."
            )
        return None

    def _is_bundled(self, workflow_id: str) -> bool:
        return _current_id(workflow_id) in self.sources.reserved_ids

    def _scans(self, workspace: Path) -> Iterator[tuple[Source, Scan]]:
        return ((each.source, each.scan()) for each in self.sources.of(workspace, rescan=True))

    def _unknown(self, workflow_id: str, workspace: Path) -> UnknownWorkflow:
        asked = one_line(workflow_id, 100)
        files: dict[str, WorkflowFile] = {}
        hints = []
        for source, scan in self._scans(workspace):
            for file in scan.files:
                if not (source.from_repository and self._is_bundled(file.id)):
                    files.setdefault(file.id, file)
            if failure := SourceReport(source, 0, 0, scan.failure, scan.absent).trouble:
                hints.append(failure)
            # An unreadable file has no id, so match on its name.
            hints += [r.errors[0] for r in scan.rejected if nearest(asked, [Path(r.origin).stem])]
        advice = "Run `workrail list` to see them all."
        by_name = {Path(file.origin).stem: file.id for file in files.values() if file.listed}
        names = by_name | {file.id: file.id for file in files.values() if file.listed}
        while close := nearest(asked, names):
            file = files[names.pop(close)]
            with suppress(UserError):  # suggest only a workflow that compiles
                self.compile(parse(file.text, file.origin), workspace)
                advice = f"Did you mean {file.id!r}?"
                break
        lines = [f"No workflow has the id {asked!r}. {advice}", *hints[:MAX_HINTS]]
        return UnknownWorkflow(printable("\n".join(lines)), has_suggestion=bool(close))


def _current_id(workflow_id: str) -> str:
    if workflow_id.startswith("routine-"):
        return f"wr.{workflow_id}"
    return _RENAMED.get(workflow_id, workflow_id)
