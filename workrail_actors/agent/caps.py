"""When a run must stop: its time and turn limits, its spending caps, and being stuck."""

import hashlib
import json
import math

from workrail_actors.agent.reservations import Room
from workrail_actors.clock import DAY_S
from workrail_actors.domain.run_settings import AgentConfig
from workrail_actors.store.runs import Ended, Parked, ParkReason, RunState
from workrail_actors.store.transcripts import ContentBlock
from workrail_actors.store.usage_totals import Spent

REPEATS_WHEN_STUCK = 3


def seconds_left(config: AgentConfig, spent: Spent) -> float:
    return config.max_session_minutes * 60 - spent.seconds


def limit_reached(config: AgentConfig, spent: Spent) -> Ended | None:
    """The limit on time or turns, if any, that forbids one more model call."""
    if seconds_left(config, spent) <= 0:
        detail = f"The run worked for {config.max_session_minutes:g} minutes (maxSessionMinutes)."
        return Ended(RunState.TIMEOUT, "wall_clock", detail)
    if spent.turns >= config.max_turns:
        detail = f"The run made {config.max_turns} model calls (maxTurns)."
        return Ended(RunState.TIMEOUT, "max_turns", detail)
    return None


def cap_reached(spent: Spent, max_daily_usd: float, needed_usd: float, now: float) -> Parked | None:
    """The cap, if any, under which there is no room for a call that may cost `needed_usd`."""
    left = money_left(spent, max_daily_usd)
    next_call = f"The next model call may cost ${math.ceil(needed_usd * 100) / 100:.2f}"
    if left.family_usd < needed_usd:
        used = f"the run has spent ${spent.family_usd:.2f} of ${spent.max_family_usd:g}"
        return Parked(ParkReason.COST_CAP, f"{next_call}, and {used} (maxCostUsd).")
    if left.day_usd < needed_usd:
        return Parked(
            ParkReason.DAILY_CAP,
            f"Too little is left of today's ${max_daily_usd:g} for another model call. Runs resume "
            "at midnight UTC, or once you raise maxDailyCostUsd in config.json and reload the "
            "daemon.",
            resume_at=(now // DAY_S + 1) * DAY_S,
        )
    return None


def money_left(spent: Spent, max_daily_usd: float) -> Room:
    """What is left under each cap, without regard to calls that are under way."""
    return Room(spent.max_family_usd - spent.family_usd, max_daily_usd - spent.today_usd)


def call_digest(call: ContentBlock, result: str) -> str:
    """Identify a call and its result, so that polling something that changes is not a repeat."""
    text = json.dumps([call["name"], call["input"], result], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def makes_no_progress(config: AgentConfig, spent: Spent) -> bool:
    """Whether the run has used 80% of its turns without finishing a step."""
    return spent.steps_done == 0 and spent.turns >= max(int(config.max_turns * 0.8), 1)
