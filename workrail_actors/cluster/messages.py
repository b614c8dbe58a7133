"""What a daemon and its workers send each other, and its form as JSON."""

import base64
import json
from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal, TypeVar, get_type_hints

from pydantic import BaseModel, TypeAdapter

from workrail_actors.domain.refusal import Refusal
from workrail_actors.domain.run_settings import SandboxOptions, Service
from workrail_actors.workspace.git.clone import CloneSpec
from workrail_actors.workspace.protocol import WorkerState, Workspace

T = TypeVar("T")

# Raise it with any change to these messages, or to `Workspace` and its data. `Report` and `Answer`
# must stay readable by every version, as they carry the refusal.
VERSION = 2
# A larger message goes directly between daemon and worker, and not into Temporal's history.
LARGEST_INLINE = 8192


@dataclass(frozen=True, slots=True)
class Report:
    """What a worker tells the daemon every few seconds."""

    name: str
    version: int
    labels: tuple[str, ...]
    slots: int
    state: Literal["ready", "draining", "stopped"]
    problem: str  # why it takes no runs; empty if it does
    folders: tuple[str, ...]  # the root runs whose folders it has
    leases: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Answer:
    """The daemon's answer to a `Report`."""

    refusal: str = ""
    url: str = ""
    timeout_s: float = 0
    old_folders: tuple[str, ...] = ()
    ended_leases: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Offer:
    """Asks a worker to hold a slot for a run and its children."""

    lease_id: str
    root_id: str


@dataclass(frozen=True, slots=True)
class Envelope:
    """A `Call` or its `Reply`, as Temporal carries it. Without a body, the daemon has that."""

    lease_id: str
    call_id: str
    body: str | None


@dataclass(frozen=True, slots=True)
class Call:
    """A method of `Workspace`; or `open`; or `leave`, which ends a `with` block."""

    run_id: str
    handle_id: str  # new with each `open`, so that a call from before it is not carried out
    method: str
    arguments: dict[str, Any]
    seen_files: str | None = None  # set if the daemon has replaced them


@dataclass(frozen=True, slots=True)
class Failure:
    kind: Literal["cancelled", "user", "program", "host", "lost", "crash"]
    message: str = ""


@dataclass(frozen=True, slots=True)
class Reply:
    """A call's result, with the state that would otherwise need calls of its own."""

    value: Any = None
    failure: Failure | None = None
    is_ready: bool = False
    seen_files: str | None = None  # set if they have changed
    refusals: tuple[Refusal, ...] = ()


@dataclass(frozen=True, slots=True)
class Open:
    """The argument of `open`. It holds secrets, so it never goes through Temporal."""

    folder_id: str | None  # that of the folder which the run last worked in
    clone: CloneSpec  # with the daemon's paths, which the worker replaces
    sandbox: SandboxOptions
    credentials: tuple[dict[str, str | None], ...]
    variables: dict[str, str]  # the daemon's values for `sandbox.env` and `sandbox.setupEnv`
    env: dict[str, str]
    services: tuple[Service, ...]


@dataclass(frozen=True, slots=True)
class Opened:
    path: Path
    description: str
    state: WorkerState


@dataclass(frozen=True, slots=True)
class Saved:
    """The result of `checkpoint` and `close`. The daemon has been sent the tree."""

    tree: str | None  # that of the last checkpoint
    is_current: bool  # whether it holds all of the agent's work


@dataclass(frozen=True, slots=True)
class History:
    """What a run needs of one of the daemon's repositories."""

    name: str
    commits: tuple[str, ...]
    tags: dict[str, str]  # by full name
    shallow: tuple[str, ...]
    lfs_objects: tuple[str, ...]


def encode(value: object) -> str:
    return json.dumps(value, default=_as_json, separators=(",", ":"))


def decode(kind: type[T], text: str | bytes) -> T:
    """Raises ValueError if the text is not such a value."""
    return convert(kind, json.loads(text, object_hook=_as_bytes))


def convert(kind: type[T], value: Any) -> T:
    return _adapter(kind).validate_python(value)  # type: ignore[arg-type, no-any-return]


def arguments_of(method: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Give a call's decoded arguments the types that `Workspace` declares for them."""
    types = _parameter_types(method)
    return {name: convert(types[name], value) for name, value in arguments.items()}


@cache
def _parameter_types(method: str) -> dict[str, Any]:
    return get_type_hints(getattr(Workspace, method))


_adapter = cache(TypeAdapter)


def _as_json(value: object) -> object:
    match value:
        case bytes():
            return {"\0bytes": base64.b64encode(value).decode()}
        case Path():
            return str(value)
        case frozenset():
            return sorted(value)
        case BaseModel():
            return value.model_dump(mode="json", by_alias=True)
        case _ if is_dataclass(value):
            return {each.name: getattr(value, each.name) for each in fields(value)}
    raise TypeError(f"{type(value).__name__} is not plain data")


def _as_bytes(value: dict[str, Any]) -> object:
    return base64.b64decode(value["\0bytes"]) if value.keys() == {"\0bytes"} else value
