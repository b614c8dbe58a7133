"""A request that the sandbox's proxy refused."""

from dataclasses import dataclass
from typing import Literal

RefusalReason = Literal["unlisted", "private_address", "write"]


@dataclass(frozen=True, slots=True)
class Refusal:
    """A request that the trigger does not allow. `host` is written as in `sandbox.hosts`."""

    host: str
    reason: RefusalReason
    detail: str  # a sentence for the agent and the operator
