"""Restoring an archive, or one of the daemon's copies of its database.

Everything is unpacked and checked in temporary folders first. Only then is it moved into place,
and what it replaces is kept.
"""

import json
import lzma
import os
import re
import shutil
import sqlite3
import tempfile
import time
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from pydantic import ValidationError

from workrail_actors.archive import packing
from workrail_actors.archive.manifest import (
    DATABASE,
    FORMAT,
    MANIFEST,
    OBJECT_ID,
    RUN_ID,
    Manifest,
    events_member,
    mirror_path,
)
from workrail_actors.errors import UserError, as_host_fault
from workrail_actors.events.files import day_file
from workrail_actors.git import Git, GitFailed
from workrail_actors.private_files import private_folder
from workrail_actors.settings import Settings, clones_folder, record_path
from workrail_actors.store import (
    archives,
    clones,
    copies,
    lifecycle,
    placements,
    restores,
    transcripts,
)
from workrail_actors.store.archives import Contents
from workrail_actors.store.clones import CloneRecord
from workrail_actors.store.database import Db
from workrail_actors.store.file import connect, prepare
from workrail_actors.store.runs import Ended, RunState
from workrail_actors.workspace.git.clone import READY, UNSAVED
from workrail_actors.workspace.git.mirror import LFS_KEYS, Source
from workrail_actors.workspace.git.record import borrow_history

_SQLITE_HEADER = b"SQLite format 3\0"
_MAX_MANIFEST_BYTES = 256 << 20
_FILES_LOST = Ended(
    RunState.ERROR, "files_lost", "It was restored without its files. Retry it to start again."
)
# How zipfile, git, SQLite and the parsers of stored JSON report input that makes no sense.
_DAMAGE = (BadZipFile, zlib.error, lzma.LZMAError, EOFError, GitFailed, sqlite3.Error, OSError)
_NONSENSE = (LookupError, ValueError, TypeError, AttributeError, RuntimeError, OverflowError)


@dataclass(frozen=True, slots=True)
class Restored:
    contents: Contents
    made_at: float
    without_files: list[str]  # the ids of unfinished runs that had to be ended
    replaced: list[Path]  # the folders that hold what was there before


def restore_archive(file: Path, settings: Settings, moves: Mapping[str, str]) -> Restored:
    """Replace the daemon's state. The caller holds its locks. Raises UserError, OSError.

    `moves` gives the new place of each folder that has moved, in addition to the two homes.
    """
    with ExitStack() as stack:
        # There are two, as only a rename is atomic, and the folders may be on different disks.
        data, home = (
            Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="restoring-", dir=folder)))
            for folder in map(private_folder, (settings.data_dir, settings.home))
        )
        git = packing.patient_git(settings)
        with _refusing(file):
            manifest = _unpack(file, data / DATABASE, home, git)
            made_at = manifest.created_at if manifest else file.stat().st_mtime
            if manifest:
                homes = {manifest.user_home: settings.get("HOME"), manifest.home: settings.home}
                moves = {**{old: str(new) for old, new in homes.items() if old and new}, **moves}
            _check_database(data / DATABASE, file)
            with closing(connect(data / DATABASE)) as db:
                db.execute("BEGIN")
                without_files = _adapt(db, settings.home, home, moves)
                restores.add(db, time.time())
                contents = archives.contents(db)
                db.execute("COMMIT")
                db.execute("PRAGMA journal_mode = WAL")
        replaced = _install(data / DATABASE, home, manifest, settings, git)
    for run in contents.unfinished:
        # A run that has ended here since has lost what setup installed, so it is set up again.
        record = record_path(settings.home, run.root_id)
        if not ((settings.scratch_dir / run.root_id).exists() or (record / UNSAVED).exists()):
            (record / READY).unlink(missing_ok=True)
    return Restored(contents, made_at, without_files, replaced)


@contextmanager
def _refusing(file: Path) -> Iterator[None]:
    """Turn any failure to read the file into one message."""
    try:
        yield
    except (UserError, *_DAMAGE, *_NONSENSE) as error:
        fault = as_host_fault(error)
        if fault or type(error) is UserError:
            cause = str(fault or error)
        elif isinstance(error, ValidationError):
            place = ".".join(map(str, error.errors()[0]["loc"]))[:200]
            cause = f"It is damaged or altered: {place or 'its JSON'} is invalid. Use another."
        else:
            cause = f"It is damaged or altered: {str(error)[:300].rstrip('.')}. Use another."
        raise UserError(f"{file} was not restored, and nothing was changed. {cause}") from error


def _unpack(file: Path, database: Path, home: Path, git: Git) -> Manifest | None:
    """Write the file's content to `database` and below `home`. A copy has no manifest."""
    with file.open("rb") as content:
        start = content.read(len(_SQLITE_HEADER))
    if start == _SQLITE_HEADER:
        copies.write_copy(file, database)
        return None
    if not start.startswith(b"PK"):
        raise UserError("It is neither an archive from `worktrain backup` nor a database.")
    with ZipFile(file) as archive:
        manifest = _read_manifest(archive)
        size = sum(member.file_size for member in archive.infolist())
        if 2 * size > min(shutil.disk_usage(folder).free for folder in (home, database.parent)):
            raise UserError(f"Unpacking it takes {2 * size >> 20:,} MB. Free that much disk space.")
        packing.extract(archive, DATABASE, database)
        for packed in manifest.repositories:
            packing.unpack(archive, git, packed, home)
        for day in manifest.event_days:
            packing.extract(archive, events_member(day), home / events_member(day))
    return manifest


