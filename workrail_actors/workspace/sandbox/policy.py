"""The rules that decide what a run may reach, from its trigger, its workspace and the host."""

import os
import re
import stat
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from workrail_actors.domain.run_settings import SandboxOptions
from workrail_actors.errors import UserError
from workrail_actors.masking import Masker
from workrail_actors.settings import Settings
from workrail_actors.workspace.sandbox.bounds import ROOT, Access, Bounds, PathRule, links_in, real
from workrail_actors.workspace.sandbox.git_bounds import Repository, find_repository
from workrail_actors.workspace.sandbox.scratch import Scratch
from workrail_actors.workspace.sandbox.system_files import SYSTEM, private_system_files
from workrail_actors.workspace.sandbox.toolchains import toolchains
from workrail_actors.workspace.sandbox.variables import PATH_VARIABLES, operator_home

TMP = Path("/tmp")
# The daemon's own code runs outside the sandbox, so a run must never be able to change it.
_OWN_CODE = (Path(__file__).parents[2], Path(sys.prefix))
_GIT_CREDENTIALS = re.compile(
    r"""((?<=http://)|(?<=https://)) ([^/\s:]*:[^/\s]*|[^/\s]{20,})@  # a password, or a token
    | ^[ \t]*(extraheader|password|token)[ \t]*=.*""",
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)


@dataclass(frozen=True, slots=True)
class CloneAccess:
    """For a workspace that is the run's own clone, whose `.git` it may therefore change."""

    borrowed: Sequence[Path]  # the history that its git reads
    checkout: Path | None  # the user's, which stays closed even under a readable folder


