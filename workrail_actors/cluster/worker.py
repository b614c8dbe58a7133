"""The worker process: takes leases from Temporal, and reports to the daemon. It only dials out."""

import asyncio
import logging
import secrets
import socket
import uuid
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Literal

from temporalio import activity
from temporalio.client import ActivityFailureError, Client
from temporalio.service import RPCError

from workrail_actors import resources
from workrail_actors.cluster import messages, temporal
from workrail_actors.cluster.daemon_client import DaemonClient, LeaseEnded, http_client
from workrail_actors.cluster.hosted_run import Machine
from workrail_actors.cluster.keys import ClusterKeys
from workrail_actors.cluster.lease import Lease
from workrail_actors.cluster.messages import Answer, Envelope, Offer, Report
from workrail_actors.cluster.run_folder import RunFolder, folder_names
from workrail_actors.cluster.settings import KEY, ClusterSettings
from workrail_actors.cluster.slots import Slots
from workrail_actors.errors import UserError
from workrail_actors.git import Git
from workrail_actors.settings import ANY_WORKER
from workrail_actors.store.workers import REPORT_EVERY_S
from workrail_actors.text import counted
from workrail_actors.workspace.git.mirror import collect_garbage
from workrail_actors.workspace.setup_cache import SetupCache

DECLINED = "declined"
_STARTING = "It is starting."
_RETRY_S = 1
_PRUNE_EVERY_S = 3600

log = logging.getLogger(__name__)


def worker_name(home: Path) -> str:
    """The name stays with the folder, so that a restarted worker gets its parked runs back."""
    file = home / "name"
    if not (file.exists() and file.read_text("utf-8")):
        host = socket.gethostname().partition(".")[0][:40]
        file.write_text(f"{host}-{secrets.token_hex(2)}", "utf-8")
    return file.read_text("utf-8").strip()


