"""Loads and validates the files and folders that are named on the command line."""

import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Literal

from workrail_actors.errors import UserError
from workrail_actors.text import did_you_mean
from workrail_actors.workflows.catalog import Catalog
from workrail_actors.workflows.compiled import Workflow
from workrail_actors.workflows.definition import Definition, ParallelStep
from workrail_actors.workflows.linker import parse
from workrail_actors.workflows.lint import warnings_of
from workrail_actors.workflows.lint_keys import key_warnings
from workrail_actors.workflows.loader import read_definition
from workrail_actors.workflows.problems import Problem, Problems
from workrail_actors.workflows.sources.directory import SUFFIXES, Directory, Editions
from workrail_actors.workflows.sources.files import read_file, real_path
from workrail_actors.workflows.sources.precedence import directory
from workrail_actors.workflows.sources.source import WorkflowFile

Report = Iterator[tuple[Literal["error", "warning", "valid"], str]]


def load_file_or_id(target: str, catalog: Catalog, workspace: Path) -> Workflow:
    """Compile the file at `target`, or else the workflow with that id. Raises UserError."""
    is_file = os.sep in target
    if not is_file and target.lower().endswith(SUFFIXES):  # `team.json` is also a valid id
        is_file = os.path.lexists(target) or not catalog.has(target, real_path(workspace))
    if is_file:
        return GivenFiles([target], catalog, workspace).load(target)
    return catalog.load(target, workspace)


class GivenFiles:
    """Workflow files that need not be in any source. They can use the workflows next to them."""

    def __init__(self, paths: Sequence[str], catalog: Catalog, workspace: Path) -> None:
        self._paths, self._catalog, self._workspace = paths, catalog, real_path(workspace)
        self._folders = [*dict.fromkeys(each for path in paths for each in _folders_around(path))]

    def load(self, path: str) -> Workflow:
        return self._catalog.compile(self._read(path), self._workspace, self._routine)

    def validate(self) -> Report:
        """Each file's warnings, followed by its errors or by a line that says it is valid."""
        for path in self._paths:
            if os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises when access is denied)
                yield from self._validate_folder(Path(path))
            else:
                yield from self._validate_file(path)

    def _validate_folder(self, path: Path) -> Report:
        folder = _source(path, lean=True)
        scan = folder.scan()
        files = [] if scan.failure else folder.paths()
        if not files:
            fix = "Name the folder that has them, such as .workrail/workflows."
            yield "error", scan.failure or f"{path}: has no .json, .yml or .yaml file. {fix}"
        for file in files:
            yield from self._validate_file(str(file))
        # A rejected file that has an id shares it with another. The others were reported above.
        yield from (("error", each.errors[0]) for each in scan.rejected if each.workflow_id)

    def _validate_file(self, path: str) -> Report:
        try:
            definition = self._read(path)
            warnings = (
                *warnings_of(definition),
                *key_warnings(definition, self._routine),
                *self._delegation_warnings(definition),
            )
            yield from (("warning", str(each)) for each in definition.document.placed(warnings))
            self._catalog.compile(definition, self._workspace, self._routine)
        except UserError as error:
            yield from (("error", line) for line in str(error).splitlines())
        else:
            yield "valid", f"{path}: {definition.id} is valid."

    def _read(self, path: str) -> Definition:
        return read_definition(read_file(Path(path)), path, self._routine)

    def _routine(self, name: str) -> Definition | None:
        file = self._nearby.get(f"routine-{name}") or self._nearby.get(f"wr.routine-{name}")
        # A file in a source takes its turn by precedence, as it will in a run.
        if file is None or self._is_in_source(file):
            found = self._catalog.routine(name, self._workspace)
            if found or file is None:
                return found
        return parse(file.text, file.origin)

    def _is_in_source(self, file: WorkflowFile) -> bool:
        sources = self._catalog.sources.of(self._workspace, rescan=False)
        folders = (real_path(each.path) for each in sources if isinstance(each, Directory))
        return any(Path(file.origin).is_relative_to(folder) for folder in folders)

    @cached_property
    def _nearby(self) -> dict[str, WorkflowFile]:
        """The workflows around the given paths, by id. The nearest wins."""
        scans = (_source(folder, lean=False).scan() for folder in reversed(self._folders))
        return {file.id: file for scan in scans for file in scan.files}

    def _delegation_warnings(self, definition: Definition) -> Problems:
        for location, step, _ in definition.walk():
            delegations = step.parallel_delegations if isinstance(step, ParallelStep) else ()
            for index, name in enumerate(each.workflow_id for each in delegations):
                if not self._exists(name):
                    hint = did_you_mean(name, {*self._nearby, *self._catalog.ids(self._workspace)})
                    fix = hint.lstrip() or "Use one that `workrail list` shows."
                    at = (*location, "parallelDelegations", index, "workflowId")
                    yield Problem(at, f"No workflow has the id {name!r}.", fix)

    def _exists(self, workflow_id: str) -> bool:
        is_nearby = workflow_id in self._nearby or (
            workflow_id.startswith("routine-") and f"wr.{workflow_id}" in self._nearby
        )
        return is_nearby or self._catalog.has(workflow_id, self._workspace)


def _folders_around(path: str) -> Iterator[Path]:
    """The path's own folder, and then the `workflows` folder that it is in, if any."""
    folder = real_path(Path(path) if os.path.isdir(path) else Path(path).parent)  # noqa: PTH112
    yield folder
    if top := next((each for each in (folder, *folder.parents) if each.name == "workflows"), None):
        yield top


def _source(path: Path, *, lean: bool) -> Directory:
    return directory("custom", "external", path, Editions(lean=lean))
