"""Writing git repositories into an archive, and making them again from it."""

import re
import shutil
import tempfile
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from zipfile import ZIP_STORED, ZipFile

from workrail_actors.archive.manifest import PackedRepository
from workrail_actors.git import Git
from workrail_actors.private_files import private_folder, private_opener
from workrail_actors.settings import Settings
from workrail_actors.workspace.git.mirror import Source, init_bare
from workrail_actors.workspace.git.record import borrow_history

_GIT_TIMEOUT_S = 3600


def patient_git(settings: Settings) -> Git:
    """Git, with enough time to pack or unpack a whole history."""
    return replace(Git.for_user(Path("/"), settings), timeout_s=_GIT_TIMEOUT_S)


def refs_of(git: Git, *prefixes: str) -> dict[str, str]:
    lines = git("for-each-ref", "--format=%(refname) %(objectname)", *prefixes).split("\n")
    return dict(line.split(" ") for line in lines if line and line.isprintable())


def present(git: Git, object_ids: Iterable[str | None]) -> list[str]:
    """Those of these objects that the repository has."""
    asked = "".join(f"{each}\n" for each in dict.fromkeys(object_ids) if each)
    found = git("cat-file", "--batch-check=%(objectname)", stdin=asked).splitlines()
    return [line for line in found if " " not in line]


def pack(
    archive: ZipFile,
    git: Git,
    git_dir: Path,
    path: str,
    refs: Mapping[str, str],
    without: Collection[str] = (),
) -> PackedRepository:
    """Add all that `refs` lead to, except the history of the commits `without`."""
    git, shallow = git.isolated(git_dir), git_dir / "shallow"
    files = (file for file in git_dir.glob("lfs/objects/*/*/*") if file.is_file())
    lfs_files = {file.name: file for file in files if re.fullmatch("[0-9a-f]{64}", file.name)}
    packed = PackedRepository(
        path=path,
        object_format="sha256" if git("rev-parse", "--show-object-format") == "sha256" else "sha1",
        refs=dict(refs),
        shallow=tuple(shallow.read_text("ascii").split()) if shallow.exists() else (),
        lfs_objects=tuple(lfs_files),
    )
    revisions = "".join(f"{each}\n" for each in [*refs.values(), *(f"^{c}" for c in without)])
    # Git drafts a pack among the repository's objects, and cannot move it to another disk.
    with tempfile.TemporaryDirectory(prefix="archiving-", dir=git_dir) as folder:
        options = "--quiet", "--revs", "--delta-base-offset"
        name = git("pack-objects", *options, f"{folder}/p", stdin=revisions)
        archive.write(f"{folder}/p-{name}.pack", packed.pack_member, ZIP_STORED)
    for object_id, file in lfs_files.items():
        archive.write(file, packed.lfs_member(object_id), ZIP_STORED)
    return packed


def unpack(archive: ZipFile, git: Git, packed: PackedRepository, home: Path) -> None:
    """Make the repository below `home`, with a config of our own, and check that it is whole."""
    git_dir = private_folder(home / packed.path)
    git = git.isolated(git_dir).configured(("core.fsync", "all"))
    init_bare(git, packed.object_format)
    if packed.borrows:
        borrow_history(git_dir, Source(str(home / packed.borrows)))
    if packed.shallow:
        (git_dir / "shallow").write_text("".join(f"{c}\n" for c in packed.shallow), "ascii")
    extract(archive, packed.pack_member, file := git_dir / "objects/pack/pack-restored.pack")
    git("index-pack", str(file))
    updates = "".join(f"update {ref} {object_id}\n" for ref, object_id in packed.refs.items())
    git("update-ref", "--stdin", stdin=updates)
    git("rev-list", "--quiet", "--objects", "--all", "--not", "--alternate-refs")
    for name in packed.lfs_objects:
        target = git_dir / "lfs/objects" / name[:2] / name[2:4] / name
        extract(archive, packed.lfs_member(name), target)


def add_to_mirror(git: Git, unpacked: Path, mirror: Path) -> None:
    """Give a mirror that exists already the history that restored runs need."""
    refspec = "+refs/runs/*:refs/runs/*"
    git.isolated(mirror)("fetch", "--quiet", "--update-shallow", str(unpacked), refspec)
    for file in unpacked.glob("lfs/objects/*/*/*"):
        if not (target := mirror / file.relative_to(unpacked)).exists():
            file.rename(private_folder(target.parent) / file.name)


def extract(archive: ZipFile, member: str, target: Path) -> None:
    """Write a member to a new file. Reading it to its end verifies its checksum."""
    with archive.open(member) as source, open(target, "xb", opener=private_opener) as file:
        shutil.copyfileobj(source, file)
