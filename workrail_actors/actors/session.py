"""A Session: runs one run's agent, one turn per message."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from workrail_actors import resources
from workrail_actors.agent.context import AgentContext
from workrail_actors.cancel import Cancelled
from workrail_actors.cluster.settings import KEY
from workrail_actors.domain.refusal import Refusal
from workrail_actors.errors import HostFault, UserError
from workrail_actors.events.types import AgentStuck, SessionResumed, SessionStarted
from workrail_actors.service import backups
from workrail_actors.service.run_service import RunService, session_name
from workrail_actors.store import intake, runs
from workrail_actors.store.database import StoreUnavailable, retry_write
from workrail_actors.store.placements import NoFreeWorker
from workrail_actors.store.runs import Ended, Parked, ParkReason, Run, RunState
from workrail_actors.supervision.actor import ActorSpec, Incarnation, SupervisedActor
from workrail_actors.workspace.protocol import Workspace
from workrail_actors.workspace.spec import WorkspaceSpec

if TYPE_CHECKING:
    from workrail_actors.agent.loop import Agent

# Added to the stall timeout, so that a file tool's own timeout comes first.
_GRACE_S = 10
# A killed run is cancelled too, but it has already ended, so parking it changes nothing.
_STOPPED = Parked(ParkReason.SHUTDOWN, "The daemon stopped. The run resumes at its next start.")


@dataclass(frozen=True, slots=True)
class TakeTurn:
    """Make one model call, and run its tools."""


def session_spec(service: RunService, run_id: str) -> ActorSpec:
    name = session_name(run_id)

    def end(outcome: Ended) -> None:
        retry_write(partial(service.end, run_id, outcome), service.tree.stopping.wait)

    def give_up(cause: str) -> None:
        end(Ended(RunState.ERROR, "crashed", f"The run kept crashing: {cause}"))
        service.tree.replace(name, None)

    def hang(timeout_s: float) -> None:
        detail = f"The run made no progress for {timeout_s:g} s, outside any model call or command."
        service.log.emit(AgentStuck("stall", detail), run_id)
        end(Ended(RunState.STUCK, "stall", detail))

    return Session.spec(name, service, run_id, on_give_up=give_up, on_hang=hang)


class Session(SupervisedActor[TakeTurn]):
    def __init__(self, incarnation: Incarnation, service: RunService, run_id: str) -> None:
        super().__init__(incarnation)
        self._service, self._run_id = service, run_id
        self._cleanup = ExitStack()
        self._agent: Agent | None = None
        self._outcome_saved = True

    def begin(self) -> None:
        try:
            with self.waiting():
                self._run = retry_write(self._read_run, self.incarnation.cancel.wait)
        except StoreUnavailable:  # the daemon is stopping, and the next start resumes the run
            self.stop()
            return
        self._outcome_saved = self._run.state is not RunState.RUNNING
        if self._outcome_saved:
            self.stop()
        else:
            self.handle(TakeTurn())

    def _read_run(self) -> Run:
        with self._service.store.reading() as db:
            return runs.get(db, self._run_id)

    def handle(self, message: TakeTurn) -> None:
        outcome: Parked | Ended | None
        try:
            self.incarnation.cancel.check()
            self._agent = self._agent or self._create_agent(self._run)
            outcome = self._agent.turn()
        except Cancelled:
            outcome = _STOPPED
        except NoFreeWorker as wait:
            outcome = Parked(ParkReason.WORKER, str(wait), topic=wait.topic)
        except Exception as error:
            if fault := resources.fault_behind(error, self._service.config.settings):
                outcome = self._service.outcome_of(self._run, fault)
            elif isinstance(error, UserError):
                outcome = Ended(RunState.ERROR, "cannot_run", str(error))
            else:
                raise
        if outcome is None:
            self._service.waiting_runs.remove(self._run_id)
            self.incarnation.tell(TakeTurn())
        else:
            self._save_outcome(outcome)
            self.stop()

    def _create_agent(self, run: Run) -> "Agent":
        service, config = self._service, self._service.config
        if fault := resources.full_disk(config.settings):
            raise fault
        with service.store.reading() as db:
            request = intake.request_of(db, run.id)
        started = SessionStarted(run.workflow_id, run.workspace, run.parent_id)
        service.log.about(run)(SessionResumed(run.workflow_id) if run.started_at else started)
        if run.item:
            service.wake_courier()  # for the status comment
        stall_timeout_s = request.settings.agent_config.stall_timeout_seconds
        self.incarnation.hang_timeout_s = stall_timeout_s + _GRACE_S
        with self.waiting():
            from workrail_actors.agent.loop import Agent  # slow: it loads the model's SDK

        ctx = AgentContext(
            config.settings,
            service.store,
            service.log,
            service.clock,
            service.tree.masker,
            config.catalog,
            cancel=self.incarnation.cancel,
            sandbox_backend=config.probe.backend,
            protected=config.protected,
            secret_files=config.key_files,
            max_daily_cost_usd=lambda: service.config.max_daily_cost_usd,
            reservations=service.reservations,
            trigger=lambda: service.config.triggers.get(run.trigger_id or ""),
            submit=service.submit,
            notify=lambda message: service.inbox.notify(message, run),
            open_on_worker=self._open_on_worker,
            waiting=self.waiting,
        )
        return Agent(run, request, ctx, self._cleanup)

    def _open_on_worker(
        self, label: str, spec: WorkspaceSpec, on_refusal: Callable[[Refusal], None]
    ) -> Workspace:
        service, cancel = self._service, self.incarnation.cancel
        if not service.placer:
            raise HostFault(
                f"Runs were to go to a worker, but {KEY} is no longer set. Set it, and restart."
            )
        from workrail_actors.cluster.remote_workspace import RemoteWorkspace  # loads Temporal

        settings, masker = service.config.settings, service.tree.masker
        return RemoteWorkspace(
            service.placer,
            self._run,
            label,
            spec,
            settings,
            masker,
            cancel,
            self.waiting,
            on_refusal,
        )

    def _save_outcome(self, outcome: Parked | Ended) -> None:
        service, run = self._service, self._run
        self._outcome_saved = True
        # If the write fails, the run stays `running`, and is resumed at the next start.
        with self.waiting(), suppress(StoreUnavailable):
            self._close_agent()
            if isinstance(outcome, Parked):
                retry_write(lambda: service.park(run, outcome), self.incarnation.cancel.wait)
            else:
                # Before the end is stored, which lets the next run in the folder start.
                backups.compare(service, run, self.incarnation.cancel)
                retry_write(lambda: service.end(run.id, outcome), self.incarnation.cancel.wait)

    def _close_agent(self) -> None:
        try:
            self._cleanup.close()
        except Exception as error:
            # A fault of the host must not keep the outcome from being stored.
            if not resources.fault_behind(error, self._service.config.settings):
                raise

    def on_stop(self) -> None:
        if not self._outcome_saved:  # the stop came between two turns
            self._save_outcome(_STOPPED)
        super().on_stop()

    def end(self) -> None:
        self._cleanup.close()
        self._agent = None
