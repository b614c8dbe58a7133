"""The services that the agent loop depends on, so that it needs no knowledge of actors."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from workrail_actors.agent.reservations import Reservations
from workrail_actors.cancel import Cancel
from workrail_actors.clock import Clock
from workrail_actors.domain.refusal import Refusal
from workrail_actors.events.queue import EventQueue
from workrail_actors.masking import Masker
from workrail_actors.settings import Settings
from workrail_actors.store.database import Database
from workrail_actors.store.intake import Admission
from workrail_actors.triggers.trigger import Trigger
from workrail_actors.workflows.catalog import Catalog
from workrail_actors.workspace.protocol import Workspace
from workrail_actors.workspace.sandbox.launcher import Backend
from workrail_actors.workspace.spec import WorkspaceSpec


@dataclass(frozen=True, slots=True)
class AgentContext:
    """What the Session actor gives the agent for one run."""

    settings: Settings
    store: Database
    log: EventQueue
    clock: Clock
    masker: Masker
    catalog: Catalog
    cancel: Cancel
    sandbox_backend: Callable[[str | None], Backend]  # given `sandbox.image`; raises NoSandbox
    protected: Sequence[Path]  # files that configure runs, which no run may change
    secret_files: Sequence[Path]  # which no run may read
    max_daily_cost_usd: Callable[[], float]
    reservations: Reservations
    trigger: Callable[[], Trigger | None]  # the current version, for its forge token
    submit: Callable[..., list[Admission]]  # `RunService.submit`, for child runs
    notify: Callable[[str], None]  # posts to the operator's inbox
    # Given a worker's label and what to tell of refused requests. Raises NoFreeWorker.
    open_on_worker: Callable[[str, WorkspaceSpec, Callable[[Refusal], None]], Workspace]
    waiting: Callable[[], AbstractContextManager[None]]  # the watchdog ignores time in here
