"""What every tool takes and gives."""

import os
import time
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from workrail_actors.cancel import Cancel
from workrail_actors.workspace.sandbox.commands import Sandbox

LONGEST_RESULT = 30_000  # characters
PAGE = LONGEST_RESULT - 1_000  # leaves room to say what was left out


@dataclass(frozen=True, slots=True)
class ToolResult:
    text: str
    is_error: bool = False


class ToolFailure(Exception):
    """Its message tells the model what was wrong and what to do instead."""


@dataclass(frozen=True, slots=True)
class ToolContext:
    """The circumstances of one tool call."""

    sandbox: Sandbox
    seen: dict[Path, tuple[int, ...]]  # each file that the agent has read, as it was then
    timeout_s: float
    deadline: float
    cancel: Cancel

    def seconds_left(self) -> float:
        """Raises Cancelled or TimeoutError when it is time to stop."""
        self.cancel.check()
        if (left := self.deadline - time.monotonic()) <= 0:
            raise TimeoutError
        return left

    def absolute(self, name: str) -> Path:
        if name == "~" or name.startswith("~/"):
            return self.sandbox.home / name[2:]
        return self.sandbox.workspace / name

    @contextmanager
    def at(self, name: str) -> Iterator[Path]:
        """The path that the model named, resolved. Failures in the block are told as its own."""
        if "\0" in name:
            raise ToolFailure("A path cannot hold a NUL character.")
        try:
            yield self.sandbox.bounds.resolve(self.absolute(name))
        except TimeoutError:
            raise
        except OSError as error:
            raise ToolFailure(f"{name}: {error.strerror}.") from error

    def shown(self, path: Path) -> str:
        workspace = self.sandbox.workspace
        return os.fspath(path.relative_to(workspace) if path.is_relative_to(workspace) else path)


class Tool(BaseModel):
    """A subclass's name, docstring and fields are what the model is told, on every turn."""

    model_config = ConfigDict(frozen=True, extra="ignore", defer_build=True)

    @abstractmethod
    def run(self, call: ToolContext) -> ToolResult:
        """Raises ToolError, TimeoutError or Cancelled."""
