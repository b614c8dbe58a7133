"""`worktrain trigger`: validating triggers, explaining their decisions, and dry runs."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click

from workrail_actors.cancel import Cancel
from workrail_actors.cli.output import counted, print_json, say
from workrail_actors.cli.worktrain.database import read_database
from workrail_actors.cli.worktrain.options import config_option, json_option
from workrail_actors.clock import Clock, iso_time
from workrail_actors.domain.items import item_name
from workrail_actors.errors import UserError
from workrail_actors.forges.auth import ForgeConnection
from workrail_actors.http import HttpError
from workrail_actors.lock import holder
from workrail_actors.masking import Masker
from workrail_actors.polling.decisions import filtered_out
from workrail_actors.polling.poll import RepositoryPoll
from workrail_actors.polling.schedule import local_time, next_tick, subject_of
from workrail_actors.polling.workrail_state import read_workrail_state
from workrail_actors.service.config import Config, load_config
from workrail_actors.settings import load_settings
from workrail_actors.store import runs, trigger_state
from workrail_actors.store.database import Database
from workrail_actors.store.trigger_state import DecisionRecord, TriggerState
from workrail_actors.text import did_you_mean, one_line
from workrail_actors.triggers.sources import ForgeSource, Schedule
from workrail_actors.triggers.trigger import Trigger

_MAX_DECISIONS = 20
_SAMPLE_SIZE = 10


@click.group()
def trigger() -> None:
    """Check triggers, and ask what they did."""


@trigger.command()
@config_option
@json_option
def validate(config_path: Path | None, as_json: bool) -> None:
    """Check triggers.yml, with no daemon and no forge.

    The exit status is 1 if a trigger cannot start.
    """
    config = load_config(config_path)
    if not config.file.path.is_file():
        raise UserError(f"{config.file.path} does not exist. Name your file with --config.")
    problems = config.file.problems
    errors = [problem.message for problem in problems if problem.skipped is not None]
    warnings = [message for message in config.warnings if message not in errors]
    if as_json:
        found = {"triggers": list(config.triggers), "errors": errors, "warnings": warnings}
        print_json({"file": str(config.file.path), **found})
    else:
        for message in config.warnings:
            say(f"{'error' if message in errors else 'warning'}: {message}")
        for entry in config.triggers.values():
            say(f"ok: {entry.id} ({entry.provider}) runs {entry.workflow_id}")
        say(f"{config.file.path}: {counted(len(config.triggers), 'trigger')} can start.")
    if errors:
        raise click.exceptions.Exit(1)


@trigger.command()
@click.argument("trigger_id", metavar="ID")
@click.argument("number", required=False)
@config_option
@json_option
def why(trigger_id: str, number: str | None, config_path: Path | None, as_json: bool) -> None:
    """Show a trigger's latest decisions, with the reasons.

    With a NUMBER, only those on that issue or pull request.
    """
    digits = number and number.lstrip("#!")
    if digits is not None and not (digits.isdecimal() and len(digits) < 19):
        raise click.BadParameter("write the number alone, such as 42.", param_hint="NUMBER")
    history = _load_history(trigger_id, int(digits) if digits else None, config_path)
    if as_json:
        print_json(history.record())
        return
    for line in _history_lines(history):
        say(line)


@trigger.command()
@click.argument("trigger_id", metavar="ID")
@config_option
def test(trigger_id: str, config_path: Path | None) -> None:
    """Show what a trigger would start if it polled now. Changes nothing."""
    for line in _dry_run(trigger_id, config_path):
        say(line)


@dataclass(frozen=True, slots=True)
class DecisionHistory:
    """A trigger's latest decisions, as `trigger why` shows them."""

    trigger_id: str
    state: TriggerState | None  # a generic trigger has none
    number: int | None
    decisions: list[DecisionRecord]  # oldest first
    run_states: dict[str, str]  # by run id
    seen: bool  # whether a poll has seen the item
    daemon_running: bool

    def record(self) -> dict[str, Any]:
        state = self.state
        return {
            "triggerId": self.trigger_id,
            "startedAt": state and iso_time(state.started_at),
            "polledAt": state and iso_time(state.polled_at),
            "error": state and state.error,
            "decisions": [
                {"at": iso_time(d.at), "kind": d.kind, "number": d.number}
                | {"outcome": d.outcome, "reason": d.reason, "sessionId": d.run_id}
                for d in self.decisions
            ],
        }


def _utc_time(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment, UTC):%Y-%m-%d %H:%M:%SZ}"


def _find_trigger(config: Config, trigger_id: str) -> Trigger:
    """The trigger with this id. Raises UserError if there is none, or it cannot start."""
    if broken := [p.message for p in config.file.problems if p.skipped == trigger_id]:
        raise UserError("\n".join(broken))
    if not (trigger := config.triggers.get(trigger_id)):
        hint = did_you_mean(trigger_id, config.triggers)
        raise UserError(f"{config.file.path} has no trigger {trigger_id!r}.{hint}")
    return trigger


