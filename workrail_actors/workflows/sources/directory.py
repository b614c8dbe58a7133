"""A directory as a source: finds its workflow files, and picks one file for each id."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from workrail_actors.errors import UserError
from workrail_actors.workflows.loader import read_definition
from workrail_actors.workflows.problems import InvalidWorkflow
from workrail_actors.workflows.sources.files import StatCache, open_inside, read_file
from workrail_actors.workflows.sources.source import Rejected, Scan, Source, WorkflowFile

MAX_ENTRIES = 2000  # workflow files and folders in one source
MAX_CHARACTERS = 50_000_000

SUFFIXES = (".json", ".yml", ".yaml")
_SKIPPED = frozenset({"examples", "internal", "node_modules"})
_ID = r"""["']?id["']?[ \t]*:\s*["']?([\w.-]+)"""
_TOP_LEVEL_YAML_ID = re.compile(f"^{_ID}", re.MULTILINE)
_ANY_ID = re.compile(rf"\b{_ID}")


@dataclass(frozen=True, slots=True)
class Editions:
    """Chooses among files that share an id, by `.lean.`, `.v2.` or `.agentic.` in their names."""

    lean: bool = False
    agentic: bool = True

    def rank(self, name: str) -> int:
        if ".lean." in name:
            return 3
        if ".v2." in name:
            return 2
        if ".agentic." in name:
            return 1 if self.agentic else -1
        return 0


@dataclass(frozen=True, slots=True)
class Directory:
    """A source that reads the workflow files in a directory and its subdirectories."""

    source: Source
    path: Path
    editions: Editions
    inside: Path | None = None  # for untrusted files, the real path that links may not leave

    def scan(self, wanted: str | None = None) -> Scan:
        try:
            top = _cached_folder(self.path, self.inside)
        except UserError as error:
            return Scan(failure=str(error))
        if top is None:
            return Scan(absent=True)

        by_id: dict[str, list[tuple[Path, WorkflowFile]]] = {}
        rejected, failure, characters = [], None, 0
        for count, (path, found) in enumerate(self._walk(top)):
            if isinstance(found, str):
                rejected.append(Rejected(self.source, str(path), (found,)))
            elif found:
                characters += len(found.text)
                if wanted in (None, found.id):
                    by_id.setdefault(found.id, []).append((path, found))
            if count >= MAX_ENTRIES or characters > MAX_CHARACTERS:
                failure = (
                    f"{self.path}: holds over {MAX_ENTRIES:,} files and folders or over "
                    f"{MAX_CHARACTERS // 10**6} MB, and nothing after {path} was read. "
                    "Give the workflows a directory of their own."
                )
                break

        files = []
        for candidates in by_id.values():
            chosen, *duplicates = self._best(candidates)
            files.append(chosen)
            cause = f"is ignored, because {chosen.origin} also has the id {chosen.id!r}."
            reason = f"{cause} Change one of the ids."
            rejected += [file.rejection(self.source, reason) for file in duplicates]
        return Scan(tuple(files), tuple(rejected), failure)

    def paths(self) -> list[Path]:
        """Every file that a scan reads, valid or not, in path order. Raises UserError."""
        top = _cached_folder(self.path, self.inside)
        entries = islice(self._walk(top), MAX_ENTRIES + 1) if top else ()
        return [path for path, found in entries if found]

    def _walk(self, top: "_Folder") -> Iterator[tuple[Path, WorkflowFile | str | None]]:
        """Each entry in path order, with its workflow, its error, or None for a folder."""
        seen = {top.identity}  # links can form a loop
        pending = list(reversed(top.entries))
        while pending:
            path, name = pending.pop()
            if name.lower().endswith(SUFFIXES):
                if self.editions.lean or ".lean." not in name:
                    yield path, _cached_workflow_file(path, self.inside)
            elif name not in _SKIPPED or path == self.path / "internal":
                try:
                    folder = _cached_folder(path, self.inside)
                except UserError as error:
                    yield path, str(error)
                    continue
                yield path, None
                if folder and folder.identity not in seen:
                    seen.add(folder.identity)
                    pending += reversed(folder.entries)

    def _best(self, candidates: list[tuple[Path, WorkflowFile]]) -> list[WorkflowFile]:
        """The files that tie for first place among those with one id, in path order."""
        ranked = [
            ((self._is_listed(path), self.editions.rank(path.name)), file)
            for path, file in candidates
        ]
        best = max(rank for rank, _ in ranked)
        return [replace(file, listed=best[0]) for rank, file in ranked if rank == best]

    def _is_listed(self, path: Path) -> bool:
        parts = path.parts[len(self.path.parts) :]
        is_routine = "routines" in parts or path.name.startswith("routine-")
        return parts[0] != "internal" and (self.editions.agentic or not is_routine)


@dataclass(frozen=True, slots=True)
class _Folder:
    identity: tuple[int, int]
    entries: tuple[tuple[Path, str], ...]  # whatever may be a workflow or a folder, with its name


def _list_folder(path: Path, inside: Path | None) -> _Folder | None:
    if not os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises when access is denied)
        return None
    try:
        descriptor = open_inside(path, inside)
        try:
            status = os.fstat(descriptor)
            with os.scandir(descriptor) as entries:
                names = sorted(entry.name for entry in entries if _may_hold_workflows(entry))
        finally:
            os.close(descriptor)
    except OSError as error:
        raise UserError(f"{path}: cannot be read: {error.strerror}.") from error
    entries_kept = tuple((path / name, name) for name in names[: MAX_ENTRIES + 1])
    return _Folder((status.st_dev, status.st_ino), entries_kept)


def _may_hold_workflows(entry: os.DirEntry[str]) -> bool:
    if entry.name.startswith("."):  # .git, and editors' locks and backups
        return False
    return entry.name.lower().endswith(SUFFIXES) or entry.is_symlink() or entry.is_dir()


def _read_workflow_file(path: Path, inside: Path | None) -> WorkflowFile | str:
    try:
        text = read_file(path, inside)
    except UserError as error:
        return str(error)
    if workflow_id := _id_in(text, str(path)):
        return WorkflowFile(workflow_id, str(path), text)
    return f'{path}: has no "id" that can be read. Run `workrail validate` on it, or move it away.'


def _id_in(text: str, origin: str) -> str | None:
    """The id in a file, found without validating the file where possible.

    An invalid file keeps its id, so that asking for it gives its errors and not another workflow
    with that id.
    """
    with suppress(ValueError, RecursionError):
        match json.loads(text):
            case {"id": str(workflow_id)}:
                return workflow_id
            case _:
                return None
    if top_level := _TOP_LEVEL_YAML_ID.search(text):
        return top_level[1]
    if not (first := _ANY_ID.search(text)):
        return None
    try:
        return read_definition(text, origin).id
    except InvalidWorkflow as error:
        return error.workflow_id or first[1]


_cached_folder = StatCache(_list_folder, max_entries=10_000)
_cached_workflow_file = StatCache(_read_workflow_file, max_entries=10_000)
