"""A worker's side of a lease: the slot in which one run and its children work."""

import asyncio
import logging

from workrail_actors.cluster import messages
from workrail_actors.cluster.daemon_client import DaemonClient
from workrail_actors.cluster.hosted_run import HostedRun, Machine
from workrail_actors.cluster.messages import Call, Envelope, Offer
from workrail_actors.cluster.run_folder import RunFolder
from workrail_actors.cluster.temporal import heartbeat_until, in_thread
from workrail_actors.workspace.sandbox.kept import end_sandboxes

log = logging.getLogger(__name__)


class Lease:
    """Its methods run on the worker's event loop."""

    def __init__(self, offer: Offer, folder: RunFolder, machine: Machine) -> None:
        self.id, self.root_id = offer.lease_id, offer.root_id
        loop = asyncio.get_running_loop()
        self.daemon: asyncio.Future[DaemonClient] = loop.create_future()  # once it is claimed
        self.released: asyncio.Future[None] = loop.create_future()
        self.closed = asyncio.Event()
        self._folder, self._machine = folder, machine
        self._runs: dict[str, HostedRun] = {}
        self._call_ids: set[str] = set()

    def release(self) -> None:
        if not self.released.done():
            self.released.set_result(None)

    async def call(self, envelope: Envelope) -> Envelope | None:
        """Carry out a call. None if the lease has ended, or the call has been seen before."""
        if envelope.call_id in self._call_ids:
            return None
        self._call_ids.add(envelope.call_id)
        daemon = await self.daemon
        body = envelope.body or await in_thread(daemon.get_call, envelope.call_id)
        if self.released.done():
            return None
        call = messages.decode(Call, body)
        if call.run_id not in self._runs:
            self._runs[call.run_id] = HostedRun(call.run_id, self._folder, daemon, self._machine)
        run = self._runs[call.run_id]
        reply = asyncio.wrap_future(run.thread.submit(run.carry_out, call))
        try:
            await heartbeat_until(reply)
        except asyncio.CancelledError:
            run.cancel.set()
            raise
        body = messages.encode(reply.result())
        if len(body) <= messages.LARGEST_INLINE:
            return Envelope(self.id, envelope.call_id, body)
        await in_thread(daemon.put_reply, envelope.call_id, body)
        return Envelope(self.id, envelope.call_id, None)

    async def close(self) -> None:
        """End all that still runs. The folder stays, with a checkpoint of its own."""
        self.release()
        self.daemon.cancel()
        try:
            for run in self._runs.values():
                run.cancel.set()
            closing = [
                run.thread.submit(run.close, keep_sandbox=False) for run in self._runs.values()
            ]
            for result in await asyncio.gather(
                *map(asyncio.wrap_future, closing), return_exceptions=True
            ):
                if result:
                    log.warning("Run %s was not closed in order: %r", self.root_id[:8], result)
            await asyncio.to_thread(end_sandboxes, self._folder.scratch)
        finally:
            for run in self._runs.values():
                run.thread.shutdown(wait=False)
            self.closed.set()
