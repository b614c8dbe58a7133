"""The daemon's side of the cluster: gets each run a lease on a worker, and sends calls there.

A lease is one long activity. Temporal queues it until a worker has a slot, and fails it when that
worker falls silent. The store says which leases are wanted, so a new daemon carries on with them.
"""

import asyncio
import logging
import threading
import uuid
from collections.abc import Callable, Coroutine
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from temporalio import activity
from temporalio.client import ActivityFailureError, ActivityHandle, Client
from temporalio.service import RPCError, RPCStatusCode

from workrail_actors import __version__
from workrail_actors.cancel import Cancel
from workrail_actors.clock import Clock
from workrail_actors.cluster import messages, temporal
from workrail_actors.cluster.keys import ClusterKeys
from workrail_actors.cluster.messages import Answer, Envelope, Offer, Report
from workrail_actors.cluster.settings import ClusterSettings
from workrail_actors.errors import HostFault, UserError
from workrail_actors.store import lifecycle, placements, workers
from workrail_actors.store.database import Database, Db, StoreUnavailable
from workrail_actors.store.placements import Placement
from workrail_actors.store.runs import ParkReason

T = TypeVar("T")

# A free worker claims a lease well within this time, which spares the run a park.
_CLAIM_WAIT_S = 1
_RETRY_S = 0.5
_CHECK_EVERY_S = 2

log = logging.getLogger(__name__)


class WorkerLost(HostFault):
    def __init__(self, worker: str | None) -> None:
        message = f"The worker {worker} has stopped answering. The run goes on there or elsewhere."
        super().__init__(message, tell_operator=False, topic="worker")


