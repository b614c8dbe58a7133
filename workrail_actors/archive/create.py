"""Making an archive, whether or not the daemon is running."""

import os
import sqlite3
import tempfile
import time
from collections import defaultdict
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

from workrail_actors import __version__
from workrail_actors.archive import packing
from workrail_actors.archive.manifest import (
    DATABASE,
    MANIFEST,
    Manifest,
    PackedRepository,
    events_member,
    mirror_path,
)
from workrail_actors.clock import utc_day
from workrail_actors.errors import UserError, raise_if_host_fault
from workrail_actors.events.files import day_file, logged_days
from workrail_actors.git import Git
from workrail_actors.masking import Masker
from workrail_actors.private_files import private_opener
from workrail_actors.settings import Settings
from workrail_actors.store import archives, clones, copies, runs
from workrail_actors.store.archives import Contents
from workrail_actors.store.clones import CloneRecord
from workrail_actors.store.database import Db
from workrail_actors.store.file import connect, prepare
from workrail_actors.workspace.git.clone import UNSAVED
from workrail_actors.workspace.git.mirror import Source


@dataclass(frozen=True, slots=True)
class Created:
    contents: Contents
    left_out: list[str]  # a sentence for each run whose files could not be included


def create_archive(target: Path, settings: Settings, masker: Masker) -> Created:
    """Write the archive, whole or not at all. Raises UserError, OSError."""
    if not settings.database.exists():
        raise UserError(f"There is no database at {settings.database}. Check WORKRAIL_HOME.")
    if not target.parent.is_dir():
        raise UserError(f"The folder {target.parent} does not exist. Create it first.")
    if os.path.lexists(target) and not _is_archive(target):
        raise UserError(f"{target} exists, and is not an archive. Choose another name.")
    with tempfile.TemporaryDirectory(prefix=".archiving-", dir=target.parent) as folder:
        draft = Path(folder, "archive.zip")
        with open(draft, "xb", opener=private_opener) as file:
            try:
                with ZipFile(file, "w", ZIP_DEFLATED, strict_timestamps=False) as archive:
                    created = _fill(archive, Path(folder), settings, masker)
            except sqlite3.Error as error:
                raise UserError(
                    f"{settings.database} cannot be copied to {target.parent}: {error}. "
                    "Check the free space there, and run `worktrain doctor`."
                ) from error
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    return created


def _is_archive(path: Path) -> bool:
    if path.is_file():
        with suppress(BadZipFile), ZipFile(path) as archive:
            return MANIFEST in archive.namelist()
    return False


def _fill(archive: ZipFile, folder: Path, settings: Settings, masker: Masker) -> Created:
    # The database comes first. Git objects are written before the rows that name them and are
    # never changed, so the repositories, which are read later, have all that the copy names.
    created_at, copy = time.time(), folder / "copy.sqlite3"
    copies.write_copy(settings.database, copy)
    prepare(copy)  # the original may belong to an older daemon, and is not migrated
    git = packing.patient_git(settings)
    with closing(connect(copy)) as db:
        archives.remove_secrets(db, masker)
        packer = _Packer(archive, git, masker)
        packer.add_runs(db)
        contents, first_day = archives.contents(db), utc_day(runs.installed_at(db))
    copies.write_copy(copy, folder / DATABASE)  # without the pages that held the secrets
    archive.write(folder / DATABASE, DATABASE)
    days = [day for day in logged_days(settings.events_dir) if day >= first_day]
    for day in days:
        _add_events(archive, day, day_file(settings.events_dir, day), masker)
    manifest = Manifest(
        release=__version__,
        created_at=created_at,
        home=str(settings.home),
        user_home=settings.get("HOME"),
        repositories=(*packer.mirrors, *packer.records),
        event_days=tuple(days),
    )
    archive.writestr(MANIFEST, manifest.model_dump_json())
    return Created(contents, packer.left_out)


