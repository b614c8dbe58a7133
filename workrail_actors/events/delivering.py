"""What the Courier reports."""

from dataclasses import dataclass
from typing import Literal

from workrail_actors.events.types import Event


@dataclass(frozen=True, slots=True)
class DeliveryPlanned(Event):
    delivery_adapter_kinds: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class DeliveryCompleted(Event):
    delivery_id: str
    delivery_kind: str
    receipt: str
    url: str | None


@dataclass(frozen=True, slots=True)
class DeliveryFailed(Event):
    delivery_id: str
    delivery_kind: str
    error: str
    attempt: int
    retry_in_seconds: int | None  # None: it is given up on


@dataclass(frozen=True, slots=True)
class DeliveryAttempted(Event):
    callback_url: str
    outcome: Literal["success", "http_error", "network_error"]
    status_code: int | None
