"""The format of an archive: a zip file with a manifest, the database, git packs and event files.

Members are found by names that follow from the manifest, and the manifest allows only names of a
fixed shape. So no path in an archive decides where a file is written.
"""

import hashlib
import re
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from workrail_actors.domain.delivery_settings import is_branch_name

FORMAT = 1
MANIFEST = "worktrain-archive.json"
DATABASE = "workrail.sqlite3"
RUN_ID = "[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
OBJECT_ID = "[0-9a-f]{40}([0-9a-f]{24})?"
_MIRROR = r"mirrors/[0-9a-f]{20}\.git"


def _ref(name: str) -> str:
    if not (name.startswith("refs/") and name.isprintable() and is_branch_name(name)):
        raise ValueError("is not the name of a git ref")
    return name


_ObjectId = Annotated[str, Field(pattern=f"^{OBJECT_ID}$")]


class PackedRepository(BaseModel):
    """A mirror or a run's record. `path` is relative to the daemon's home."""

    model_config = ConfigDict(frozen=True)

    path: Annotated[str, Field(pattern=rf"^({_MIRROR}|checkpoints/{RUN_ID}\.git)$")]
    object_format: Literal["sha1", "sha256"]
    refs: dict[Annotated[str, AfterValidator(_ref)], _ObjectId]
    shallow: tuple[_ObjectId, ...] = ()
    lfs_objects: tuple[Annotated[str, Field(pattern="^[0-9a-f]{64}$")], ...] = ()
    # For a record: the mirror whose history it borrows, and whether later changes are missing.
    borrows: Annotated[str, Field(pattern=f"^{_MIRROR}$")] | None = None
    has_unsaved_work: bool = False

    @property
    def pack_member(self) -> str:
        return f"{self.path}/objects.pack"

    def lfs_member(self, object_id: str) -> str:
        return f"{self.path}/lfs/{object_id}"


class Manifest(BaseModel):
    """What an archive holds, and where it was made."""

    model_config = ConfigDict(frozen=True)

    format: int = FORMAT
    release: str
    created_at: Annotated[float, Field(ge=0, lt=10**11)]
    home: str  # the daemon's
    user_home: str
    repositories: tuple[PackedRepository, ...]  # each mirror comes before the records that need it
    event_days: tuple[Annotated[str, Field(pattern="^[0-9]{4}-[0-9]{2}-[0-9]{2}$")], ...]


def events_member(day: str) -> str:
    return f"events/{day}.jsonl"


def mirror_path(mirror: str) -> str:
    """Where a mirror goes below any home. A run from schema 6 has a checkout in place of one."""
    if re.fullmatch(_MIRROR, path := "/".join(Path(mirror).parts[-2:])):
        return path
    return f"mirrors/{hashlib.sha256(ascii(mirror).encode()).hexdigest()[:20]}.git"
