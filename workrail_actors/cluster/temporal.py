"""Connecting to Temporal, with every payload encrypted, and starting activities there."""

import asyncio
import dataclasses
import logging
import re
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import cache
from typing import Any, TypeVar

from temporalio import activity
from temporalio.api.common.v1 import Payload
from temporalio.client import ActivityHandle, Client
from temporalio.common import ActivityIDConflictPolicy, RetryPolicy
from temporalio.converter import (
    DataConverter,
    DefaultFailureConverterWithEncodedAttributes,
    PayloadCodec,
)
from temporalio.envconfig import ClientConfig
from temporalio.runtime import Runtime, TelemetryConfig
from temporalio.service import RetryConfig, RPCError, RPCStatusCode
from temporalio.worker import PollerBehaviorSimpleMaximum, Worker

from workrail_actors.cluster import messages
from workrail_actors.cluster.keys import ClusterKeys
from workrail_actors.cluster.settings import ClusterSettings
from workrail_actors.errors import HostFault, UserError
from workrail_actors.text import one_line

T = TypeVar("T")

HEARTBEAT_S = 0.5  # an activity learns of its cancellation from the answer to a heartbeat
FOREVER = timedelta(days=3650)
_ENCODING = b"binary/encrypted"


class TemporalAway(HostFault):
    reason = "cluster_unreachable"

    def __init__(self, message: str) -> None:
        super().__init__(message, topic="temporal")


def describe_outage(settings: ClusterSettings, error: BaseException) -> str:
    # The SDK prints a nest of Rust errors, of which the innermost string is the cause.
    quoted = re.findall(r'"([^"]+)"', str(error)) if "tonic::" in str(error) else []
    cause = one_line(quoted[-1] if quoted else str(error) or "no answer", 300)
    return f"Temporal at {settings.address} cannot be used ({cause}). Check that it runs."


class _Codec(PayloadCodec):
    def __init__(self, keys: ClusterKeys) -> None:
        self._keys = keys

    async def encode(self, payloads: Sequence[Payload]) -> list[Payload]:
        sealed = (self._keys.encrypt(payload.SerializeToString()) for payload in payloads)
        return [Payload(metadata={"encoding": _ENCODING}, data=data) for data in sealed]

    async def decode(self, payloads: Sequence[Payload]) -> list[Payload]:
        """A plain payload fails too, so that only a holder of the key can start anything."""
        return [Payload.FromString(self._keys.decrypt(payload.data)) for payload in payloads]


class Queues:
    """The names of a cluster's task queues. Clusters with other keys can share a namespace."""

    def __init__(self, keys: ClusterKeys) -> None:
        self.daemon = f"worktrain.{keys.cluster_id}.daemon"
        self._prefix = f"worktrain.{keys.cluster_id}.v{messages.VERSION}"

    def label(self, label: str) -> str:
        """Offers to any worker with this label."""
        return f"{self._prefix}.label.{label}"

    def offers(self, worker: str) -> str:
        """Offers to the worker that has a run's folder."""
        return f"{self._prefix}.offers.{worker}"

    def calls(self, worker: str) -> str:
        return f"{self._prefix}.calls.{worker}"

    def lease(self, lease_id: str) -> str:
        """Its activity's id. Under a new key or version, an old offer would never be taken."""
        return f"{self._prefix}.lease.{lease_id}"


async def connect(settings: ClusterSettings, keys: ClusterKeys, identity: str) -> Client:
    """Raises TemporalAway, or UserError if the SDK's settings are wrong."""
    try:
        options = ClientConfig.load_client_connect_config(override_env_vars=settings.temporal)
    except (RuntimeError, OSError) as error:
        raise UserError(f"A TEMPORAL_ setting is wrong: {error}") from error
    converter = dataclasses.replace(
        DataConverter.default,
        payload_codec=_Codec(keys),
        failure_converter_class=DefaultFailureConverterWithEncodedAttributes,
    )
    try:
        client = await Client.connect(
            **options,
            identity=identity,
            runtime=_quiet_runtime(),
            data_converter=converter,
            retry_config=RetryConfig(max_interval_millis=500, max_elapsed_time_millis=5000),
        )
        await check(client)
    except (RuntimeError, RPCError) as error:
        raise TemporalAway(describe_outage(settings, error)) from error
    return client


@cache
def _quiet_runtime() -> Runtime:
    """The SDK would log each failed poll while Temporal is away, which we report once ourselves."""
    logging.getLogger("temporalio").setLevel(logging.ERROR)
    return Runtime(telemetry=TelemetryConfig(logging=None))


async def check(client: Client) -> None:
    """Raises RPCError unless Temporal answers, has the namespace and has standalone activities."""
    try:
        await client.get_activity_handle("worktrain-check").describe(
            rpc_timeout=timedelta(seconds=5)
        )
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND or "amespace" in error.message:
            raise


async def start(
    client: Client,
    name: str,
    message: object,
    *,
    activity_id: str,
    queue: str,
    pick_up_s: float | None,
    silence_s: float | None = None,
) -> ActivityHandle[str]:
    """Start an activity, with one attempt. It fails if not taken up, or silent, for that long."""
    return await client.start_activity(
        name,
        messages.encode(message),
        id=activity_id,
        task_queue=queue,
        result_type=str,
        schedule_to_start_timeout=timedelta(seconds=pick_up_s) if pick_up_s else None,
        start_to_close_timeout=FOREVER if silence_s else timedelta(seconds=pick_up_s or 0),
        heartbeat_timeout=timedelta(seconds=silence_s) if silence_s else None,
        retry_policy=RetryPolicy(maximum_attempts=1),
        id_conflict_policy=ActivityIDConflictPolicy.USE_EXISTING,
    )


def server(
    client: Client, queue: str, *activities: Callable[..., Any], pollers: int, **options: Any
) -> Worker:
    """Something that carries out the activities of one task queue."""
    return Worker(
        client,
        task_queue=queue,
        activities=activities,
        activity_task_poller_behavior=PollerBehaviorSimpleMaximum(pollers),
        max_heartbeat_throttle_interval=timedelta(seconds=HEARTBEAT_S),
        **options,
    )


async def heartbeat_until(done: asyncio.Future[Any]) -> None:
    """In an activity, wait for `done`. Raises CancelledError if the activity is cancelled."""
    while not done.done():
        await asyncio.wait([done], timeout=HEARTBEAT_S)
        if not done.done():
            activity.heartbeat()


async def in_thread(function: Callable[..., T], *arguments: object) -> T:
    """In an activity, call a blocking function."""
    await heartbeat_until(result := asyncio.create_task(asyncio.to_thread(function, *arguments)))
    return result.result()
