"""Moving git objects between repositories as pack files, each holding only what is missing."""

import hashlib
import os
import re
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from workrail_actors.errors import UserError
from workrail_actors.git import Git

CHUNK_BYTES = 1 << 18


def is_object_id(text: str) -> bool:
    return bool(re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", text))


def existing(git: Git, object_ids: Collection[str]) -> list[str]:
    """Those of these objects that the repository has."""
    if not (wanted := list(filter(is_object_id, object_ids))):
        return []
    found = git("cat-file", "--batch-check=%(objectname)", stdin=_lines(wanted))
    return [line for line in found.splitlines() if not line.endswith(" missing")]


def write_pack(git: Git, wants: Collection[str], haves: Collection[str]) -> BinaryIO:
    """An open file with all that `wants` lead to, less what `haves` lead to."""
    revisions = [*wants, *(f"^{have}" for have in existing(git, haves))]
    with tempfile.TemporaryDirectory(dir=_folder(git)) as folder:
        options = "--quiet", "--revs", "--delta-base-offset"
        name = git("pack-objects", *options, f"{folder}/pack", stdin=_lines(revisions))
        return Path(folder, f"pack-{name}.pack").open("rb")


@contextmanager
def incoming(git: Git) -> Iterator[Path]:
    """A path for a file that is being received, from which it can be renamed into place."""
    with tempfile.TemporaryDirectory(dir=_folder(git), prefix="incoming-") as folder:
        yield Path(folder, "incoming.pack")


def add_pack(git: Git, pack: Path, *, trusted: bool) -> Path:
    """Put a pack among the repository's objects, and return its index. Raises GitFailed.

    Unless it is `trusted`, git checks each object, and that all it refers to is there.
    """
    name = git("index-pack", *(() if trusted else ("--strict",)), str(pack))
    target = _folder(git) / "objects/pack" / f"pack-{name}"
    for suffix in ".pack", ".idx":  # git sees a pack once it has an index
        _move_synced(pack.with_suffix(suffix), target.with_suffix(suffix))
    return target.with_suffix(".idx")


def objects_in(git: Git, index: Path) -> set[str]:
    listing = git("show-index", stdin=os.fsdecode(index.read_bytes()))
    return {line.split()[1] for line in listing.splitlines()}


def lfs_path(git: Git, object_id: str) -> Path:
    return _folder(git) / "lfs/objects" / object_id[:2] / object_id[2:4] / object_id


def lfs_objects(git: Git) -> list[str]:
    return [file.name for file in (_folder(git) / "lfs/objects").glob("*/*/*")]


def add_lfs_object(git: Git, file: Path, object_id: str) -> None:
    with file.open("rb") as content:
        if hashlib.file_digest(content, "sha256").hexdigest() != object_id:
            raise UserError(f"The LFS file {object_id} does not have the content that it names.")
    _move_synced(file, lfs_path(git, object_id))


def _move_synced(file: Path, target: Path) -> None:
    with file.open("rb") as content:
        os.fsync(content.fileno())
    target.parent.mkdir(parents=True, exist_ok=True)
    file.replace(target)


def _folder(git: Git) -> Path:
    return Path(git.environment["GIT_DIR"])


def _lines(lines: Collection[str]) -> str:
    return "".join(f"{line}\n" for line in lines)