def _read_manifest(archive: ZipFile) -> Manifest:
    if MANIFEST not in archive.namelist():
        raise UserError("It is a zip file, but not an archive from `worktrain backup`.")
    with archive.open(MANIFEST) as member:
        fields = json.loads(member.read(_MAX_MANIFEST_BYTES))
    if fields["format"] > FORMAT:
        raise UserError("A newer release wrote it. Upgrade workrail-actors.")
    return Manifest.model_validate(fields)


def _check_database(path: Path, file: Path) -> None:
    """Migrate the database, and check that it is whole, and one of ours."""
    with closing(connect(path)) as db:
        if not db.execute("PRAGMA user_version").fetchone()[0]:
            raise UserError("It is a database, but not WorkTrain's.")
    try:
        prepare(path)
    except UserError as error:
        if isinstance(error.__cause__, OSError | sqlite3.Error):
            raise error.__cause__ from None
        raise UserError(str(error).replace(str(path), file.name)) from error
    prepare(empty := path.with_name("empty.sqlite3"))
    with closing(connect(path)) as db, closing(connect(empty)) as expected:
        restores.check(db, expected, re.compile(RUN_ID), re.compile(OBJECT_ID))


def _adapt(db: Db, home: Path, unpacked: Path, moves: Mapping[str, str]) -> list[str]:
    """Fit the database to this machine. Returns the runs that cannot go on without their files."""

    def has(path: Path) -> bool:
        return path.exists() or (unpacked / path.relative_to(home)).exists()

    def moved_mirror(old: str) -> str:
        new = home / mirror_path(old)
        is_checkout_here = Path(old).name == ".git" and Path(old).is_dir()
        return old if is_checkout_here and not has(new) else str(new)

    def moved_source(source: Source) -> Source:
        inner = (replace(each, source=moved_source(each.source)) for each in source.submodules)
        lfs_config = tuple(entry for entry in source.lfs_config if entry[0] in LFS_KEYS)
        mirror = moved_mirror(source.mirror)
        return replace(source, mirror=mirror, submodules=tuple(inner), lfs_config=lfs_config)

    def has_files(stored: CloneRecord) -> bool:
        has_begun = transcripts.loop_state(db, stored.run_id).conversation
        if not stored.source_json:  # it continues another run, or is from schema 6
            previous = clones.get(db, stored.previous_id or "")
            return stored.path.exists() or (
                has(previous.record_path) if previous else not has_begun
            )
        mirror = Path(Source.from_json(stored.source_json).mirror)
        return (mirror.exists() or has(mirror)) and (has(stored.record_path) or not has_begun)

    restores.move_folders(db, moves)
    restores.move_clones(
        db,
        clones_folder(home),
        moved_mirror,
        lambda text: moved_source(Source.from_json(text)).to_json(),
    )
    restores.renew_secrets(db)
    placements.forget_all(db)
    lost = []
    for stored in restores.unpruned_clones(db):
        if not has_files(stored):
            if lifecycle.end(db, stored.run_id, _FILES_LOST, time.time()):
                lost.append(stored.run_id)
            restores.forget_files(db, stored.run_id)
    restores.mark_conversations(db)
    return lost


def _install(
    database: Path, unpacked: Path, manifest: Manifest | None, settings: Settings, git: Git
) -> list[Path]:
    """Move everything into place, or back again on a failure. Returns where the old state is."""
    home, stamp = settings.home, time.strftime("%Y-%m-%dT%H%M%SZ", time.gmtime())
    kept: dict[Path, Path] = {}
    with ExitStack() as undo:

        def move(source: Path, target: Path) -> None:
            source.rename(private_folder(target.parent) / target.name)
            undo.callback(target.rename, source)

        def set_aside(path: Path, top: Path) -> None:
            if os.path.lexists(path):
                if top not in kept:
                    parent = private_folder(top / "replaced")
                    kept[top] = Path(tempfile.mkdtemp(prefix=f"{stamp}-", dir=parent))
                move(path, kept[top] / path.relative_to(top))

        # The database goes first and comes last, so that none is ever seen with the wrong records.
        for suffix in "", "-wal", "-shm", "-journal":
            set_aside(Path(f"{settings.database}{suffix}"), settings.data_dir)
        for packed in manifest.repositories if manifest else ():
            source, target = unpacked / packed.path, home / packed.path
            if packed.borrows:
                for path in clones_folder(home) / target.stem, settings.scratch_dir / target.stem:
                    set_aside(path, home)
                set_aside(target, home)
                borrow_history(source, Source(str(home / packed.borrows)))
                if packed.has_unsaved_work:
                    (source / UNSAVED).touch()
            elif target.exists():
                _add_to_mirror(git, source, target)
                continue
            move(source, target)
        for day in manifest.event_days if manifest else ():
            _merge_events(unpacked / events_member(day), day_file(settings.events_dir, day))
        os.sync()
        move(database, settings.database)
        undo.pop_all()
    return list(kept.values())


def _add_to_mirror(git: Git, unpacked: Path, mirror: Path) -> None:
    try:
        packing.add_to_mirror(git, unpacked, mirror)
    except GitFailed as error:
        raise UserError(
            f"Nothing was restored, as {mirror} cannot be updated: {error}. Move it away."
        ) from error


def _merge_events(archived: Path, existing: Path) -> None:
    """Add a day's archived events to those that are here, each once, with the archived first."""
    if existing.exists():
        with archived.open("rb") as lines:
            known = set(map(hash, lines))
        with existing.open("rb") as lines, archived.open("ab") as merged:
            merged.writelines(line for line in lines if hash(line) not in known)
    draft = shutil.move(archived, private_folder(existing.parent) / f"{existing.name}.partial")
    Path(draft).replace(existing)
