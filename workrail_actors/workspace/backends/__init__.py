"""The programs that can hold a command to its bounds."""

import signal
import sys
from pathlib import Path
from typing import Protocol

from workrail_actors.workspace.bounds import Bounds
from workrail_actors.workspace.process import Launch

_KEEPER = Path(__file__).parents[1] / "keeper.py"


class Backend(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def mounts(self) -> bool:
        """Whether it can show one file in the place of another, as a private /tmp needs."""

    def launch(self, bounds: Bounds, argv: list[str], cwd: Path) -> Launch:
        """Raises UserError if it cannot keep these bounds."""


def kept(argv: list[str], cwd: Path) -> Launch:
    """A launch under the keeper, which adds no bounds of its own."""
    return Launch([sys.executable, "-I", "-S", str(_KEEPER), str(cwd), *argv], signal.SIGTERM)
