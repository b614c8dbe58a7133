"""What a run may reach, as one table that every backend and every file tool reads."""

import errno
import os
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

ROOT = Path("/")
_MOST_LINKS = 40


class Access(IntEnum):
    NONE = 0
    READ = 1
    WRITE = 2


@dataclass(frozen=True, slots=True)
class PathRule:
    """Holds for a path without symlinks and all below it, until a deeper rule."""

    path: Path
    access: Access
    stand_in: Path | None = None  # what is really there, if not the host's own file


class Bounds:
    def __init__(
        self, rules: Iterable[PathRule], *, network: bool = False, aliases: Iterable[Path] = ()
    ) -> None:
        """Of two rules for one path the later wins. `aliases` are host symlinks to keep."""
        self._rules = {_key(rule.path): rule for rule in (PathRule(ROOT, Access.NONE), *rules)}
        self.network = network
        self.aliases = tuple(aliases)

    @property
    def rules(self) -> list[PathRule]:
        """Each rule after those that enclose it."""
        return [self._rules[key] for key in sorted(self._rules)]

    def rule_for(self, path: Path) -> PathRule:
        key = _key(path)
        while key not in self._rules:
            key = key[:-1]
        return self._rules[key]

    def access(self, path: Path) -> Access:
        return self.rule_for(path).access

    def on_host(self, path: Path) -> Path:
        rule = self.rule_for(path)
        return (
            rule.stand_in.joinpath(*path.parts[len(rule.path.parts) :]) if rule.stand_in else path
        )

    def resolve(self, path: Path) -> Path:
        """An absolute path with its symlinks followed as a command would follow them."""
        resolved, links = ROOT, 0
        pending = list(reversed(path.parts))
        while pending:
            part = pending.pop()
            step = resolved.parent if part == ".." else ROOT if "/" in part else resolved / part
            try:
                target = self.on_host(step).readlink()
            except OSError as error:
                if error.errno == errno.ENAMETOOLONG:
                    raise
                resolved = step
                continue
            if (links := links + 1) > _MOST_LINKS:
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
            pending += reversed(target.parts)
        return resolved


def real(path: Path) -> Path:
    """Unlike `Path.resolve` before Python 3.13, this does not raise on a loop."""
    return Path(os.path.realpath(path))


def links_in(path: Path) -> list[Path]:
    """Where the symlinks lie that are passed on the way to `path`."""
    links: list[Path] = []
    pending = [path]
    while pending and len(links) < _MOST_LINKS:
        last = pending.pop()
        for step in (last, *last.parents):
            if _is_link(step) and (link := real(step.parent) / step.name) not in links:
                links.append(link)
                pending.append(link.parent / link.readlink())
    return links


def _key(path: Path) -> tuple[str, ...]:
    # On a Mac, `.GIT/config` names the same file as `.git/config`.
    return tuple(map(str.casefold, path.parts)) if sys.platform == "darwin" else path.parts


def _is_link(path: Path) -> bool:
    return os.path.islink(path)  # noqa: PTH114 (pathlib's raises in a folder that is closed to us)