def _add_events(archive: ZipFile, day: str, path: Path, masker: Masker) -> None:
    with (
        archive.open(events_member(day), "w", force_zip64=True) as member,
        suppress(FileNotFoundError),  # it has just been pruned
        path.open(encoding="utf-8", errors="replace") as lines,
    ):
        for line in lines:
            if line.endswith("\n"):  # the last one may still be being written
                member.write(masker.text(line).encode())


class _Packer:
    """Adds the records of runs, and from each mirror the history that they borrow."""

    def __init__(self, archive: ZipFile, git: Git, masker: Masker) -> None:
        self._archive, self._git, self._masker = archive, git, masker
        self._pins: dict[str, dict[str, str]] = defaultdict(dict)  # the refs of each mirror
        self.mirrors: list[PackedRepository] = []
        self.records: list[PackedRepository] = []
        self.left_out: list[str] = []

    def add_runs(self, db: Db) -> None:
        for run_id in archives.with_unsent_work(db):
            stored, proposal = clones.get(db, run_id), clones.proposal(db, run_id)
            try:
                if proposal and proposal.mirror:
                    self._pin(proposal.mirror, run_id, [proposal.base, proposal.head])
                if stored and (stored.source_json or stored.path.exists()):
                    self._add_record(stored)
            except (UserError, FileNotFoundError) as error:
                raise_if_host_fault(error)
                self.left_out.append(f"The files of run {run_id[:8]} are left out: {error}.")
        for mirror, pins in self._pins.items():
            refs = pins | packing.refs_of(self._git.isolated(Path(mirror)), "refs/tags/")
            packed = packing.pack(self._archive, self._git, Path(mirror), mirror_path(mirror), refs)
            self.mirrors.append(packed)

    def _pin(self, mirror: str, run_id: str, commits: list[str | None]) -> list[str]:
        """Note which of these commits the mirror has to supply, and return them."""
        if found := packing.present(self._git.isolated(Path(mirror)), commits):
            self._pins[mirror] |= {f"refs/runs/{run_id}/{commit}": commit for commit in found}
        return found

    def _add_record(self, stored: CloneRecord) -> None:
        if not stored.source_json:
            raise UserError(f"an earlier release made {stored.path}. Let the run go on first")
        source, path = Source.from_json(stored.source_json), stored.record_path
        borrowed = self._pin(
            source.mirror, stored.run_id, [stored.base, stored.start, stored.merge_head]
        )
        for each in source.with_submodules():
            for submodule in each.submodules:
                self._pin(submodule.source.mirror, stored.run_id, [submodule.commit])
        if not path.exists():  # the run is just starting, or its record was deleted by hand
            return
        if stored.base not in borrowed:
            raise UserError(f"{source.mirror} has lost the commit that the run started from")
        # Before the refs are read: if it is false now, they have all of the run's work so far.
        has_unsaved_work = (path / UNSAVED).exists()
        git = self._git.isolated(path)
        named = packing.present(git, [stored.start, stored.tree, stored.commit_id])
        refs = packing.refs_of(git, "refs/heads/", "refs/proposed")
        refs |= {f"refs/kept/{object_id}": object_id for object_id in named}
        if file := self._file_with_secret(git, [*refs.values()], borrowed):
            raise UserError(f"its file {file} holds one of the daemon's secrets")
        name = f"checkpoints/{path.name}"
        packed = packing.pack(self._archive, self._git, path, name, refs, without=borrowed)
        more = {"borrows": mirror_path(source.mirror), "has_unsaved_work": has_unsaved_work}
        self.records.append(packed.model_copy(update=more))

    def _file_with_secret(self, git: Git, tips: list[str], borrowed: list[str]) -> str | None:
        """A file to which the run has added a secret, in any of its checkpoints."""

        def matches(revisions: list[str]) -> set[str]:
            secrets = "".join(f"{secret}\n" for secret in self._masker.secrets)
            found = git.ask("grep", "-zlF", "-f", "-", *revisions, "--", stdin=secrets) or ""
            return {entry.partition(":")[2] for entry in found.split("\0")[:-1]}

        own = git("rev-list", *tips, "--not", *borrowed).split()
        found = matches(own) if own and self._masker.secrets else set()
        return min(found - matches(borrowed), default=None) if found else None
