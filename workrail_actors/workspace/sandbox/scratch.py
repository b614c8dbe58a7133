"""A run's own folder. It outlives the daemon, and the run's children use it at the same time."""

import hashlib
import os
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from workrail_actors.workspace.sandbox.bounds import real

# Housekeeping and tracking would rewrite parts of the repository that are not the run's to write.
_GITCONFIG = """\
[user]
\tname = WorkTrain
\temail = worktrain@localhost
[gc]
\tauto = 0
[maintenance]
\tauto = false
[branch]
\tautoSetupMerge = false
"""
# `git clean` and `git stash -u` would fail to remove the folder that holds this file's place.
_GITIGNORE = "triggers.yml/\n"


@dataclass(frozen=True, slots=True)
class Scratch:
    root: Path
    began_ns: int  # by the file system's clock
    began_in_repository: bool

    @classmethod
    def open(cls, root: Path, workspace: Path) -> Self:
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        root = real(root)
        # A symlink, because one is made together with its content, and only once.
        record = root / "began"
        if not record.is_symlink():
            for name in ("home", "tmp", "output"):
                (root / name).mkdir(mode=0o700, exist_ok=True)
            (root / "home/.config/git").mkdir(parents=True, exist_ok=True)
            for name, text in ((".gitconfig", _GITCONFIG), (".config/git/ignore", _GITIGNORE)):
                with suppress(FileExistsError), (root / "home" / name).open("x") as file:
                    file.write(text)
            with suppress(FileExistsError):
                record.symlink_to("repository" if os.path.lexists(workspace / ".git") else "folder")
        return cls(root, record.lstat().st_ctime_ns, record.readlink().name == "repository")

    @property
    def home(self) -> Path:
        return self.root / "home"

    @property
    def tmp(self) -> Path:
        return self.root / "tmp"

    @property
    def output(self) -> Path:
        """Only the daemon writes here, so it need not fear symlinks."""
        return self.root / "output"

    def keep(self, content: bytes) -> Path:
        """A file with this content, which commands cannot change."""
        path = self.root / f"copy-{hashlib.sha256(content).hexdigest()[:16]}"
        if not path.exists():
            with tempfile.NamedTemporaryFile(dir=self.root, delete=False) as draft:
                draft.write(content)
            Path(draft.name).replace(path)
        return path