class Placer:
    """`serve` runs its event loop. Any thread may call the other public methods."""

    def __init__(
        self,
        settings: ClusterSettings,
        url: str,
        store: Database,
        clock: Clock,
        wake_router: Callable[[], None],
    ) -> None:
        self.keys, self.store = ClusterKeys(settings.key), store
        self.problem: str | None = None  # why Temporal cannot be used now
        # By lease and call: a call that is too large or secret for Temporal, and then its reply.
        self.large_messages: dict[tuple[str, str], str] = {}
        self._settings, self._url, self._clock = settings, url, clock
        self._wake_router = wake_router
        self._queues = temporal.Queues(self.keys)
        self._open_handles: list[str] = []  # the root run of each open workspace
        self._claims: dict[str, threading.Event] = {}
        self._loop: asyncio.AbstractEventLoop | None = None
        self._client: Client | None = None
        self._changed = asyncio.Event()

    # On a Session's thread

    def acquire(self, root_id: str, label: str, cancel: Cancel) -> Placement:
        """Get the family a lease, which lasts until `let_go`. Raises NoFreeWorker, HostFault."""
        if self.problem:
            raise temporal.TemporalAway(self.problem)
        self._open_handles.append(root_id)
        lease_id = uuid.uuid4().hex
        self._claims[lease_id] = claimed = threading.Event()
        try:
            placement = self.store.write(lambda db: placements.want(db, root_id, label, lease_id))
            if placement.lease_id == lease_id:
                self.wake()
                with self.store.reading() as db:
                    is_behind = not placement.worker and placements.has_backlog(db, label)
                with cancel.interrupting(claimed.set):
                    claimed.wait(0 if is_behind else _CLAIM_WAIT_S)
                cancel.check()
            with self.store.reading() as db:
                return placements.claimed(db, root_id, self._clock.now())
        except BaseException:
            self.let_go(root_id)
            raise
        finally:
            del self._claims[lease_id]

    def let_go(self, root_id: str) -> None:
        """The lease ends once no run of the family has a use for it."""
        self._open_handles.remove(root_id)
        self.wake()

    def send(self, placement: Placement, body: str, cancel: Cancel, *, is_secret: bool) -> str:
        """Have the worker carry out a call, at most once. Raises HostFault, Cancelled."""
        lease_id, call_id = placement.lease_id or "", uuid.uuid4().hex
        is_direct = is_secret or len(body) > messages.LARGEST_INLINE
        self.large_messages[lease_id, call_id] = body if is_direct else ""
        try:
            call = Envelope(lease_id, call_id, None if is_direct else body)
            result = self._run(partial(self._call, placement.worker or "", call), cancel)
            reply = messages.decode(Envelope, result) if result else None
            if not reply or reply.call_id != call_id:
                raise self.lose(placement)
            self.require(placement)
            return reply.body or self.large_messages[lease_id, call_id]
        except RPCError as error:
            raise temporal.TemporalAway(temporal.describe_outage(self._settings, error)) from error
        finally:
            del self.large_messages[lease_id, call_id]

    def require(self, placement: Placement) -> None:
        """Raise WorkerLost if the lease has ended: nothing that its worker says counts then."""
        with self.store.reading() as db:
            current = placements.get(db, placement.root_id)
        if not current or current.lease_id != placement.lease_id:
            raise WorkerLost(placement.worker)

    def lose(self, placement: Placement) -> WorkerLost:
        self.store.write(lambda db: placements.end_lease(db, placement.lease_id or ""))
        self.wake()
        return WorkerLost(placement.worker)

    def _run(self, start: Callable[[Client], Coroutine[Any, Any, T]], cancel: Cancel) -> T:
        while not ((loop := self._loop) and (client := self._client)):
            if self.problem:
                raise temporal.TemporalAway(self.problem)
            cancel.wait(0.05)  # the daemon has just started
            cancel.check()
        future = asyncio.run_coroutine_threadsafe(start(client), loop)
        try:
            with cancel.interrupting(partial(_ignore_result, future.cancel)):
                return future.result()
        except CancelledError:
            cancel.check()
            raise temporal.TemporalAway("The connection to Temporal is being made again.") from None

    # On any thread

    def claim(self, lease_id: str, worker: str, token: str) -> bool:
        """Give a lease to the first worker that asks, and let the runs that wait for it go on."""
        if not self.store.write(lambda db: placements.claim(db, lease_id, worker, token)):
            return False
        if claimed := self._claims.get(lease_id):
            claimed.set()
        self._wake_router()
        return True

    def wake(self) -> None:
        """Have the leases brought in line with the runs, as after a run has parked or ended."""
        if loop := self._loop:
            with suppress(RuntimeError):  # it has just been closed
                loop.call_soon_threadsafe(self._changed.set)

    # On the event loop

    async def serve(self) -> None:
        """Run until cancelled."""
        self._changed, self._loop = asyncio.Event(), asyncio.get_running_loop()
        try:
            client = self._client = await self._connect()
            reports = temporal.server(client, self._queues.daemon, self.report, pollers=2)
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(reports.run())
                tasks.create_task(self._keep_checking(client))
                await self._keep_leases(client, tasks)
        finally:
            self._loop = self._client = None

    @activity.defn
    async def report(self, message: str) -> str:
        report = messages.decode(Report, message)
        return messages.encode(await self._write(partial(self._answer, report)))

    def _answer(self, report: Report, db: Db) -> Answer:
        about = report.name, report.labels, report.slots
        if report.version != messages.VERSION:
            refusal = (
                f"The worker speaks protocol {report.version}, and the daemon {messages.VERSION}. "
                f"Install workrail-actors {__version__} on the worker, as on the daemon."
            )
            workers.put(db, workers.Worker(*about, "refused", refusal, self._clock.now()))
            return Answer(refusal)
        workers.put(db, workers.Worker(*about, report.state, report.problem, self._clock.now()))
        return Answer(
            url=self._url,
            timeout_s=self._settings.timeout_s,
            old_folders=tuple(
                f for f in report.folders if not placements.is_on(db, f, report.name)
            ),
            ended_leases=tuple(one for one in report.leases if not placements.of_lease(db, one)),
        )

    async def _connect(self) -> Client:
        while True:
            try:
                client = await temporal.connect(self._settings, self.keys, "daemon")
            except UserError as error:
                self._set_problem(str(error))
                await asyncio.sleep(_RETRY_S)
            else:
                self._set_problem(None)
                return client

    async def _keep_checking(self, client: Client) -> None:
        while True:
            await asyncio.sleep(_RETRY_S if self.problem else _CHECK_EVERY_S)
            try:
                await temporal.check(client)
            except RPCError as error:
                self._set_problem(temporal.describe_outage(self._settings, error))
            else:
                had_problem = self.problem
                self._set_problem(None)
                if had_problem:
                    await self._write(lambda db: lifecycle.resume_all(db, [ParkReason.CLUSTER]))
                    self._wake_router()
                await self._renew_waits()
            self._changed.set()

    async def _renew_waits(self) -> None:
        """Have runs park anew once workers have come or gone. They keep their place in line."""

        def requeue(db: Db) -> None:
            for run_id in placements.outdated_waits(db, self._clock.now()):
                lifecycle.resume(db, run_id)

        with self.store.reading() as db:
            outdated = placements.outdated_waits(db, self._clock.now())
        if outdated:
            await self._write(requeue)
            self._wake_router()

    def _set_problem(self, problem: str | None) -> None:
        if bool(problem) != bool(self.problem):
            log.warning("%s", problem or "Temporal answers again.")
        self.problem = problem

    async def _keep_leases(self, client: Client, tasks: asyncio.TaskGroup) -> None:
        """Keep one task for each lease that the store has, and end the leases that are idle."""
        watched: dict[str, tuple[asyncio.Task[None], Placement]] = {}
        while True:
            self._changed.clear()
            with self.store.reading() as db:
                idle = placements.idle(db, [*self._open_handles])
            if idle:
                await self._write(lambda db: placements.end_idle(db, [*self._open_handles]))
            with self.store.reading() as db:
                leases = {one.lease_id or "": one for one in placements.leased(db)}
                for lease_id in watched.keys() - leases.keys():
                    task, earlier = watched.pop(lease_id)
                    task.cancel()
                    now = placements.get(db, earlier.root_id) or earlier
                    tasks.create_task(self._release(client, lease_id, now.worker))
            for lease_id in leases.keys() - watched.keys():
                task = tasks.create_task(self._watch(client, leases[lease_id]))
                watched[lease_id] = task, leases[lease_id]
            await self._changed.wait()

    async def _watch(self, client: Client, placement: Placement) -> None:
        """Offer the lease, if no worker has it yet, and end it when its activity ends."""
        lease_id = placement.lease_id or ""
        while True:
            try:
                with self.store.reading() as db:
                    current = placements.of_lease(db, lease_id)
                if current and not current.is_claimed:
                    await self._offer(client, current)
                    await asyncio.sleep(_RETRY_S)  # declined, or else it is claimed and has ended
                    continue
                await client.get_activity_handle(self._queues.lease(lease_id)).result()
            except ActivityFailureError:
                pass
            except RPCError as error:
                if error.status != RPCStatusCode.NOT_FOUND:
                    await asyncio.sleep(_RETRY_S)
                    continue
            await self._write(lambda db: placements.end_lease(db, lease_id))
            self._wake_router()
            self._changed.set()
            return

    async def _offer(self, client: Client, placement: Placement) -> None:
        """Wait for the activity to end. The worker that has the folder is asked, while it lives."""
        lease_id, worker = placement.lease_id or "", placement.worker
        if worker and not await self._is_alive(client, worker):
            await self._write(lambda db: placements.forget_worker(db, lease_id))
            worker = None
        handle = await temporal.start(
            client,
            "hold",
            Offer(lease_id, placement.root_id),
            activity_id=self._queues.lease(lease_id),
            queue=self._queues.offers(worker) if worker else self._queues.label(placement.label),
            pick_up_s=self._settings.timeout_s if worker else None,
            silence_s=self._settings.timeout_s,
        )
        with suppress(ActivityFailureError):
            await handle.result()

    async def _is_alive(self, client: Client, worker: str) -> bool:
        with self.store.reading() as db:
            if (known := workers.get(db, worker)) and known.state != "ready":
                return False
        try:
            handle = await self._ask(client, worker, "ping", "")
            return not await handle.result()
        except ActivityFailureError:
            return False

    async def _release(self, client: Client, lease_id: str, worker: str | None) -> None:
        """A worker that misses this is told in the answer to its next report."""
        with suppress(RPCError):
            if worker:  # a cancellation would reach it only with its next heartbeat
                await self._ask(client, worker, "release", lease_id)
            await client.get_activity_handle(self._queues.lease(lease_id)).cancel()

    async def _ask(self, client: Client, worker: str, name: str, what: str) -> ActivityHandle[str]:
        return await temporal.start(
            client,
            name,
            what,
            activity_id=f"{name}-{uuid.uuid4()}",
            queue=self._queues.calls(worker),
            pick_up_s=self._settings.timeout_s,
        )

    async def _call(self, worker: str, call: Envelope, client: Client) -> str:
        activity_id, timeout_s = f"call-{call.call_id}", self._settings.timeout_s
        try:
            handle = await temporal.start(
                client,
                "call",
                call,
                activity_id=activity_id,
                queue=self._queues.calls(worker),
                pick_up_s=timeout_s,
                silence_s=timeout_s,
            )
            return await handle.result()
        except ActivityFailureError:
            return ""
        except asyncio.CancelledError:
            with suppress(RPCError):
                await client.get_activity_handle(activity_id).cancel()
            raise

    async def _write(self, change: Callable[[Db], T]) -> T:
        while True:
            try:
                return await asyncio.to_thread(self.store.write, change)
            except StoreUnavailable:
                await asyncio.sleep(_RETRY_S)


def _ignore_result(function: Callable[[], object]) -> None:
    function()