def _load_history(trigger_id: str, number: int | None, config_path: Path | None) -> DecisionHistory:
    """Read the decisions from the database.

    triggers.yml is loaded only if nothing is stored, as its secrets may not be set in this shell.
    """
    settings = load_settings()
    state, found, run_states, seen = None, [], {}, False
    if settings.database.exists():
        with read_database(settings) as db:
            state = trigger_state.load(db, trigger_id)
            found = trigger_state.recent_decisions(db, trigger_id, number, _MAX_DECISIONS)[::-1]
            run_states = {d.run_id: str(runs.get(db, d.run_id).state) for d in found if d.run_id}
            seen = any(
                trigger_state.item_memory(db, trigger_id, k, number or 0) for k in ("issue", "pull")
            )
    if not (state or found):
        if _find_trigger(load_config(config_path), trigger_id).source:
            raise UserError(f"{trigger_id!r} has never run. Start the daemon, or reload it.")
        if number is not None:
            raise UserError(f"{trigger_id!r} is generic, so it has no items. Leave out the number.")
    running = holder(settings.daemon_lock) is not None
    return DecisionHistory(trigger_id, state, number, found, run_states, seen, running)


def _history_lines(history: DecisionHistory) -> Iterator[str]:
    state, number = history.state, history.number
    if state:
        last = f"; up to date as of {_utc_time(state.polled_at)}" if state.polled_at else ""
        yield f"Watching since {_utc_time(state.started_at)}{last}."
    if state and state.error:
        yield f"The last poll did not finish: {state.error}"
    if not history.daemon_running:
        yield "The daemon is not running."
    for decision in history.decisions:
        item = f"{decision.kind} {decision.number}  " if decision.kind else ""
        run_id = decision.run_id
        run = f" (run {run_id[:8]}, {history.run_states[run_id]})" if run_id else ""
        yield f"{_utc_time(decision.at)}  {item}{decision.outcome}{run}\n    {decision.reason}"
    if history.decisions:
        return
    if number is None:
        yield "It has made no decisions yet."
    elif history.seen:
        yield (
            f"#{number} is known, and has not changed lately. An item from before the first "
            "start needs a new label, push, edit or mention."
        )
    else:
        yield (
            f"#{number} has not been seen. It is newer than the last poll, was closed before the "
            "first start, or is not the kind of item (issue or pull request) that it watches."
        )


def _dry_run(trigger_id: str, config_path: Path | None) -> Iterator[str]:
    """Describe what a poll or a schedule would do now, without storing anything."""
    config = load_config(config_path)
    trigger, masker = _find_trigger(config, trigger_id), Masker(config.secrets)
    with ExitStack() as cleanup:
        path = config.settings.database
        if not path.exists():
            path = Path(cleanup.enter_context(TemporaryDirectory())) / path.name
        store = cleanup.enter_context(closing(Database(path)))
        with store.reading() as db:
            state = trigger_state.load(db, trigger_id) or TriggerState(
                trigger_id, None, Clock().now()
            )
        if isinstance(source := trigger.source, ForgeSource):
            connection = cleanup.enter_context(
                ForgeConnection(source, config.settings, masker, Cancel())
            )
            try:
                yield from map(
                    masker.text, _dry_run_poll(config, trigger, source, connection, store, state)
                )
            except HttpError as error:
                raise UserError(masker.text(f"{trigger_id!r} cannot poll: {error}")) from None
        elif source:
            yield from _dry_run_schedule(source, state)
        else:
            raise UserError(f"{trigger_id!r} is generic, so it fires only when a webhook comes.")


def _dry_run_schedule(schedule: Schedule, state: TriggerState) -> Iterator[str]:
    tick = Clock().now()
    missed = next_tick(schedule, state.cursor or state.started_at)
    if state.subject == subject_of(schedule) and missed <= tick:
        yield f"It would fire once now, for the ticks missed since {local_time(schedule, missed)}."
    else:
        yield "Nothing would fire now."
    yield "Next ticks:"
    for _ in range(3):
        tick = next_tick(schedule, tick)
        yield f"  {local_time(schedule, tick)}"


def _dry_run_poll(
    config: Config,
    trigger: Trigger,
    source: ForgeSource,
    connection: ForgeConnection,
    store: Database,
    stored: TriggerState,
) -> Iterator[str]:
    clock, workrail_state = Clock(), read_workrail_state(config.settings.home, trigger.id)
    poll = RepositoryPoll(
        trigger, source, config.triggers, connection, store, clock, workrail_state
    )
    state = poll.current_watch(stored, clock.now())
    yield f"{trigger.id} reads {connection.repository.name} as {connection.login or 'an App'}."
    fired = False
    # If the trigger now names another repository, the stored items do not apply.
    for result in poll.check_changed(state) if stored.subject in (None, state.subject) else ():
        name = item_name(source.forge, result.kind, result.number)
        for decision in result.decisions:
            if decision.request:
                fired = True
                yield f"{name} would fire: {decision.reason}"
                yield f"  goal: {one_line(decision.request.goal, 200)}"
            else:
                verb = "wait" if result.waiting else "be skipped"
                yield f"{name} would {verb}: {decision.reason}"
    if fired:
        return
    yield "Nothing would fire now."
    if items := poll.reader.open_items(source.kind, _SAMPLE_SIZE):
        yield "If something happened to the latest open items, the filters would say:"
    for item in items:
        outcome = filtered_out(source, item) or "passes"
        name = item_name(source.forge, item.kind, item.number)
        yield f"  {name} {one_line(item.title, 30)}: {outcome}"