class Worker:
    def __init__(
        self,
        cluster: ClusterSettings,
        machine: Machine,
        home: Path,
        slots: int,
        labels: Sequence[str],
    ) -> None:
        self.name = worker_name(home)
        self._cluster, self._machine, self._home = cluster, machine, home
        self._slot_count, self._labels = slots, tuple(labels)
        self._keys = ClusterKeys(cluster.key)
        self._queues, self._http = temporal.Queues(self._keys), http_client(self._keys)
        self._git = Git.for_user(Path("/"), machine.settings)
        self._daemon: DaemonClient | None = None  # None while there is a problem
        self._problem = _STARTING
        self._last_logged = ""
        self.obstacle = self._problem  # also an outage of Temporal or the daemon; empty if none
        self._folders: dict[str, RunFolder] = {}
        self._leases: dict[str, Lease] = {}
        self._removals: dict[str, asyncio.Future[None]] = {}
        self._draining = asyncio.Event()

    def drain(self) -> None:
        """Take no more runs, and stop once the present ones have ended or parked."""
        left = counted(len(self._leases), "run")
        log.info("Draining, with %s to finish. Signal again to stop now.", left)
        self._draining.set()

    async def serve(self) -> None:
        """Work until drained. Raises UserError if the daemon refuses this worker."""
        threads = ThreadPoolExecutor(self._slot_count * 2 + 8)
        asyncio.get_running_loop().set_default_executor(threads)
        if not (client := await self._connect()):
            return
        self._slots = Slots(self._slot_count)
        queues = [*map(self._queues.label, {ANY_WORKER, *self._labels})]
        offers = [
            temporal.server(
                client,
                queue,
                self.hold,
                pollers=1,
                tuner=self._slots.tuner(),
                graceful_shutdown_timeout=temporal.FOREVER,
            )
            for queue in (*queues, self._queues.offers(self.name))
        ]
        activities = self.call, self.release, self.ping
        calls = temporal.server(
            client,
            self._queues.calls(self.name),
            *activities,
            pollers=4,
            max_concurrent_activities=1000,
        )
        loops = [self._keep_reporting(client), self._keep_pruning()]
        tasks = [*map(asyncio.create_task, [*loops, calls.run(), *(one.run() for one in offers)])]

        async def drain() -> None:
            await self._draining.wait()
            await asyncio.gather(*(one.shutdown() for one in offers))

        drained = asyncio.create_task(drain())
        pending = {drained, *tasks}
        try:
            while not drained.done():
                done, pending = await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
                for task in done:
                    task.result()
            tasks[0].cancel()
            with suppress(RPCError, ActivityFailureError):
                await self._report(client, "stopped")
        finally:
            # `asyncio.run` would cancel the SDK's own tasks too, and then a server may never stop.
            self._draining.set()
            for lease in self._leases.values():
                lease.release()
            await drained
            await calls.shutdown()

    @activity.defn
    async def hold(self, message: str) -> str:
        """Keep a slot for a run, for as long as this activity lasts."""
        offer = messages.decode(Offer, message)
        for old in [one for one in self._leases.values() if one.root_id == offer.root_id]:
            old.release()  # the daemon gave it up while this worker was cut off
            await temporal.heartbeat_until(asyncio.create_task(old.closed.wait()))
        if removal := self._removals.get(offer.root_id):
            await temporal.heartbeat_until(removal)
        is_full = len(self._leases) >= self._slot_count
        if is_full or not (daemon := self._daemon) or self._draining.is_set():
            return DECLINED
        lease = self._leases[offer.lease_id] = Lease(
            offer, self._folder(offer.root_id), self._machine
        )
        try:
            claim = offer.lease_id, self.name, secrets.token_urlsafe(32)
            lease.daemon.set_result(await temporal.in_thread(daemon.claim, *claim))
            log.info("Run %s has a slot", offer.root_id[:8])
            await temporal.heartbeat_until(lease.released)
        except (LeaseEnded, UserError):
            return DECLINED
        finally:
            await asyncio.shield(self._close(lease))
        return ""

    async def _close(self, lease: Lease) -> None:
        try:
            await lease.close()
        finally:
            del self._leases[lease.id]
            if lease.root_id not in folder_names(self._home):  # so no answer will have it removed
                self._folders.pop(lease.root_id, None)

    @activity.defn
    async def call(self, message: str) -> str:
        """Carry out one call of a run's `Workspace`. An empty result says that it was not."""
        envelope = messages.decode(Envelope, message)
        with suppress(LeaseEnded, UserError):
            if (lease := self._leases.get(envelope.lease_id)) and (
                reply := await lease.call(envelope)
            ):
                return messages.encode(reply)
        return ""

    @activity.defn
    async def release(self, message: str) -> str:
        if lease := self._leases.get(messages.decode(str, message)):
            lease.release()
        return ""

    @activity.defn
    async def ping(self, message: str) -> str:
        """Whether a run that has its folder here should wait for this worker."""
        return DECLINED if self._draining.is_set() or self._problem not in ("", _STARTING) else ""

    def _folder(self, root_id: str) -> RunFolder:
        if root_id not in self._folders:
            self._folders[root_id] = RunFolder(self._home, str(uuid.UUID(root_id)), self._git)
        return self._folders[root_id]

    async def _connect(self) -> Client | None:
        while not self._draining.is_set():
            try:
                return await temporal.connect(self._cluster, self._keys, self.name)
            except temporal.TemporalAway as error:
                self._log_change(str(error))
                await asyncio.sleep(_RETRY_S)
        return None

    async def _keep_reporting(self, client: Client) -> None:
        while True:
            pause_s, was_draining = _RETRY_S, self._draining.is_set()
            try:
                answer = await self._report(client, "draining" if was_draining else "ready")
            except RPCError as error:
                self._log_change(temporal.describe_outage(self._cluster, error))
            except ActivityFailureError:
                self._log_change(
                    f"No daemon answers through Temporal at {self._cluster.address}. Check that "
                    f"it runs, with the same {KEY} and Temporal namespace."
                )
            else:
                earlier = self._problem
                await self._follow(answer)
                pause_s = 0 if self._problem != earlier else REPORT_EVERY_S
            await asyncio.sleep(pause_s)

    async def _report(
        self, client: Client, state: Literal["ready", "draining", "stopped"]
    ) -> Answer:
        idle = set(folder_names(self._home)) - {one.root_id for one in self._leases.values()}
        claimed = tuple(lease.id for lease in self._leases.values() if lease.daemon.done())
        about = self.name, messages.VERSION, self._labels, self._slot_count
        handle = await temporal.start(
            client,
            "report",
            Report(*about, state, self._problem, tuple(idle), claimed),
            activity_id=f"report-{uuid.uuid4()}",
            queue=self._queues.daemon,
            pick_up_s=REPORT_EVERY_S,
        )
        return messages.decode(Answer, await handle.result())

    async def _follow(self, answer: Answer) -> None:
        if answer.refusal:
            raise UserError(answer.refusal)
        for lease_id in self._leases.keys() & answer.ended_leases:
            self._leases[lease_id].release()
        in_use = {lease.root_id for lease in self._leases.values()}
        for root_id in set(answer.old_folders) - in_use - self._removals.keys():
            self._removals[root_id] = asyncio.create_task(self._remove(root_id))
        daemon = DaemonClient(self._http, answer.url, self._keys.bearer, answer.timeout_s)
        try:
            await asyncio.to_thread(daemon.check)
            await asyncio.to_thread(self._require_room)
            self._daemon, self._problem = daemon, ""
        except (UserError, LeaseEnded) as error:
            self._daemon, self._problem = None, str(error)
        self._slots.set_open(not self._problem)
        labels = ", ".join(self._labels) or "none"
        slots = counted(self._slot_count, "slot")
        ready = f"Worker {self.name} is ready, with {slots}. Labels: {labels}."
        self._log_change(self._problem or ready, is_ready=not self._problem)

    def _require_room(self) -> None:
        settings = self._machine.settings
        if resources.low_disk(settings):
            with suppress(OSError):
                SetupCache(settings).trim(max_bytes=0)
        if resources.low_disk(settings):  # its own message has figures that change all the time
            raise UserError(
                f"The disk of {settings.home} is nearly full (minFreeDiskMb). Free some space."
            )

    async def _remove(self, root_id: str) -> None:
        try:
            await asyncio.to_thread(self._folder(root_id).remove)
        except (UserError, OSError) as error:
            log.warning("The folder of run %s cannot be removed: %s", root_id[:8], error)
        finally:
            del self._folders[root_id], self._removals[root_id]

    async def _keep_pruning(self) -> None:
        while True:
            await asyncio.sleep(_PRUNE_EVERY_S)
            with suppress(UserError, OSError):
                await asyncio.to_thread(SetupCache(self._machine.settings).trim)
                await asyncio.to_thread(collect_garbage, self._git, self._home / "mirrors")

    def _log_change(self, state: str, *, is_ready: bool = False) -> None:
        self.obstacle = "" if is_ready else state
        if state != self._last_logged:
            log.info("%s", state)
        self._last_logged = state
