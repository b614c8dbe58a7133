"""Whether a change takes away Python requirements. pip leaves those installed in a venv."""

import re
import tomllib
from collections.abc import Callable, Iterator
from pathlib import PurePosixPath

from workrail_actors.git import Git
from workrail_actors.workspace.git.changes import Changes

_LIST = re.compile(
    r"""(^|/)( pyproject\.toml | setup\.(py|cfg) | requirements/[^/]+\.(txt|in)
             | [^/]*requirements[^/]*\.(txt|in) )$""",
    re.VERBOSE,
)
# Also scripts and Makefiles, which may give pip the names themselves.
_SUFFIXES = ("", ".txt", ".in", ".pip", ".toml", ".cfg", ".ini", ".lock", ".sh", ".bash", ".mk")
_PROGRAMS = ("setup.py", "noxfile.py", "tasks.py")
_COMMENT = re.compile(r"(?<!\S)#.*")
_NAME = re.compile(r"[A-Za-z][\w.-]*")
# The name that begins a line, or a string in a list.
_LISTED_NAME = re.compile(r"""(?:^[ \t]*["']?|[\[,] *["'])([A-Za-z][\w.-]*)""", re.MULTILINE)


def only_adds(git: Git, changes: Changes) -> bool:
    """Whether each file that could name a package still has all of its lines, in their order.

    Comparing names would miss one that became optional, and what only an older version needed.
    """

    def could_name_one(path: str) -> bool:
        return PurePosixPath(path).suffix in _SUFFIXES or path.endswith(_PROGRAMS)

    def lines(text: str) -> Iterator[str]:
        return filter(None, map(str.strip, text.splitlines()))

    for _, old, new in _versions(git, changes, could_name_one):
        rest = lines(_COMMENT.sub("", new))
        if not all(line in rest for line in lines(_COMMENT.sub("", old))):
            return False
    return True


def shortened_lists(git: Git, changes: Changes) -> list[str]:
    """The lists of requirements that have lost a package."""
    found = _versions(git, changes, _LIST.search)
    return [path for path, old, new in found if _packages(path, old) - _packages(path, new)]


def _versions(
    git: Git, changes: Changes, is_wanted: Callable[[str], object]
) -> Iterator[tuple[str, str, str]]:
    """The path, old text and new text of each such file that was there before."""
    paths = [file.old_path for file in changes.files if is_wanted(file.old_path)]
    old, new = git.read_files(changes.old, paths), git.read_files(changes.new, paths)
    for path, content in old.items():
        yield path, content.decode(errors="replace"), new.get(path, b"").decode(errors="replace")


def _packages(path: str, text: str) -> set[tuple[str, str]]:
    """Each name, with the group that lists it."""
    if not path.endswith(".toml"):
        return {("", name.lower()) for name in _LISTED_NAME.findall(_COMMENT.sub("", text))}
    try:
        document = tomllib.loads(text)
        project, poetry = document.get("project", {}), document.get("tool", {}).get("poetry", {})
        groups = [
            ("", project.get("dependencies", [])),
            ("", poetry.get("dependencies", {})),
            *project.get("optional-dependencies", {}).items(),
            *document.get("dependency-groups", {}).items(),
        ]
        names = ((group, _NAME.match(str(each))) for group, listed in groups for each in listed)
        return {(group, name[0].lower()) for group, name in names if name}
    except (ValueError, TypeError, AttributeError, RecursionError):
        return set()
