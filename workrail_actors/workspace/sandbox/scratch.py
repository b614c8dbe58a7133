"""A run's scratch folder: its private home, temporary folder and saved command output."""

import hashlib
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from workrail_actors.private_files import remove_path, replace_private_file
from workrail_actors.workspace.sandbox.bounds import real

# Garbage collection and branch tracking are off, as they write to read-only parts of `.git`.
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
# Ignore the placeholder folder of a missing triggers.yml (see `placeholder`). Otherwise
# `git clean` and `git stash -u` would try to remove it, and fail.
_GITIGNORE = "triggers.yml/\n"
# Java takes the home from /etc/passwd. The variable is set if there is a proxy (see `proxy.java`).
_MAVENRC = """\
jvm=
[ -z "$WORKTRAIN_MAVENRC" ] || . "$WORKTRAIN_MAVENRC"
case $HOME in  # MAVEN_OPTS cannot hold a quoted path
  *[!A-Za-z0-9_./-]*) export JAVA_TOOL_OPTIONS="\\"-Duser.home=$HOME\\" $jvm $JAVA_TOOL_OPTIONS" ;;
  *) MAVEN_OPTS="-Duser.home=$HOME $jvm $MAVEN_OPTS" ;;
esac
"""
_HOME_FILES = {".gitconfig": _GITCONFIG, ".config/git/ignore": _GITIGNORE, ".mavenrc": _MAVENRC}


@dataclass(frozen=True, slots=True)
class Scratch:
    """A run's scratch folder. It survives daemon restarts, and child runs share it."""

    root: Path
    began_ns: int  # when the run first started, by the file system's clock
    began_in_repository: bool

    @classmethod
    def open(cls, root: Path, workspace: Path) -> Self:
        """Create the scratch folder, or reopen it if the run has already started."""
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        root = real(root)
        # The start is recorded as a symlink, because creating one is atomic and succeeds only once.
        record = root / "began"
        if not record.is_symlink():
            _fill(root)
            with suppress(FileExistsError):
                record.symlink_to("repository" if os.path.lexists(workspace / ".git") else "folder")
        (root / "logs").mkdir(mode=0o700, exist_ok=True)
        return cls(root, record.lstat().st_ctime_ns, record.readlink().name == "repository")

    def clear(self) -> None:
        """Make the home and the temporary folder new again."""
        remove_path(self.home)
        remove_path(self.tmp)
        _fill(self.root)

    @property
    def home(self) -> Path:
        return self.root / "home"

    @property
    def tmp(self) -> Path:
        return self.root / "tmp"

    @property
    def output(self) -> Path:
        """Long command output, and the request's material. Commands can only read here."""
        return self.root / "output"

    @property
    def logs(self) -> Path:
        """The output of services and background jobs, which commands can only read."""
        return self.root / "logs"

    def short_tmp(self) -> Path:
        """A short path to the temporary folder, as that of a Unix socket is at most 107 bytes.

        It is a symlink in the host's /tmp. If that cannot be made, it is the folder's own path.
        """
        link = short_link(self.root)
        with suppress(OSError):
            link.symlink_to(self.tmp)
        with suppress(OSError):
            if link.lstat().st_uid == os.geteuid() and link.readlink() == self.tmp:
                return link
        return self.tmp

    def store_copy(self, content: bytes) -> Path:
        """Save `content` in a file that commands cannot change, and return its path."""
        path = self.root / f"copy-{hashlib.sha256(content).hexdigest()[:16]}"
        if not path.exists():
            replace_private_file(path, content)
        return path


def remove_short_tmp(root: Path) -> None:
    """Remove the link that `Scratch.short_tmp` made for the scratch folder at `root`."""
    with suppress(OSError):
        short_link(real(root)).unlink()


def short_link(root: Path) -> Path:
    """Where `Scratch.short_tmp` puts its link for the scratch folder at `root`."""
    return Path("/tmp", f"worktrain-{hashlib.sha256(bytes(root)).hexdigest()[:12]}")


def _fill(root: Path) -> None:
    (root / "output").mkdir(mode=0o700, exist_ok=True)
    fill_home_and_tmp(root / "home", root / "tmp")


def fill_home_and_tmp(home: Path, tmp: Path) -> None:
    """Create the two folders as a run first finds them. What is there already stays."""
    for folder in home, tmp:
        folder.mkdir(mode=0o700, exist_ok=True)
    (home / ".config/git").mkdir(parents=True, exist_ok=True)
    for name, text in _HOME_FILES.items():
        with suppress(FileExistsError), (home / name).open("x") as file:
            file.write(text)
