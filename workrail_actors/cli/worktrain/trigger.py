"""`worktrain trigger`: validating triggers, explaining their decisions, and dry runs."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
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
from workrail_actors.settings import Settings, load_settings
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
    item = int(digits) if digits else None
    settings = load_settings()
    state, decisions = None, []
    if settings.database.exists():
        with read_database(settings) as db:
            state = trigger_state.load(db, trigger_id)  # a generic trigger has none
            decisions = trigger_state.recent_decisions(db, trigger_id, item, _MAX_DECISIONS)[::-1]
    # triggers.yml is loaded only if nothing is stored, as its secrets may not be set in this shell.
    if not (state or decisions):
        if _find_trigger(load_config(config_path), trigger_id).source:
            raise UserError(f"{trigger_id!r} has never run. Start the daemon, or reload it.")
        if item is not None:
            raise UserError(f"{trigger_id!r} is generic, so it has no items. Leave out the number.")
    if as_json:
        print_json(_history_json(trigger_id, state, decisions))
    else:
        _show_history(settings, state, decisions, item)


@trigger.command()
@click.argument("trigger_id", metavar="ID")
@config_option
def test(trigger_id: str, config_path: Path | None) -> None:
    """Show what a trigger would start if it polled now. Changes nothing."""
    for line in _dry_run(trigger_id, config_path):
        say(line)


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


def _history_json(
    trigger_id: str, state: TriggerState | None, decisions: list[DecisionRecord]
) -> dict[str, Any]:
    return {
        "triggerId": trigger_id,
        "startedAt": state and iso_time(state.started_at),
        "polledAt": state and iso_time(state.polled_at),
        "error": state and state.error,
        "decisions": [
            {"at": iso_time(d.at), "kind": d.kind, "number": d.number}
            | {"outcome": d.outcome, "reason": d.reason, "sessionId": d.run_id}
            for d in decisions
        ],
    }


def _show_history(
    settings: Settings, state: TriggerState | None, history: list[DecisionRecord], item: int | None
) -> None:
    if state:
        last = f"; up to date as of {_utc_time(state.polled_at)}" if state.polled_at else ""
        say(f"Watching since {_utc_time(state.started_at)}{last}.")
    if state and state.error:
        say(f"The last poll did not finish: {state.error}")
    if holder(settings.daemon_lock) is None:
        say("The daemon is not running.")
    if history:
        with read_database(settings) as db:
            for d in history:
                name = f"{d.kind} {d.number}  " if d.kind else ""
                run = f" (run {d.run_id[:8]}, {runs.get(db, d.run_id).state})" if d.run_id else ""
                say(f"{_utc_time(d.at)}  {name}{d.outcome}{run}\n    {d.reason}")
    elif state is None or item is None:
        say("It has made no decisions yet.")
    elif _has_seen(settings, state.trigger_id, item):
        say(
            f"#{item} is known, and has not changed lately. An item from before the first "
            "start needs a new label, push, edit or mention."
        )
    else:
        say(
            f"#{item} has not been seen. It is newer than the last poll, was closed before the "
            "first start, or is not the kind of item (issue or pull request) that it watches."
        )


def _has_seen(settings: Settings, trigger_id: str, item: int) -> bool:
    with read_database(settings) as db:
        return any(trigger_state.item_memory(db, trigger_id, k, item) for k in ("issue", "pull"))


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
            stored = trigger_state.load(db, trigger_id)
        state = stored or TriggerState(trigger_id, None, Clock().now())
        if isinstance(source := trigger.source, ForgeSource):
            forge = cleanup.enter_context(
                ForgeConnection(source, config.settings, masker, Cancel())
            )
            try:
                lines = _dry_run_poll(config, trigger, source, forge, store, state)
                yield from map(masker.text, lines)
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
    forge: ForgeConnection,
    store: Database,
    stored: TriggerState,
) -> Iterator[str]:
    clock, workrail_state = Clock(), read_workrail_state(config.settings.home, trigger.id)
    poll = RepositoryPoll(trigger, source, config.triggers, forge, store, clock, workrail_state)
    state = poll.current_watch(stored, clock.now())
    yield f"{trigger.id} reads {forge.repository.name} as {forge.login or 'an App'}."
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
