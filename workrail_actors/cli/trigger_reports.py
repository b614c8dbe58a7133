"""`worktrain trigger why`: a trigger's stored decisions, told to a person or a program."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from workrail_actors.cli.stored import reading
from workrail_actors.clock import iso_time
from workrail_actors.errors import UserError
from workrail_actors.lock import holder
from workrail_actors.service.config import Config, load_config
from workrail_actors.settings import load_settings
from workrail_actors.store import runs, trigger_state
from workrail_actors.store.trigger_state import DecisionRecord, TriggerState
from workrail_actors.text import did_you_mean
from workrail_actors.triggers.trigger import Trigger

MOST_DECISIONS = 20


@dataclass(frozen=True, slots=True)
class Account:
    trigger_id: str
    watch: TriggerState | None  # a generic trigger has none
    number: int | None
    decisions: list[DecisionRecord]  # oldest first
    states: dict[str, str]  # of their runs
    seen: bool
    daemon_runs: bool

    def record(self) -> dict[str, Any]:
        watch = self.watch
        return {
            "triggerId": self.trigger_id,
            "startedAt": watch and iso_time(watch.started_at),
            "polledAt": watch and iso_time(watch.polled_at),
            "error": watch and watch.error,
            "decisions": [
                {"at": iso_time(d.at), "kind": d.kind, "number": d.number}
                | {"outcome": d.outcome, "reason": d.reason, "sessionId": d.run_id}
                for d in self.decisions
            ],
        }


def _when(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment, UTC):%Y-%m-%d %H:%M:%SZ}"


def configured(config: Config, trigger_id: str) -> Trigger:
    """Raises UserError unless there is such a trigger, and it can start."""
    if broken := [p.message for p in config.file.problems if p.skipped == trigger_id]:
        raise UserError("\n".join(broken))
    if not (trigger := config.triggers.get(trigger_id)):
        hint = did_you_mean(trigger_id, config.triggers)
        raise UserError(f"{config.file.path} has no trigger {trigger_id!r}.{hint}")
    return trigger


def account_of(trigger_id: str, number: int | None, config_path: Path | None) -> Account:
    """From the store alone if possible: the daemon's secrets may not be set in this shell."""
    settings = load_settings()
    watch, found, states, seen = None, [], {}, False
    if settings.database.exists():
        with reading(settings) as db:
            watch = trigger_state.load(db, trigger_id)
            found = trigger_state.recent_decisions(db, trigger_id, number, MOST_DECISIONS)[::-1]
            states = {d.run_id: str(runs.get(db, d.run_id).state) for d in found if d.run_id}
            seen = any(
                trigger_state.item_memory(db, trigger_id, k, number or 0) for k in ("issue", "pull")
            )
    if not (watch or found):
        if configured(load_config(config_path), trigger_id).source:
            raise UserError(f"{trigger_id!r} has never run. Start the daemon, or reload it.")
        if number is not None:
            raise UserError(f"{trigger_id!r} is generic, and knows no items. Leave out the number.")
    running = holder(settings.daemon_lock) is not None
    return Account(trigger_id, watch, number, found, states, seen, running)


def tell(account: Account) -> Iterator[str]:
    watch, number = account.watch, account.number
    if watch:
        last = f"; up to date as of {_when(watch.polled_at)}" if watch.polled_at else ""
        yield f"Watching since {_when(watch.started_at)}{last}."
    if watch and watch.error:
        yield f"The last poll did not finish: {watch.error}"
    if not account.daemon_runs:
        yield "The daemon is not running."
    for decided in account.decisions:
        item = f"{decided.kind} {decided.number}  " if decided.kind else ""
        run = decided.run_id and f" (run {decided.run_id[:8]}, {account.states[decided.run_id]})"
        yield f"{_when(decided.at)}  {item}{decided.outcome}{run or ''}\n    {decided.reason}"
    if account.decisions:
        return
    if number is None:
        yield "It has had nothing to decide."
    elif account.seen:
        yield (
            f"#{number} is known, and has not changed lately. An item from before the first "
            "start needs a new label, push, edit or mention."
        )
    else:
        yield (
            f"#{number} has not been seen. It is newer than the last poll, was closed before the "
            "first start, or is not the kind of item (issue or pull) that this trigger watches."
        )
