"""WorkRail's poll state, read on a trigger's first start so that switching repeats nothing."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

from workrail_actors.errors import UserError
from workrail_actors.forges.api import parse_time
from workrail_actors.settings import read_text


@dataclass(frozen=True, slots=True)
class WorkRailState:
    polled_at: float
    item_ids: frozenset[str]


def read_workrail_state(home: Path, trigger_id: str) -> WorkRailState | None:
    """None also for a corrupt file: the trigger then starts from now, which repeats nothing."""
    path = home / "polled-events" / f"{re.sub(r'[^A-Za-z0-9_-]', '_', trigger_id)}.json"
    try:
        state = json.loads(read_text(path))
        item_ids = frozenset(map(str, state["processedIds"]))
        return WorkRailState(parse_time(state["lastPollAt"]), item_ids)
    except (FileNotFoundError, UserError, LookupError, TypeError, ValueError):
        return None
