"""Running git on the host, outside any sandbox. Every git command of ours starts here.

Hooks and file monitors are always off: even the user's own may name a script that a run can change.
"""

import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import IO, Self
from urllib.parse import urlsplit

from workrail_actors.cancel import Cancel
from workrail_actors.errors import UserError
from workrail_actors.http import git_network_environment
from workrail_actors.settings import Settings
from workrail_actors.text import one_line
from workrail_actors.trusted_path import SYSTEM_PATH, trusted_path

MAX_OUTPUT_BYTES = 64 << 20

ConfigEntry = tuple[str, str]  # key and value

_CONFIG = {
    "core.hooksPath": os.devnull,
    "core.fsmonitor": "false",
    "core.sparseCheckout": "false",
    "core.splitIndex": "false",
    "core.untrackedCache": "false",
    "core.quotePath": "false",
    "submodule.recurse": "false",
    "gc.auto": "0",
    "maintenance.auto": "false",
    "http.lowSpeedLimit": "1",
    "http.lowSpeedTime": "60",
}
_ENVIRONMENT = {
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_LITERAL_PATHSPECS": "1",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "LC_ALL": "C",  # some of git's messages are matched
}
# Of git's own variables, we pass on only those that say how to reach a remote, or where the user's
# config is. Others, such as the GIT_DIR of a hook that started us, would change the repository.
_INHERITED = ("GIT_SSH", "GIT_SSL", "GIT_ASKPASS", "GIT_EXEC_PATH", "GIT_CONFIG_GLOBAL")
_CREDENTIAL_HELPER = (
    '!f() { printf "username=%s\\npassword=%s\\n" '
    '"$WORKTRAIN_GIT_USER" "$WORKTRAIN_GIT_TOKEN"; }; f'
)


class GitFailed(UserError):
    """Git could not be started, took too long, or exited with an error."""


@dataclass(frozen=True, slots=True)
class Remote:
    """Where to fetch or push. The token is kept apart, so that it is never shown or saved."""

    address: str
    token: str = field(default="", repr=False)
    user: str = "oauth2"


