"""The people who use the console and the control API, and what each may do."""

from dataclasses import dataclass
from typing import Literal

Role = Literal["viewer", "operator", "owner"]


@dataclass(frozen=True, slots=True)
class User:
    name: str
    role: Role
    id: str = ""  # random, so that a removed user's pass does not fit a new user of that name

    @property
    def may_act(self) -> bool:
        """Whether they may start runs and give orders."""
        return self.role != "viewer"

    @property
    def is_owner(self) -> bool:
        return self.role == "owner"


# Whoever holds the control token.
OWNER = User("owner", "owner")
