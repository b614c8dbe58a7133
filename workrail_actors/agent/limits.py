"""The pure rules that stop a run: its caps, its patience with the model, and being stuck."""

import hashlib
import json
from dataclasses import dataclass

from workrail_actors.clock import DAY_S
from workrail_actors.domain.run_settings import AgentConfig
from workrail_actors.store.runs import Ended, Parked, ParkReason, Run, RunState
from workrail_actors.store.transcripts import ContentBlock

REPEATS_WHEN_STUCK = 3
# Past this a run gives up its slot, and looks again later.
PATIENCE_WITH_FAULTS_S = 120
RETRY_OUTAGE_AFTER_S = 60
RETRY_CREDENTIALS_AFTER_S = 900
_FIRST_RETRY_S, _LONGEST_RETRY_S, _LONGEST_RETRY_AFTER_S = 0.5, 20, 3600


@dataclass(frozen=True, slots=True)
class Spent:
    run: Run
    root: Run  # its cost includes that of the whole family
    seconds: float
    today_usd: float


def seconds_left(config: AgentConfig, spent: Spent) -> float:
    return config.max_session_minutes * 60 - spent.seconds


def out_of_time(config: AgentConfig) -> Ended:
    detail = f"It worked for {config.max_session_minutes:g} minutes (maxSessionMinutes)."
    return Ended(RunState.TIMEOUT, "wall_clock", detail)


def reached(
    config: AgentConfig, spent: Spent, max_daily_usd: float, now: float
) -> Parked | Ended | None:
    """The limit, if any, that forbids one more model call."""
    root = spent.root
    if seconds_left(config, spent) <= 0:
        return out_of_time(config)
    if spent.run.turns >= config.max_turns:
        return Ended(RunState.TIMEOUT, "max_turns", f"It made {config.max_turns} calls (maxTurns).")
    if root.cost_usd >= root.max_cost_usd:
        detail = f"It has spent ${root.cost_usd:.2f} of its ${root.max_cost_usd:g} (maxCostUsd)."
        return Parked(ParkReason.COST_CAP, detail)
    if spent.today_usd >= max_daily_usd:
        return Parked(
            ParkReason.DAILY_CAP,
            f"Today's spending has reached ${max_daily_usd:g}. Runs go on at midnight UTC, or once "
            "you raise maxDailyCostUsd in config.json and reload the daemon.",
            resume_at=(now // DAY_S + 1) * DAY_S,
        )
    return None


def retry_delay(failures: int, retry_after_s: float, jitter: float) -> float:
    """`jitter` lies between 0 and 1."""
    backoff = min(_FIRST_RETRY_S * 2.0 ** min(failures - 1, 10), _LONGEST_RETRY_S)
    return max(backoff * (0.75 + jitter / 2), min(retry_after_s, _LONGEST_RETRY_AFTER_S))


def digest(call: ContentBlock, result: str) -> str:
    """The result is part of it, so polling for something that changes is no repeat."""
    text = json.dumps([call["name"], call["input"], result], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def makes_no_progress(config: AgentConfig, run: Run) -> bool:
    return run.steps_done == 0 and run.turns >= max(int(config.max_turns * 0.8), 1)
