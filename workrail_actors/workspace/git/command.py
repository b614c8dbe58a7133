"""The daemon's own git, which runs outside the sandbox.

It is always pointed at the operator's git folder, whose config no run can write, and never finds
one by way of a worktree. Hooks, filters and monitors stay off even so: the operator's own may
name a script that the agent can change.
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
from workrail_actors.settings import Settings
from workrail_actors.text import one_line
from workrail_actors.trusted_path import trusted_path

TIMEOUT_S = 900
LARGEST_OUTPUT = 64 << 20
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
    "LC_ALL": "C",  # some of its messages are matched
}
# Of git's own variables, only those that say how to reach a remote, or where the user's config is.
_INHERITED = ("GIT_SSH", "GIT_SSL", "GIT_ASKPASS", "GIT_EXEC_PATH", "GIT_CONFIG_GLOBAL")
_HELPER = '!f() { printf "username=oauth2\\npassword=%s\\n" "$WORKTRAIN_GIT_TOKEN"; }; f'


class GitFailed(UserError):
    pass


@dataclass(frozen=True, slots=True)
class Remote:
    address: str  # a remote's name, or a URL with no credentials in it
    token: str = field(default="", repr=False)


@dataclass(frozen=True, slots=True)
class Git:
    cwd: Path
    cancel: Cancel
    environment: Mapping[str, str] = field(repr=False)
    config: tuple[tuple[str, str], ...]

    @classmethod
    def of(cls, checkout: Path, settings: Settings, cancel: Cancel) -> Self:
        """For the repository of the operator's checkout. Raises UserError if it is none."""
        git = cls(checkout, cancel, _environment(settings), tuple(_CONFIG.items()))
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

    def using(self, **variables: str) -> Self:
        return replace(self, environment={**self.environment, **variables})

    def filters(self) -> set[str]:
        """The names of the filters that the operator has configured, such as `lfs`."""
        keys = self("config", "--list", "--name-only").splitlines()
        return {key[7:].rpartition(".")[0] for key in keys if key.startswith("filter.")}

    def over(self, files: Path, index: Path) -> Self:
        """For the files of a worktree, with an index that the agent cannot reach."""
        off = {"clean": "", "smudge": "", "process": "", "required": "false"}
        config = [(f"filter.{name}.{key}", off[key]) for name in self.filters() for key in off]
        git = replace(self, cwd=files, config=(*self.config, *config))
        return git.using(
            GIT_DIR=str(self.common), GIT_WORK_TREE=str(files), GIT_INDEX_FILE=str(index)
        )

    def signed_in(self, remote: Remote) -> Self:
        if not remote.token:
            return self
        url, parts = remote.address, urlsplit(remote.address)
        config = [
            # Other helpers would save the token. Ours answers for this host alone.
            ("credential.helper", ""),
            (f"credential.{parts.scheme}://{parts.netloc}.helper", _HELPER),
            # The longest match wins, so an operator's rule cannot turn the URL into an ssh one.
            (f"url.{url}.insteadOf", url),
            (f"url.{url}.pushInsteadOf", url),
        ]
        return replace(self, config=(*self.config, *config)).using(WORKTRAIN_GIT_TOKEN=remote.token)

    def __call__(self, *arguments: str, stdin: str = "") -> str:
        """Its output, without the last newline. Raises GitFailed, and Cancelled."""
        self.cancel.check()
        environment = {**self.environment, "GIT_CONFIG_COUNT": str(len(self.config))}
        for number, (key, value) in enumerate(self.config):
            environment |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        with tempfile.TemporaryFile() as output:
            self._run(arguments, environment, os.fsencode(stdin), output)
            if output.tell() > LARGEST_OUTPUT:
                raise GitFailed(f"git {arguments[0]} printed over {LARGEST_OUTPUT >> 20} MiB")
            output.seek(0)
            return os.fsdecode(output.read()).removesuffix("\n")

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
                _, errors = process.communicate(stdin, TIMEOUT_S)
            except subprocess.TimeoutExpired:
                _stop(process)
                raise GitFailed(f"git {arguments[0]} took more than {TIMEOUT_S} s") from None
        self.cancel.check()
        if process.returncode:
            lines = os.fsdecode(errors).splitlines()
            said = one_line(" ".join(line for line in lines if not line.startswith("hint:")))
            raise GitFailed(f"git {arguments[0]}: {said[-1000:].rstrip('.')}")

    def ask(self, *arguments: str) -> str | None:
        """For a question to which git says no by failing."""
        try:
            return self(*arguments)
        except GitFailed:
            return None

    def names(self, *arguments: str, stdin: str = "") -> list[str]:
        """The output of a command that was given `-z`."""
        return self(*arguments, stdin=stdin).split("\0")[:-1]


def _environment(settings: Settings) -> dict[str, str]:
    kept = {
        name: value
        for name, value in settings.values.items()
        if name.isidentifier() and (not name.startswith("GIT_") or name.startswith(_INHERITED))
    }
    if not shutil.which("git", path=(path := trusted_path(settings))):
        raise UserError("git is not installed, or not on the daemon's PATH. Install it.")
    if authority := settings.get("REQUESTS_CA_BUNDLE") or settings.get("SSL_CERT_FILE"):
        kept.setdefault("GIT_SSL_CAINFO", authority)
    return kept | _ENVIRONMENT | {"PATH": path}


def _stop(process: subprocess.Popen[bytes]) -> None:
    """By SIGTERM, on which git removes its lock files."""
    if process.returncode is None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGTERM)
