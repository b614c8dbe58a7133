"""`worktrain trigger test`: what a poll or a schedule would do now."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory

from workrail_actors.cancel import Cancel
from workrail_actors.clock import Clock
from workrail_actors.domain.items import item_name
from workrail_actors.errors import UserError
from workrail_actors.forges.auth import ForgeConnection
from workrail_actors.http import HttpError
from workrail_actors.masking import Masker
from workrail_actors.polling.decisions import filtered_out
from workrail_actors.polling.poll import RepositoryPoll
from workrail_actors.polling.schedule import local_time, next_tick, subject_of
from workrail_actors.polling.workrail_state import read_workrail_state
from workrail_actors.service.config import Config, load_config
from workrail_actors.store import trigger_state
from workrail_actors.store.database import Database
from workrail_actors.store.trigger_state import TriggerState
from workrail_actors.text import one_line
from workrail_actors.triggers.sources import ForgeSource, Schedule
from workrail_actors.triggers.trigger import Trigger

_SAMPLE_SIZE = 10


def forecast(trigger_id: str, config_path: Path | None) -> Iterator[str]:
    """Describe what a poll or a schedule would do now, without storing anything."""
    config = load_config(config_path)
    if not (trigger := config.triggers.get(trigger_id)):
        raise UserError(config.status().why_absent(trigger_id))
    masker = Masker(config.secrets)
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
                lines = _forecast_poll(config, trigger, source, forge, store, state)
                yield from map(masker.text, lines)
            except HttpError as error:
                raise UserError(masker.text(f"{trigger_id!r} cannot poll: {error}")) from None
        elif source:
            yield from _forecast_schedule(source, state)
        else:
            raise UserError(f"{trigger_id!r} is generic, so it fires only when a webhook comes.")


def _forecast_schedule(schedule: Schedule, state: TriggerState) -> Iterator[str]:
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


def _forecast_poll(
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
