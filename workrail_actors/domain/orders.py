"""The orders that the operator can give a run, as sent through the control API."""

from dataclasses import dataclass
from typing import Literal

from workrail_actors.domain.users import OWNER

Channel = Literal["command line", "console", "API", "forge"]


@dataclass(frozen=True, slots=True)
class Kill:
    pass


@dataclass(frozen=True, slots=True)
class Resume:
    max_cost_usd: float | None = None


@dataclass(frozen=True, slots=True)
class Retry:
    pass


@dataclass(frozen=True, slots=True)
class Approve:
    gate: str | None = None  # the approval's key; None means whichever is pending


@dataclass(frozen=True, slots=True)
class Reject:
    reason: str
    gate: str | None = None


@dataclass(frozen=True, slots=True)
class Tell:
    text: str


Order = Kill | Resume | Retry | Approve | Reject | Tell


@dataclass(frozen=True, slots=True)
class Sender:
    """Who gave an order, and where."""

    name: str | None  # a user's name or a forge login; None if the forge does not say
    channel: Channel
    is_owner: bool = False


COMMAND_LINE = Sender(OWNER.name, "command line", is_owner=True)
