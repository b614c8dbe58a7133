"""What differs between two trees: the files, and their patch.

A patch can be of any size, so it is only ever streamed.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

from workrail_actors.git import Git
from workrail_actors.masking import LONGEST_SECRET, Masker
from workrail_actors.text import head_and_tail_of, well_formed

_CI = re.compile(
    r"\.(github|gitea|forgejo)/(workflows|actions)/|\.gitlab/ci/|(.*/)?[^/]*\.gitlab-ci\.ya?ml$",
    re.I,
)
_HUNK = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)")


@dataclass(frozen=True, slots=True)
class Changed:
    """A file in git's listing. Its `repr` must not change: stored approvals digest it."""

    path: str
    old_path: str
    blob: str  # all zeros if the file was deleted
    old_blob: str = field(default="", repr=False, compare=False)
    letter: str = field(default="M", repr=False, compare=False)  # A, D, M, R or T
    modes: tuple[str, str] = field(default=("", ""), repr=False, compare=False)  # old, new

    @property
    def deleted(self) -> bool:
        return not self.blob.strip("0")

    @property
    def is_ci(self) -> bool:
        return bool(_CI.match(self.path) or _CI.match(self.old_path))


@dataclass(frozen=True, slots=True)
class DiffLine:
    """A line of the new version that a diff shows. A very long one comes in overlapping parts."""

    number: int
    old_number: int | None  # None if it was added
    text: str


class Changes:
    """By `diff-tree`, which runs none of the programs that `git diff` may be configured with."""

    def __init__(self, git: Git, old: str, new: str) -> None:
        self._git, self.old, self.new = git, old, new
        self._diff_tree = "diff-tree", "-r", "-M", old, new
        self.files = self._list_files()
        self.new_paths = {file.path for file in self.files if file.letter == "A"}

    @classmethod
    def proposed(cls, git: Git, base: str, head: str) -> Self:
        """As a forge shows a pull: from where it left its base."""
        return cls(git, git.ask("merge-base", base, head) or base, head)

    def _list_files(self, *pathspec: str) -> list[Changed]:
        fields = iter(self._git.names(*self._diff_tree, "-z", *pathspec))
        files = []
        for entry in fields:
            old_mode, mode, old_blob, blob, status = entry.removeprefix(":").split()
            old_path = next(fields)
            path = next(fields) if status[0] == "R" else old_path
            files.append(Changed(path, old_path, blob, old_blob, status[0], (old_mode, mode)))
        return files

    @cached_property
    def line_counts(self) -> dict[str, tuple[int, int] | None]:
        """The lines added to each file, and those deleted. None for a binary file."""
        fields = iter(self._git.names(*self._diff_tree, "-z", "--numstat"))
        counts = {}
        for entry in fields:
            added, deleted, path = entry.split("\t", 2)
            if not path:  # a rename: its two names follow
                _, path = next(fields), next(fields)
            counts[path] = None if added == "-" else (int(added), int(deleted))
        return counts

    @cached_property
    def sizes(self) -> dict[str, int]:
        """The bytes of each file's larger version. A renamed one is there under both names."""
        blobs = "".join(f"{file.old_blob}\n{file.blob}\n" for file in self.files)
        answers = self._git("cat-file", "--batch-check=%(objectsize)", stdin=blobs).split("\n")
        found = (int(answer) if answer.isdigit() else 0 for answer in answers)
        sizes: dict[str, int] = {}
        for file in self.files:
            sizes[file.path] = sizes[file.old_path] = max(next(found), next(found))
        return sizes

    def patch(self, masker: Masker, *options: str) -> Iterator[str]:
        """The masked patch, in pieces."""
        return masker.stream(self._git.lines(*self._diff_tree, "-p", *options))

    def excerpt(self, masker: Masker, limit: int, *options: str) -> str:
        """The masked patch, without its middle if it has more than `limit` characters."""
        return well_formed(head_and_tail_of(self.patch(masker, *options), limit))

    def hunks(
        self, files: Sequence[Changed] | None, *options: str
    ) -> Iterator[tuple[Changed, str, bool]]:
        """Each line of the hunks of these files or of all, with its file and its first character.

        A very long line comes in overlapping parts, and the flag is set on all but the first.
        Git's listing names the files, as a header such as `a/x b/y b/z` is ambiguous.
        """
        pathspec = ["--", *(path for file in files or () for path in (file.old_path, file.path))]
        listing = iter(self._list_files(*pathspec) if files else self.files)
        file, header, in_hunk, unfinished = None, "", False, ""
        for text in self._git.lines(*self._diff_tree, "-p", *options, *pathspec):
            if unfinished:
                text = unfinished + text
            elif text.startswith("diff "):
                # A file that becomes a link has two patches, with the same header.
                if not (file and file.letter == "T" and text == header):
                    file = next(listing)
                header, in_hunk = text, False
            elif text.startswith("@@"):
                in_hunk = True
            if file and in_hunk:
                yield file, text.removesuffix("\n"), bool(unfinished)
            unfinished = "" if text.endswith("\n") else text[0] + text[1:][-LONGEST_SECRET:]

    def shown_line(self, file: Changed, number: int) -> DiffLine | None:
        """That line of the new version, if the diff shows it."""
        lines = (line for each, line in _numbered(self.hunks([file])) if each == file)
        return next((line for line in lines if line.number == number), None)

    def added_lines(self) -> Iterator[tuple[str, DiffLine]]:
        """Each with its file's name. Binary files too: any file can be made to look like one."""
        hunks = self.hunks(None, "--text", "--unified=0")
        return ((file.path, line) for file, line in _numbered(hunks))


def _numbered(hunks: Iterator[tuple[Changed, str, bool]]) -> Iterator[tuple[Changed, DiffLine]]:
    old = new = 0
    for file, text, continues in hunks:
        sign = text[:1]
        if sign in ("+", " ", "-"):
            if not continues:
                old, new = old + (sign != "+"), new + (sign != "-")
            if sign != "-":
                yield file, DiffLine(new, old if sign == " " else None, text[1:])
        elif not continues and (hunk := _HUNK.match(text)):
            old, new = int(hunk[1]) - 1, int(hunk[2]) - 1
