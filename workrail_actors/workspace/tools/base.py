"""The base classes of the agent's tools, and what a tool call receives and returns."""

import os
import time
from abc import abstractmethod
from collections.abc import Iterator, Mapping, MutableMapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from workrail_actors.cancel import Cancel
from workrail_actors.images import Image
from workrail_actors.validation import error_summary, tool_schema, without_nulls
from workrail_actors.workspace.sandbox.commands import Sandbox

LONGEST_RESULT = 30_000  # characters
PAGE = LONGEST_RESULT - 1_000  # leaves room to say what was left out


@dataclass(frozen=True, slots=True)
class ToolResult:
    """What the model is told about its call."""

    text: str
    is_error: bool = False
    images: tuple[Image, ...] = ()


ToolCall = tuple[str, Mapping[str, Any]]  # the tool's name, and its arguments


class ToolFailure(Exception):
    """A call failed. The message tells the model why, and what to do instead."""


class SeenFile(NamedTuple):
    """How much the agent has seen of one version of a file."""

    version: tuple[int, ...]
    lines: int = 0  # how many, from the top and without a gap
    to_the_end: bool = False
    cut_line: int | None = None  # a line that was too long to show


@dataclass(frozen=True, slots=True)
class ToolContext:
    """The sandbox and the limits of one call to a workspace tool."""

    sandbox: Sandbox
    seen_files: MutableMapping[Path, SeenFile]
    timeout_s: float
    deadline: float
    cancel: Cancel

    def check_deadline(self) -> None:
        """Raise Cancelled or TimeoutError when it is time to stop."""
        self.cancel.check()
        if time.monotonic() >= self.deadline:
            raise TimeoutError

    def absolute(self, name: str) -> Path:
        if name == "~" or name.startswith("~/"):
            return self.sandbox.home / name[2:]
        return self.sandbox.workspace / name

    @contextmanager
    def resolved(self, name: str) -> Iterator[Path]:
        """Resolve a path from the model. An OSError in the block is reported under that name."""
        if "\0" in name:
            raise ToolFailure("A path cannot contain a NUL character.")
        try:
            yield self.sandbox.bounds.resolve(self.absolute(name))
        except TimeoutError:
            raise
        except OSError as error:
            raise ToolFailure(f"{name}: {error.strerror}.") from error

    def display_path(self, path: Path) -> str:
        workspace = self.sandbox.workspace
        return os.fspath(path.relative_to(workspace) if path.is_relative_to(workspace) else path)


class Tool(BaseModel):
    """A tool that the model can call. An instance holds the arguments of one call.

    A subclass's name, docstring and fields are sent to the model on every turn: keep them short.
    """

    model_config = ConfigDict(frozen=True, extra="ignore", defer_build=True)

    name: ClassVar[str]
    summary_keys: ClassVar[tuple[str, ...]] = ()  # the argument that logs show, in each spelling
    # True if its effects are committed with its result, so that it can be rerun after a crash.
    repeatable: ClassVar[bool] = False
    always_offered: ClassVar[bool] = False  # whatever `allowedTools` says
    once_per_reply: ClassVar[bool] = False
    # True if it only writes to the log: it may run after the last step, with no `tool_called`.
    only_reports: ClassVar[bool] = False
    # True for a workspace tool that changes nothing, so that its calls can run side by side.
    only_reads: ClassVar[bool] = False

    @classmethod
    def definition(cls) -> dict[str, Any]:
        """The tool's entry in a request to the model."""
        description = " ".join((cls.__doc__ or "").split())
        return {"name": cls.name, "description": description, "input_schema": tool_schema(cls)}

    @classmethod
    def parse(cls, arguments: Mapping[str, Any]) -> Self:
        """Validate a call's arguments. Raises ToolFailure."""
        try:
            return cls.model_validate(without_nulls(dict(arguments)))
        except ValidationError as error:
            message = f"{cls.name} was not run, as its arguments are wrong. {error_summary(error)}."
            raise ToolFailure(message) from error

    @classmethod
    def summarise(cls, arguments: Mapping[str, Any]) -> str:
        """The main argument of a call, which may be invalid. It is neither masked nor cut."""
        values = (arguments.get(key) for key in cls.summary_keys)
        return next((value for value in values if isinstance(value, str)), "")


class WorkspaceTool(Tool):
    """A tool that acts on the workspace, and knows nothing of the store or the model."""

    # "command" is the long limit of a shell command; "stall" is `stallTimeoutSeconds`.
    time_limit: ClassVar[Literal["command", "stall"]] = "stall"

    @abstractmethod
    def run(self, call: ToolContext) -> ToolResult:
        """Carry out the call. Raises ToolFailure, TimeoutError or Cancelled."""
