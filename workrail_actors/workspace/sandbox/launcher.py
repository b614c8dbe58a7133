"""The interface of a sandbox backend."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from workrail_actors.workspace.sandbox.bounds import FIXED_ROOT, Bounds

BASH = "/bin/bash"
_KEEPER = Path(__file__).with_name("keeper.py")


@dataclass(frozen=True, slots=True)
class Launch:
    """The command line of a launcher: the process that wraps a sandbox's shell, such as `bwrap`.

    Its standard input and output are sockets whose other ends only the daemon holds, and it hands
    them to the shell. It must exit, and kill everything in the sandbox, when the shell exits and
    when the daemon dies. Orphans must stay among its descendants, or those of `find_shell`.

    No command may be able to trace the shell, write its memory or take its descriptors.
    """

    argv: list[str]
    fds: Sequence[int] = ()  # descriptors that it inherits; the daemon then closes them
    # Whether it has its own mounts. Such a sandbox takes little memory, so it is kept while idle.
    mounts: bool = False
    user_namespace: bool = False
    env: Mapping[str, str] = field(default_factory=dict)  # for the launcher itself
    interpreter: str = BASH  # what runs each command
    # For a shell that is not the launcher's descendant: returns its pid, or raises UserError.
    # Such a shell must be the first process of a PID namespace.
    find_shell: Callable[[], int] | None = None


class Backend(Protocol):
    """A way to enforce bounds on commands: bubblewrap, sandlock, sandbox-exec or a container."""

    @property
    def name(self) -> str: ...

    @property
    def mounts(self) -> bool:
        """Whether it can mount one path over another, which a private /tmp requires."""

    def launch(self, bounds: Bounds, argv: list[str], cwd: Path) -> Launch:
        """How to run the shell `argv` in `bounds`. Raises UserError if it cannot enforce them."""


def can_fix_paths(backend: Backend | None) -> bool:
    """Whether a run's folders can be mounted under `FIXED_ROOT`, which must not be the host's."""
    return bool(backend and backend.mounts) and not os.path.lexists(FIXED_ROOT)


def under_keeper(argv: list[str], cwd: Path) -> Launch:
    """Run `argv` under `keeper.py`, which cleans up its processes but restricts nothing."""
    return Launch([sys.executable, "-I", "-S", str(_KEEPER), str(cwd), *argv])
