"""What differs between two trees: as text, as CI configuration, and as places for a comment."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from workrail_actors.git import Git

_CI = re.compile(
    r"\.(github|gitea|forgejo)/(workflows|actions)/|\.gitlab/ci/|(.*/)?[^/]*\.gitlab-ci\.ya?ml$",
    re.I,
)
_HUNK = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)")


@dataclass(frozen=True, slots=True)
class Changed:
    path: str
    old_path: str
    blob: str  # all zeros if the file was deleted

    @property
    def deleted(self) -> bool:
        return not self.blob.strip("0")

    @property
    def is_ci(self) -> bool:
        return bool(_CI.match(self.path) or _CI.match(self.old_path))


@dataclass(frozen=True, slots=True)
class DiffLine:
    """A line of the new version that a diff shows."""

    number: int
    old_number: int | None  # None if it was added
    text: str


class Changes:
    """By `diff-tree`, which runs none of the programs that `git diff` may be configured with."""

    def __init__(self, git: Git, old: str, new: str) -> None:
        self._git, self.old, self.new = git, old, new
        self.new_paths: set[str] = set()
        self.files = self._list_files()

    @classmethod
    def proposed(cls, git: Git, base: str, head: str) -> Self:
        """As a forge shows a pull: from where it left its base."""
        return cls(git, git.ask("merge-base", base, head) or base, head)

    def _list_files(self) -> list[Changed]:
        fields = iter(self._git.names("diff-tree", "-r", "-M", "-z", self.old, self.new))
        files = []
        for entry in fields:
            *_, blob, status = entry.split()
            old_path = next(fields)
            if status == "A":
                self.new_paths.add(old_path)
            files.append(Changed(next(fields) if status[0] == "R" else old_path, old_path, blob))
        return files

    def line_counts(self) -> dict[str, tuple[int, int]]:
        """The lines added to each file, and those deleted. A binary file counts one of each."""
        fields = iter(
            self._git.names("diff-tree", "-r", "-M", "-z", "--numstat", self.old, self.new)
        )
        counts = {}
        for entry in fields:
            added, deleted, path = entry.split("\t", 2)
            if not path:  # a rename: its two names follow
                _, path = next(fields), next(fields)
            counts[path] = (1, 1) if added == "-" else (int(added), int(deleted))
        return counts

    def patch(self, *options: str) -> str:
        return self._git("diff-tree", "-r", "-M", "-p", self.old, self.new, *options)

    def shown_lines(self, file: Changed) -> dict[int, DiffLine]:
        patch = self.patch("--", file.old_path, file.path)
        return {line.number: line for _, line in _lines(patch)}

    def added_lines(self) -> Iterator[tuple[str, DiffLine]]:
        """Each with its file's name. Binary files too: any file can be made to look like one."""
        return _lines(self.patch("--text", "--unified=0"))


def _lines(patch: str) -> Iterator[tuple[str, DiffLine]]:
    """Not by unidiff, which raises on some paths that git allows, such as `a b/c`."""
    path, in_hunk, old, new = "", False, 0, 0
    for text in patch.split("\n"):
        if text.startswith("diff "):
            in_hunk = False
        elif hunk := _HUNK.match(text):
            in_hunk, old, new = True, int(hunk[1]), int(hunk[2])
        elif not in_hunk and text.startswith("+++ "):
            path = text[4:].strip('"\t').removeprefix("b/")
        elif in_hunk and text[:1] in ("+", " ", "-"):
            if text[0] != "-":
                yield path, DiffLine(new, old if text[0] == " " else None, text[1:])
            old, new = old + (text[0] != "+"), new + (text[0] != "-")
