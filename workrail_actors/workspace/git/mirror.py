"""The daemon's own copy of a remote. It holds only fetched history, which runs borrow read-only."""

import fcntl
import hashlib
import json
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from urllib.parse import quote

from pydantic import TypeAdapter

from workrail_actors.cancel import Cancel
from workrail_actors.domain.delivery_settings import is_branch_name
from workrail_actors.errors import UserError, raise_if_host_fault
from workrail_actors.git import ConfigEntry, Git
from workrail_actors.lock import try_lock
from workrail_actors.private_files import private_folder
from workrail_actors.settings import Settings
from workrail_actors.workspace.git.upstream import Unreachable, Upstream
from workrail_actors.workspace.locks import lock_for

GITLINK_MODE = "160000"
_FETCHED = "refs/fetched"
_MAX_SUBMODULE_DEPTH = 8
_LOCK_RETRY_S = 0.05
LFS_KEYS = ("lfs.url", "lfs.pushurl", "lfs.fetchinclude", "lfs.fetchexclude")


@dataclass(frozen=True, slots=True)
class Submodule:
    name: str
    path: str
    commit: str
    source: "Source"


@dataclass(frozen=True, slots=True)
class Source:
    """Where a run's history is on this machine, once fetched. It is stored with the run."""

    mirror: str
    url: str | None = None  # of `origin`, without credentials
    submodules: tuple[Submodule, ...] = ()
    lfs_config: tuple[ConfigEntry, ...] = ()  # from the base branch's `.lfsconfig`
    missing: tuple[str, ...] = ()  # what could not be fetched, a sentence for each

    def with_submodules(self) -> Iterator["Source"]:
        yield self
        for submodule in self.submodules:
            yield from submodule.source.with_submodules()

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @staticmethod
    def from_json(text: str) -> "Source":
        return _SOURCE.validate_python(json.loads(text))


_SOURCE = TypeAdapter(Source)


def mirrors_folder(settings: Settings) -> Path:
    return settings.home / "mirrors"


class Mirror:
    """Fetches from one remote. Its methods raise Unreachable if the remote does not answer."""

    def __init__(self, upstream: Upstream, folder: Path) -> None:
        """Open the remote's mirror in `folder`, creating it on first use."""
        self._upstream = upstream
        self.path = folder / f"{hashlib.sha256(ascii(upstream.url).encode()).hexdigest()[:20]}.git"
        self.git = upstream.git.isolated(self.path)
        if not self.path.exists():
            create_mirror(self.git, self.path, upstream.head()[1])

    def default_branch(self) -> str:
        """The remote's default branch; with no remote, the branch that the user is on."""
        if not (branch := self._upstream.head()[0]):
            raise UserError("The repository has no default branch. Name one as baseBranch.")
        return branch

    def fetch_branch(self, branch: str, *, is_base: bool = False) -> str:
        """Fetch a branch, and return the commit that it is at now."""
        if not is_branch_name(branch):
            raise UserError(f"{branch!r} cannot be the name of a git branch.")
        # A base branch keeps a ref, so that the next fetch gets only what is new.
        ref = f"refs/bases/{quote(branch, safe='')}" if is_base else _FETCHED
        if not (commit := self._fetch(f"refs/heads/{branch}", ref)):
            where = self._upstream.url if self._upstream.is_checkout else "The remote"
            raise UserError(
                f"{where} has no branch {branch!r} with a commit on it. "
                "Check the trigger's baseBranch, and that the branch was not deleted."
            )
        return commit

    def fetch_commit(self, commit: str, ref: str) -> str:
        """Fetch exactly this commit. `ref` should lead to it, but may be behind it or ahead."""
        if not (len(commit) in (40, 64) and set(commit) <= set("0123456789abcdef")):
            raise UserError(f"The forge gave {commit!r} as the head, which is no commit id.")
        for source in ref, commit:
            if self._has_whole(commit):
                return commit
            self._fetch(source, _FETCHED)
        if not self._has_whole(commit):
            raise UserError(
                f"The remote does not have {commit[:8]} under {ref}. A newer push may have "
                "replaced it. If not, check that the workspace is a clone of that repository."
            )
        return commit

    def _has_whole(self, commit: str) -> bool:
        """A fetch that was cut short can leave a commit without its files."""
        walk = ("rev-list", "--quiet", "--objects", f"{commit}^{{commit}}", "--not", "--all")
        return self.git.ask(*walk) is not None

    def fetch_source(self, run_id: str, base: str, start: str, depth: int = 0) -> Source:
        """Fetch the submodules and LFS files of both commits, and keep them all for this run.

        Addresses are read only from `base`. A stranger's pull request could otherwise have the
        host fetch another repository with the user's credentials.
        """
        commits = dict.fromkeys((base, start))
        pins = "".join(f"update refs/runs/{run_id}/{commit} {commit}\n" for commit in commits)
        with locked(self.path, self.git.cancel):
            self.git("update-ref", "--stdin", stdin=pins)
        url = None if self._upstream.is_checkout else self._upstream.url
        source = Source(str(self.path), url)
        if any(self._uses_lfs(commit) for commit in commits):
            source = self._with_lfs_files(source, base, commits)
        submodules, missing = [], list(source.missing)
        for name, path, address, commit in self._submodules(base, commits):
            try:
                if depth >= _MAX_SUBMODULE_DEPTH:
                    raise UserError(f"Submodules may be nested {_MAX_SUBMODULE_DEPTH} deep.")
                mirror = Mirror(self._upstream.for_submodule(address), self.path.parent)
                mirror.fetch_commit(commit, "HEAD")
                inner = mirror.fetch_source(run_id, commit, commit, depth + 1)
            except UserError as error:
                _raise_if_local(error)
                missing.append(f"The submodule {path} is empty: it could not be fetched. {error}")
            else:
                submodules.append(Submodule(name, path, commit, inner))
                missing += inner.missing
        return replace(source, submodules=tuple(submodules), missing=tuple(missing))

    def _uses_lfs(self, commit: str) -> bool:
        git = self.git.using(GIT_LITERAL_PATHSPECS="0")
        return git.ask("grep", "-q", "filter=lfs", commit, ":(glob)**/.gitattributes") is not None

    def _with_lfs_files(self, source: Source, base: str, commits: Iterable[str]) -> Source:
        config = tuple(e for e in self._config_file(base, ".lfsconfig") if e[0] in LFS_KEYS)
        try:
            if not self.git.has_lfs:
                raise UserError("git-lfs is not installed on the daemon's machine.")
            self._upstream.lfs(self.path, config, "fetch", "origin", *commits)
        except UserError as error:
            _raise_if_local(error)
            source = replace(source, missing=(f"LFS files may be only pointers. {error}",))
        return replace(source, lfs_config=config)

    def _submodules(self, base: str, commits: Iterable[str]) -> list[tuple[str, str, str, str]]:
        """The name, path, address and commit of each submodule that git would check out."""
        config = dict(self._config_file(base, ".gitmodules"))
        names = {
            path: key.removeprefix("submodule.").removesuffix(".path")
            for key, path in config.items()
            if key.endswith(".path")
        }
        found = []
        for commit in commits if names else ():
            for entry in self.git.names("ls-tree", "-z", commit, "--", *names):
                details, _, path = entry.partition("\t")
                mode, _, pinned = details.split()
                prefix = f"submodule.{names.get(path)}"
                address, update = config.get(f"{prefix}.url"), config.get(f"{prefix}.update")
                if mode == GITLINK_MODE and address and update != "none":
                    found.append((names[path], path, address, pinned))
        return list(dict.fromkeys(found))

    def _config_file(self, commit: str, name: str) -> list[ConfigEntry]:
        with suppress(UserError):  # most repositories have no such file
            return self.git.config_entries("--blob", f"{commit}:{name}", "--no-includes")
        return []

    def _fetch(self, source: str, ref: str) -> str | None:
        with locked(self.path, self.git.cancel):
            # These can only be left by a process that was killed in mid-fetch.
            for name in ref, "shallow":
                (self.path / f"{name}.lock").unlink(missing_ok=True)
            return self.git.commit_id(ref) if self._upstream.fetch(self.path, source, ref) else None