@dataclass(frozen=True, slots=True)
class Git:
    """A way to run git: call it with the arguments. Its methods return changed copies."""

    cwd: Path
    environment: Mapping[str, str] = field(repr=False)
    config: tuple[ConfigEntry, ...] = field(default=(), repr=False)
    cancel: Cancel = field(default_factory=Cancel)
    timeout_s: float = 900

    @classmethod
    def for_user(cls, cwd: Path, settings: Settings, cancel: Cancel | None = None) -> Self:
        """Git with the user's configuration, credentials, proxy and CA."""
        if not shutil.which("git", path=(path := trusted_path(settings))):
            raise UserError("git is not installed, or not on the daemon's PATH. Install it.")
        inherited = {
            name: value
            for name, value in settings.values.items()
            if name.isidentifier() and (not name.startswith("GIT_") or name.startswith(_INHERITED))
        }
        environment = inherited | git_network_environment(settings) | _ENVIRONMENT | {"PATH": path}
        return cls(cwd, environment, tuple(_CONFIG.items()), cancel or Cancel())

    @classmethod
    def for_reading(cls, cwd: Path, home: Path) -> Self:
        """The system's git, for a quick question about a repository. It overrides no setting."""
        return cls(cwd, {"PATH": SYSTEM_PATH, "HOME": str(home)}, timeout_s=10)

    @classmethod
    def of(cls, checkout: Path, settings: Settings, cancel: Cancel) -> Self:
        """For the repository of the user's checkout. Raises UserError if it is none."""
        git = cls.for_user(checkout, settings, cancel)
        try:
            common = git("rev-parse", "--path-format=absolute", "--git-common-dir")
        except GitFailed as error:
            raise UserError(
                f"{checkout} must be a git repository for a run to get a worktree of it: {error}. "
                "Clone the repository there, or write branchStrategy: none."
            ) from error
        return git.using(GIT_COMMON_DIR=common)

    @property
    def common(self) -> Path:
        return Path(self.environment["GIT_COMMON_DIR"])

    def filters(self) -> set[str]:
        """The names of the filters that the user has configured, such as `lfs`."""
        keys = self("config", "--list", "--name-only").splitlines()
        return {key[7:].rpartition(".")[0] for key in keys if key.startswith("filter.")}

    def over(self, files: Path, index: Path) -> Self:
        """For the files of a worktree, with an index that the agent cannot reach."""
        off = {"clean": "", "smudge": "", "process": "", "required": "false"}
        config = [(f"filter.{name}.{key}", off[key]) for name in self.filters() for key in off]
        git = replace(self.configured(*config), cwd=files)
        return git.using(
            GIT_DIR=str(self.common), GIT_WORK_TREE=str(files), GIT_INDEX_FILE=str(index)
        )

    def using(self, **variables: str) -> Self:
        return replace(self, environment={**self.environment, **variables})

    def configured(self, *entries: ConfigEntry) -> Self:
        return replace(self, config=(*self.config, *entries))

    def signed_in(self, remote: Remote) -> Self:
        """With the remote's token, if it has one. It reaches git through the environment."""
        if not remote.token:
            return self
        url, parts = remote.address, urlsplit(remote.address)
        return self.configured(
            # Other helpers would save the token. Ours answers for this host alone, so a redirect
            # to another host gets nothing.
            ("credential.helper", ""),
            (f"credential.{parts.scheme}://{parts.netloc}.helper", _CREDENTIAL_HELPER),
            # The longest match wins, so a rule of the user's cannot turn the URL into an ssh one.
            (f"url.{url}.insteadOf", url),
            (f"url.{url}.pushInsteadOf", url),
        ).using(WORKTRAIN_GIT_USER=remote.user, WORKTRAIN_GIT_TOKEN=remote.token)

    def __call__(self, *arguments: str, stdin: str = "") -> str:
        """Run git, and return its output without the last newline. Raises GitFailed, Cancelled."""
        self.cancel.check()
        environment = {**self.environment, "GIT_CONFIG_COUNT": str(len(self.config))}
        for number, (key, value) in enumerate(self.config):
            environment |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        with tempfile.TemporaryFile() as output:
            self._run(arguments, environment, os.fsencode(stdin), output)
            if output.tell() > MAX_OUTPUT_BYTES:
                raise GitFailed(f"git {arguments[0]} printed over {MAX_OUTPUT_BYTES >> 20} MiB")
            output.seek(0)
            return os.fsdecode(output.read()).removesuffix("\n")

    def ask(self, *arguments: str, stdin: str = "") -> str | None:
        """Run a command that says no by failing, and return None in that case."""
        try:
            return self(*arguments, stdin=stdin)
        except GitFailed:
            return None

    def names(self, *arguments: str, stdin: str = "") -> list[str]:
        """Run a command that was given `-z`, and return the fields of its output."""
        return self(*arguments, stdin=stdin).split("\0")[:-1]

    def _run(
        self, arguments: Sequence[str], env: Mapping[str, str], stdin: bytes, output: IO[bytes]
    ) -> None:
        try:
            process = subprocess.Popen(
                ["git", *arguments],
                cwd=self.cwd,
                env=env,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=subprocess.PIPE,
                start_new_session=True,  # ssh then has no terminal to ask a question on
            )
        except OSError as error:
            raise GitFailed(f"git cannot be started in {self.cwd}: {error.strerror}") from error
        with process, self.cancel.interrupting(partial(_stop, process)):
            try:
                _, errors = process.communicate(stdin, self.timeout_s)
            except subprocess.TimeoutExpired:
                raise GitFailed(f"git had no answer after {self.timeout_s:g} s") from None
            finally:
                _stop(process)
        self.cancel.check()
        if process.returncode:
            lines = os.fsdecode(errors).splitlines()
            said = one_line(" ".join(line for line in lines if not line.startswith("hint:")))
            raise GitFailed(f"git {arguments[0]}: {said[-1000:].rstrip('.')}")


def _stop(process: subprocess.Popen[bytes]) -> None:
    """End git, if it still runs, by SIGTERM: on that it removes its lock files."""
    if process.returncode is None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGTERM)
