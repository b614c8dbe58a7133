"""`worktrain trigger why`: a trigger's stored decisions, told to a person or a program."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from workrail_actors.actors.config import Config, load_config
from workrail_actors.errors import UserError
from workrail_actors.settings import load_settings
from workrail_actors.store import decisions, runs, watches
from workrail_actors.store.database import Database
from workrail_actors.store.decisions import Decided
from workrail_actors.store.lock import holder
from workrail_actors.store.watches import Watch
from workrail_actors.text import did_you_mean
from workrail_actors.triggers.trigger import Trigger

MOST_DECISIONS = 20


@dataclass(frozen=True, slots=True)
class Account:
    watch: Watch
    number: int | None
    decisions: list[Decided]  # oldest first
    states: dict[str, str]  # of their runs
    seen: bool
    daemon_runs: bool

    def record(self) -> dict[str, Any]:
        watch = self.watch
        return {
            "triggerId": watch.trigger_id,
            "startedAt": when(watch.started_at),
            "polledAt": watch.polled_at and when(watch.polled_at),
            "error": watch.error,
            "decisions": [
                {"at": when(d.at), "kind": d.kind, "number": d.number}
                | {"outcome": d.outcome, "reason": d.reason, "sessionId": d.run_id}
                for d in self.decisions
            ],
        }


def when(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment, UTC):%Y-%m-%d %H:%M:%SZ}"


def configured(config: Config, trigger_id: str) -> Trigger:
    """Raises UserError unless it is a trigger with a source, and can start."""
    if broken := [p.message for p in config.file.problems if p.skipped == trigger_id]:
        raise UserError("\n".join(broken))
    if not (trigger := config.triggers.get(trigger_id)):
        hint = did_you_mean(trigger_id, config.triggers)
        raise UserError(f"{config.file.path} has no trigger {trigger_id!r}.{hint}")
    if not trigger.source:
        raise UserError(
            f"{trigger_id!r} is a generic trigger, which only answers webhooks. "
            "`worktrain logs` shows what came of each."
        )
    return trigger


def account_of(trigger_id: str, number: int | None, config_path: Path | None) -> Account:
    """From the store alone if possible: the daemon's secrets may not be set in this shell."""
    settings = load_settings()
    if settings.database.exists():
        with closing(Database(settings.database)) as store, store.reading() as db:
            if watch := watches.get(db, trigger_id):
                found = decisions.recent(db, trigger_id, number, MOST_DECISIONS)[::-1]
                states = {d.run_id: str(runs.get(db, d.run_id).state) for d in found if d.run_id}
                seen = any(watches.seen(db, trigger_id, k, number or 0) for k in ("issue", "pull"))
                running = holder(settings.daemon_lock) is not None
                return Account(watch, number, found, states, seen, running)
    configured(load_config(config_path), trigger_id)
    raise UserError(f"{trigger_id!r} has never run. Start the daemon, or reload it.")


def tell(account: Account) -> Iterator[str]:
    watch, number = account.watch, account.number
    last = f"last done at {when(watch.polled_at)}" if watch.polled_at else "not done yet"
    yield f"{watch.trigger_id}: watching since {when(watch.started_at)}, {last}."
    if not account.daemon_runs:
        yield "The daemon is not running. It catches up when it starts."
    if watch.error:
        yield f"The last poll did not finish: {watch.error}"
    for decided in account.decisions:
        item = f"{decided.kind} {decided.number}  " if decided.kind else ""
        run = decided.run_id and f" (run {decided.run_id[:8]}, {account.states[decided.run_id]})"
        yield f"{when(decided.at)}  {item}{decided.outcome}: {decided.reason}{run or ''}"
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