def create_mirror(git: Git, path: Path, commit: str) -> None:
    """Create it whole or not at all. `commit` is any of its history, or empty."""
    folder = private_folder(path.parent)
    with locked(folder, git.cancel), tempfile.TemporaryDirectory(dir=folder) as draft:
        if not path.exists():
            init_bare(git.isolated(Path(draft, "git")), commit)
            Path(draft, "git").rename(path)


@contextmanager
def locked(folder: Path, cancel: Cancel) -> Iterator[None]:
    """Lock a folder against other threads, and other processes such as `worktrain doctor`."""
    with lock_for(folder).held(cancel), ExitStack() as stack:
        with suppress(FileNotFoundError):  # git then reports that the mirror is gone
            stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
            while not try_lock(descriptor, fcntl.LOCK_EX):
                cancel.wait(_LOCK_RETRY_S)
                cancel.check()
        yield


def init_bare(git: Git, commit: str) -> None:
    """Create the repository that `git` points at, with no hooks and no branch."""
    object_format = "sha256" if len(commit) == 64 else "sha1"
    git("init", "--quiet", "--bare", "--template=", f"--object-format={object_format}")


def release(git: Git, source: Source, run_id: str) -> None:
    """Let the mirrors drop what they kept for a run."""
    for path in {Path(each.mirror) for each in source.with_submodules()}:
        with suppress(UserError), locked(path, git.cancel):
            mirror = git.isolated(path)
            pins = mirror("for-each-ref", "--format=delete %(refname)", f"refs/runs/{run_id}/")
            mirror("update-ref", "--stdin", stdin=f"{pins}\n".lstrip())


def collect_garbage(git: Git, folder: Path) -> None:
    """Pack the mirrors that need it. Each fetch adds files, and many files slow every run."""
    for path in folder.glob("*.git"):
        with locked(path, git.cancel):
            mirror = git.isolated(path).configured(("gc.auto", "6700"), ("gc.autoDetach", "false"))
            mirror.ask("gc", "--auto", "--quiet")


def _raise_if_local(error: UserError) -> None:
    """A run does without a part that its remote will not give, but not for want of disk space."""
    if not isinstance(error, Unreachable):
        raise_if_host_fault(error)