@dataclass(frozen=True)
class SandboxPolicy:
    """Computes a run's `Bounds`. `protected` lists paths that the run must never change."""

    options: SandboxOptions
    workspace: Path
    settings: Settings
    masker: Masker
    protected: Sequence[Path]
    clone: CloneAccess | None
    secret_files: Sequence[Path] = ()

    def check(self) -> None:
        """Raise UserError for settings that no backend could make safe."""
        workspace, state = real(self.workspace), self._state_folders()
        if workspace in (ROOT, self._home, *state):
            raise UserError(
                f"The workspace {self.workspace} holds your keys and settings, which the agent "
                "must not reach. Use a project's own folder as the workspace."
            )
        if _writable_only_as_root(workspace):
            raise UserError(
                f"The workspace {self.workspace} belongs to another user. Commands get none of "
                "root's privileges, so they could not write there. Run the daemon as that user, "
                "or give it a checkout of its own."
            )
        for path in (*self.options.read, *self.options.write, *self.options.setup_read):
            if real(path) in (ROOT, *state) or real(path).is_relative_to("/proc"):
                raise UserError(
                    f"The sandbox block opens {path}, which holds the daemon's secrets and state. "
                    "Name only the files or folders that the run needs."
                )
        for path in self.secret_files:
            if self._is_writable(real(path), hidden=state):
                raise UserError(
                    f"The key {path} lies in a folder that the agent can write, where a running "
                    "command could read it once you replace it. Move it out of that folder."
                )
        state_paths = self.settings.home, self.settings.data_dir
        for path in (*self.protected, *self.secret_files, *state_paths):
            if link := self._replaceable_link(path):
                raise UserError(
                    f"{path} is reached through the symlink {link}, which the agent could point "
                    f"elsewhere. Use {real(path)} itself, or move the link out of the workspace."
                )

    def bounds(
        self, scratch: Scratch, env: Mapping[str, str], *, setup: bool, mounts: bool
    ) -> Bounds:
        """The bounds for the agent's commands or, with `setup`, for the trigger's setup.

        `mounts` says whether the backend can mount one path over another.
        """
        options, workspace = self.options, real(self.workspace)
        if options.off:
            return Bounds([PathRule(ROOT, Access.WRITE)], network=True)
        network = setup or options.network
        tools = [] if options.image else self._tool_paths(env, network)
        readable = self._trusted([*options.read, *(options.setup_read if setup else ())])
        writable = self._trusted(options.write)
        shared = scratch.began_in_repository and not self.clone
        repository = find_repository(workspace, self._home) if shared else None
        hidden = [*private_system_files(), *self._homes_to_hide()]
        if self.clone and self.clone.checkout:
            hidden.append(real(self.clone.checkout))
        borrowed = self.clone.borrowed if self.clone else ()
        rules = [
            *(PathRule(real(path), Access.READ) for path in tools),
            *(PathRule(path, Access.NONE) for path in hidden),
            *(PathRule(real(path), Access.READ) for path in readable),
            *(PathRule(real(path), Access.WRITE) for path in writable),
            *(PathRule(path, Access.NONE) for path in self._state_folders()),
            PathRule(workspace, Access.WRITE),
            *(repository.rules() if repository else ()),
            *(PathRule(real(path), Access.READ) for path in borrowed),
            PathRule(scratch.home, Access.WRITE),
            PathRule(scratch.output, Access.READ),
            PathRule(scratch.logs, Access.READ),
            *(PathRule(real(path), Access.NONE) for path in self.secret_files),
        ]
        rules += self._read_only_rules(Bounds(rules), repository, scratch)
        named = (*tools, *readable, *writable, *borrowed, self.workspace)
        aliases = {link for path in named for link in links_in(path)}
        if mounts and not Bounds(rules).access(TMP):
            rules = _private_tmp(rules, aliases, scratch) + rules
        else:
            rules.append(PathRule(scratch.tmp, Access.WRITE))
        return Bounds(rules, network=network, aliases=sorted(aliases))

    @cached_property
    def _home(self) -> Path:
        return real(operator_home(self.settings))

    def _homes_to_hide(self) -> list[Path]:
        """The operator's home, to be hidden, unless it holds system folders, as a service's can."""
        shared = (*map(real, SYSTEM), TMP)
        return [] if any(path.is_relative_to(self._home) for path in shared) else [self._home]

    def _state_folders(self) -> tuple[Path, Path]:
        return real(self.settings.home), real(self.settings.data_dir)

    def _tool_paths(self, env: Mapping[str, str], network: bool) -> list[Path]:
        """The system folders and toolchains that commands may read."""
        folders = self._beyond_reach(Path(entry) for entry in env["PATH"].split(os.pathsep))
        named = [Path(env[name]) for name in PATH_VARIABLES if name in env]
        if network:
            named.append(Path("/etc/resolv.conf"))  # often a link into /run
        found = self._beyond_reach([*toolchains(tuple(folders), self._home), *named])
        return [*SYSTEM, *(path for path in found if not self._home.is_relative_to(real(path)))]

    def _beyond_reach(self, paths: Iterable[Path]) -> list[Path]:
        """Keep only the absolute paths that the run can neither write to nor redirect."""
        absolute = self._trusted(path for path in paths if path.is_absolute())
        return [path for path in absolute if not self._is_writable(real(path))]

    def _trusted(self, paths: Iterable[Path]) -> list[Path]:
        """Drop the paths that lead through a symlink which a command could have redirected."""
        return [path for path in paths if not self._replaceable_link(path)]

    def _replaceable_link(self, path: Path) -> Path | None:
        """The first symlink on the way to `path` that the run could replace."""
        return next(filter(self._is_writable, links_in(path.absolute())), None)

    def _is_writable(self, path: Path, hidden: Sequence[Path] = ()) -> bool:
        """Whether `path` is in a writable folder, and not in a home or `hidden` one inside that."""
        writable = {real(folder) for folder in (self.workspace, *self.options.write)}
        for folder in (path, *path.parents):
            if folder in writable or folder in (self._home, *hidden):
                return folder in writable
        return False

    def _read_only_rules(
        self, opened: Bounds, repository: Repository | None, scratch: Scratch
    ) -> Iterator[PathRule]:
        """Make protected files, the daemon's code, and git's hooks and config read-only.

        These rules never open a path that is closed in `opened`.
        """
        guarded = [real(path) for path in (*self.protected, *_OWN_CODE)]
        for path, is_folder in repository.guarded() if repository else ():
            guarded.append(path := real(path))
            if opened.access(path) is Access.WRITE and not os.path.lexists(path):
                _reserve(path, is_folder)
        configs = {real(file) for file, _, _ in repository.config} if repository else set()
        for path in guarded:
            if path != real(self.workspace) and opened.access(path) > Access.NONE:
                yield PathRule(
                    path, Access.READ, self._without_secrets(path, scratch, path in configs)
                )

    def _without_secrets(self, path: Path, scratch: Scratch, is_git_config: bool) -> Path | None:
        """If the file holds credentials, such as a token in a URL, return a copy without them."""
        if not path.is_file() or not os.access(path, os.R_OK):
            return None
        text = os.fsdecode(path.read_bytes())
        clean = self.masker.text(_GIT_CREDENTIALS.sub("", text) if is_git_config else text)
        return None if clean == text else scratch.store_copy(os.fsencode(clean))


def _writable_only_as_root(folder: Path) -> bool:
    """Whether the daemon can write to this folder only because it runs as root."""
    if os.geteuid() or not folder.exists():
        return False
    status = folder.stat()
    shared = stat.S_IWGRP if status.st_gid in (os.getegid(), *os.getgroups()) else stat.S_IWOTH
    return status.st_uid != 0 and not status.st_mode & shared


def _reserve(path: Path, is_folder: bool) -> None:
    """Create `path` empty, so that it can be made read-only. Git ignores it while it is empty."""
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        if is_folder:
            path.mkdir()
        else:
            path.touch(exist_ok=False)


def _private_tmp(rules: list[PathRule], aliases: set[Path], scratch: Scratch) -> list[PathRule]:
    """The rules that mount the run's own temporary folder at /tmp."""
    # If a path under the host's /tmp is opened too, close its top folder (/tmp/NAME), so that
    # commands cannot tamper with the folders on which that path is mounted.
    opened = [*(rule.path for rule in rules if rule.access), *(link.parent for link in aliases)]
    closed = [
        PathRule(Path(*path.parts[:3]), Access.NONE) for path in opened if TMP in path.parents
    ]
    return [PathRule(TMP, Access.WRITE, scratch.tmp), *closed]
