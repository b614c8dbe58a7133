"""The table of paths that a run may read or write, shared by all backends and file tools."""

import errno
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from itertools import takewhile
from pathlib import Path

ROOT = Path("/")
# Where commands find a run's own folders, if the sandbox can mount them. What setup installs often
# holds its own path, as a venv does, and so a copy of it works in another run only at the same one.
FIXED_ROOT = Path("/worktrain")
FIXED_WORKSPACE = FIXED_ROOT / "workspace"
FIXED_HOME = FIXED_ROOT / "home"
FIXED_TMP = FIXED_ROOT / "tmp"  # only if /tmp is the host's
NOBODY = 65534  # the user that commands see as theirs if the daemon is root
_MAX_LINKS = 40


class Access(IntEnum):
    """What a run may do with a path. Each level includes the ones before it."""

    NONE = 0
    READ = 1
    WRITE = 2


@dataclass(frozen=True, slots=True)
class PathRule:
    """The access to a path and everything below it, unless a deeper rule overrides it.

    The path must contain no symlinks.
    """

    path: Path
    access: Access
    stand_in: Path | None = None  # a host path that commands see in place of `path`
    live: bool = False  # commands must see the entries that the host adds or replaces in it

    @property
    def on_host(self) -> Path:
        return self.stand_in or self.path


class Bounds:
    """Everything that a run may reach: path rules, and whether it has the network."""

    def __init__(
        self,
        rules: Iterable[PathRule],
        *,
        network: bool = False,
        aliases: Iterable[Path] = (),
        pipes: Path | None = None,
        proxy_port: int | None = None,
    ) -> None:
        """`aliases` are the host's symlinks that must also exist inside the sandbox.
        `pipes` is a read-only folder of named pipes, to which commands may write.
        `proxy_port` is the one port of the host's loopback to which they may connect.

        If two rules name the same path, the later one wins. A path with no rule is closed.
        """
        self._rules = {_key(rule.path): rule for rule in (PathRule(ROOT, Access.NONE), *rules)}
        self.network = network
        self.aliases = tuple(aliases)
        self.pipes = pipes
        self.proxy_port = proxy_port

    def with_pipes(self, folder: Path, proxy_port: int | None = None) -> "Bounds":
        rules = [*self.rules, PathRule(folder, Access.READ)]
        return Bounds(
            rules, network=self.network, aliases=self.aliases, pipes=folder, proxy_port=proxy_port
        )

    def with_rules(self, rules: Iterable[PathRule]) -> "Bounds":
        """These bounds, with other path rules."""
        return Bounds(
            rules,
            network=self.network,
            aliases=self.aliases,
            pipes=self.pipes,
            proxy_port=self.proxy_port,
        )

    def moved(self, folders: Mapping[Path, Path]) -> "Bounds":
        """The same bounds, with each of these host folders at another path for commands."""

        def move(rule: PathRule) -> PathRule:
            for old, new in folders.items():
                if rule.path.is_relative_to(old):
                    return replace(
                        rule, path=new / rule.path.relative_to(old), stand_in=rule.on_host
                    )
            return rule

        return self.with_rules(map(move, self.rules))

    @cached_property
    def rules(self) -> Sequence[PathRule]:
        """All rules, sorted so that a folder's rule comes before the rules inside it."""
        return [self._rules[key] for key in sorted(self._rules)]

    @cached_property
    def in_writable_folders(self) -> Sequence[Path]:
        """The rules' paths that lie in a folder which commands can write."""
        return [r.path for r in self.rules if self.access(r.path.parent) is Access.WRITE]

    def rule_for(self, path: Path) -> PathRule:
        """The deepest rule that covers `path`."""
        key = _key(path)
        while key not in self._rules:
            key = key[:-1]
        return self._rules[key]

    def has_rule(self, folder: Path, name: str) -> bool:
        """Whether this entry of a folder has a rule of its own."""
        return _key(folder, name) in self._rules

    def access(self, path: Path) -> Access:
        return self.rule_for(path).access

    def mounts(self) -> Iterator[PathRule]:
        """What a backend has to mount to enforce the rules, outer paths first."""
        mounted: set[Path] = set()
        for rule in self.rules:
            outer = self.rule_for(rule.path.parent)
            same_as_outer = rule.access is outer.access and not rule.stand_in and not outer.stand_in
            if same_as_outer or not os.path.lexists(rule.on_host):
                continue
            # A command could move a mount by renaming a writable folder above it. Mount points
            # cannot be renamed, so make each of those folders a mount point too.
            unmounted = takewhile(lambda folder: folder not in mounted, rule.path.parents)
            renamable = list(takewhile(lambda path: self.access(path) is Access.WRITE, unmounted))
            if renamable and outer.stand_in and not (rule.access or rule.stand_in):
                continue  # a closed path in the host's /tmp, which the run's own /tmp hides
            for folder in reversed(renamable):
                yield PathRule(folder, Access.WRITE, outer.stand_in and self.on_host(folder))
            mounted.update([rule.path, *renamable])
            yield rule

    def on_host(self, path: Path) -> Path:
        """Translate a path as commands see it into the path of the same file on the host."""
        rule = self.rule_for(path)
        below = path.parts[len(rule.path.parts) :]
        return rule.stand_in.joinpath(*below) if rule.stand_in else path

    def resolve(self, path: Path) -> Path:
        """Follow the symlinks in an absolute path as a sandboxed command would."""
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
            if (links := links + 1) > _MAX_LINKS:
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
            pending += reversed(target.parts)
        return resolved


def real(path: Path) -> Path:
    """Resolve symlinks on the host, without raising on a loop as `Path.resolve` can."""
    return Path(os.path.realpath(path))


def links_in(path: Path) -> list[Path]:
    """The location of every symlink that is followed while resolving `path`."""
    links: list[Path] = []
    pending = [path]
    while pending and len(links) < _MAX_LINKS:
        last = pending.pop()
        for step in (last, *last.parents):
            # Path.is_symlink raises in an unreadable folder.
            if os.path.islink(step) and (link := real(step.parent) / step.name) not in links:  # noqa: PTH114
                links.append(link)
                pending.append(link.parent / link.readlink())
    return links


def _key(path: Path, *below: str) -> tuple[str, ...]:
    parts = path.parts + below
    # On a Mac, `.GIT/config` names the same file as `.git/config`.
    return tuple(map(str.casefold, parts)) if sys.platform == "darwin" else parts
