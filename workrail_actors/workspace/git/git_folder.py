"""Writing the `.git` folder of a run's clone. It is the run's from then on, and is never read."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from workrail_actors.private_files import remove_path
from workrail_actors.workspace.git.record import borrow_history
from workrail_actors.workspace.git.snapshot import ALWAYS_IGNORED, TrackedFolder

_ORIGIN = "refs/remotes/origin"
_LFS_CONFIG = """\
[filter "lfs"]
\tprocess = git-lfs filter-process
\trequired = true
[lfs]
\trepositoryformatversion = 0
"""


def write_git_folder(
    folder: TrackedFolder, head: str, branch: str | None, refs: Mapping[str, str]
) -> None:
    """Replace the folder's `.git` with a new one, at the commit `head` and on `branch`, if given.

    `refs` holds its other refs, by full name. It also gets the mirror's tags.
    """
    record, git_dir = folder.record, folder.path / ".git"
    remove_path(git_dir)
    for name in "refs/heads", "refs/tags", "objects/pack", "hooks", "info":
        (git_dir / name).mkdir(parents=True)
    borrow_history(git_dir, record.source)
    shutil.copy2(folder.index, git_dir / "index")
    _write(git_dir / "info/exclude", *ALWAYS_IGNORED)
    (git_dir / "config").write_bytes(config_of(folder))
    _write(git_dir / "HEAD", f"ref: refs/heads/{branch}" if branch else head)
    if branch:
        for parent in "refs/heads", "logs/refs/heads":
            (git_dir / parent / branch).parent.mkdir(parents=True, exist_ok=True)
        _write(git_dir / "refs/heads" / branch, head)
    mirror = record.git.isolated(Path(record.source.mirror))
    tags = mirror("for-each-ref", "--format=%(objectname) %(refname)", "refs/tags").splitlines()
    _write(git_dir / "packed-refs", *(f"{commit} {ref}" for ref, commit in refs.items()), *tags)
    for ref in refs:
        if ref.startswith(f"{_ORIGIN}/"):
            (git_dir / _ORIGIN).mkdir(parents=True, exist_ok=True)
            _write(git_dir / _ORIGIN / "HEAD", f"ref: {ref}")
    # The mirror lacks only the commit of this run, or of the one before it.
    if head not in refs.values() and not mirror.commit_id(head):
        revisions = "".join([f"{head}\n", *(f"^{c}\n" for c in refs.values() if c != head)])
        pack = str(git_dir / "objects/pack/pack")
        record.git("pack-objects", "--quiet", "--revs", "--local", pack, stdin=revisions)
        record.copy_lfs_objects(git_dir)


def config_of(folder: TrackedFolder) -> bytes:
    """The config that the folder's `.git` starts with. It has none of the user's settings."""
    record, source = folder.record, folder.record.source
    # What `git init` found out about this file system, such as whether it ignores case.
    text = (record.path / "config").read_text("utf-8").partition("[lfs]")[0]
    text = text.replace("bare = true", "bare = false")
    if source.url:
        text += f'[remote "origin"]\n\turl = {_quoted(source.url)}\n'
        text += "\tfetch = +refs/heads/*:refs/remotes/origin/*\n"
    for submodule in source.submodules:
        text += f"[submodule {_quoted(submodule.name)}]\n"
        text += f"\turl = {_quoted(submodule.source.url or '')}\n\tactive = true\n"
    return os.fsencode(text + (_LFS_CONFIG if record.git.has_lfs else ""))


def _quoted(value: str) -> str:
    return '"' + value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def _write(path: Path, *lines: str) -> None:
    path.write_bytes(os.fsencode("".join(f"{line}\n" for line in lines)))
