"""A Session: one run's agent, one turn to a message."""

from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from workrail_actors.actors.child import Child, Life, Spec
from workrail_actors.actors.host import Host, session_name
from workrail_actors.agent.surroundings import Surroundings
from workrail_actors.cancel import Cancelled
from workrail_actors.errors import UserError
from workrail_actors.events.types import AgentStuck, SessionResumed, SessionStarted
from workrail_actors.store import intake, runs
from workrail_actors.store.database import StoreUnavailable, persist
from workrail_actors.store.runs import Ended, Parked, Run, State, Wait
from workrail_actors.workspace.clone import Unreachable
from workrail_actors.workspace.probe import NoSandbox

if TYPE_CHECKING:
    from workrail_actors.agent.loop import Agent

# Beyond the stall timeout, which file tools keep by themselves.
_GRACE_S = 10
# A run that was killed is cancelled too. It has ended already, so parking it changes nothing.
_STOPPED = Parked(Wait.SHUTDOWN, "The daemon stopped. It goes on at the next start.")


@dataclass(frozen=True, slots=True)
class Turn:
    pass


def session_spec(host: Host, run_id: str) -> Spec:
    name = session_name(run_id)

    def give_up(cause: str) -> None:
        host.end(run_id, Ended(State.ERROR, "crashed", f"Its session kept crashing: {cause}"))
        host.tree.replace(name, None)

    def hang() -> None:
        detail = "It stopped getting on, outside any model call or command."
        host.log.emit(AgentStuck("stall", detail), run_id)
        persist(
            partial(host.end, run_id, Ended(State.STUCK, "stall", detail)), host.tree.stopping.wait
        )

    return Spec(name, lambda life: Session.start(life, host, run_id), give_up, hang)


class Session(Child[Turn]):
    def __init__(self, life: Life, host: Host, run_id: str) -> None:
        super().__init__(life)
        self._host, self._run_id = host, run_id
        self._cleanup = ExitStack()
        self._agent: Agent | None = None
        self._settled = True

    def begin(self) -> None:
        with self._host.store.reading() as db:
            self._run = runs.get(db, self._run_id)
        self._settled = self._run.state is not State.RUNNING
        if self._settled:
            self.stop()
        else:
            self.handle(Turn())

    def handle(self, message: Turn) -> None:
        outcome: Parked | Ended | None
        try:
            self.life.cancel.check()
            self._agent = self._agent or self._open(self._run)
            outcome = self._agent.turn()
        except Cancelled:
            outcome = _STOPPED
        except NoSandbox as error:
            outcome = Parked(Wait.SANDBOX, f"{error}\nThen reload the daemon.")
        except Unreachable as error:
            detail = f"The repository cannot be fetched, and is tried each minute. {error}"
            outcome = Parked(Wait.REMOTE, detail, self._host.clock.now() + 60)
        except UserError as error:
            outcome = Ended(State.ERROR, "cannot_run", str(error))
        if outcome is None:
            self.life.tell(Turn())
        else:
            self._settle(outcome)
            self.stop()

    def _open(self, run: Run) -> "Agent":
        host, config = self._host, self._host.config
        with host.store.reading() as db:
            request = intake.request_of(db, run.id)
        began = SessionStarted(run.workflow_id, run.workspace, run.parent_id)
        host.log.about(run)(SessionResumed(run.workflow_id) if run.started_at else began)
        if run.item:
            host.wake_courier()  # for the status comment
        self.patience_s = request.settings.agent_config.stall_timeout_seconds + _GRACE_S
        with self.waiting():
            from workrail_actors.agent.loop import Agent  # with the SDK, which takes a second

        around = Surroundings(
            *(config.settings, host.store, host.log, host.clock, host.tree.masker, config.catalog),
            cancel=self.life.cancel,
            sandbox_backend=config.probe.backend,
            protected=config.protected,
            max_daily_cost_usd=lambda: host.config.max_daily_cost_usd,
            trigger=lambda: host.config.triggers.get(run.trigger_id or ""),
            notify=lambda message: host.notify(message, run),
            waiting=self.waiting,
        )
        return Agent(run, request, around, self._cleanup)

    def _settle(self, outcome: Parked | Ended) -> None:
        host, run = self._host, self._run
        self._settled = True
        change = (
            partial(host.park, run, outcome)
            if isinstance(outcome, Parked)
            else partial(host.end, run.id, outcome)
        )
        # Left as running, it is picked up at the next start just as after a crash.
        with self.waiting(), suppress(StoreUnavailable):
            self._cleanup.close()
            persist(change, self.life.cancel.wait)

    def on_stop(self) -> None:
        if not self._settled:  # the stop came between two turns
            self._settle(_STOPPED)
        super().on_stop()

    def end(self) -> None:
        self._cleanup.close()
        self._agent = None
