"""`worktrain trigger test`: a poll whose findings are printed, and not committed."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory

from workrail_actors.cancel import Cancel
from workrail_actors.cli.trigger_reports import configured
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

SAMPLE = 10


def rehearse(trigger_id: str, config_path: Path | None) -> Iterator[str]:
    config = load_config(config_path)
    trigger, masker = configured(config, trigger_id), Masker(config.secrets)
    with ExitStack() as cleanup:
        path = config.settings.database
        if not path.exists():
            path = Path(cleanup.enter_context(TemporaryDirectory())) / path.name
        store = cleanup.enter_context(closing(Database(path)))
        with store.reading() as db:
            watch = trigger_state.load(db, trigger_id) or TriggerState(
                trigger_id, None, Clock().now()
            )
        if isinstance(source := trigger.source, ForgeSource):
            link = cleanup.enter_context(ForgeConnection(source, config.settings, masker, Cancel()))
            try:
                yield from map(masker.text, _poll(config, trigger, source, link, store, watch))
            except HttpError as error:
                raise UserError(masker.text(f"{trigger_id!r} cannot poll: {error}")) from None
        elif source:
            yield from _ticks(source, watch)
        else:
            raise UserError(f"{trigger_id!r} is generic, so it fires only when a webhook comes.")


def _ticks(schedule: Schedule, watch: TriggerState) -> Iterator[str]:
    tick = Clock().now()
    missed = next_tick(schedule, watch.cursor or watch.started_at)
    if watch.subject == subject_of(schedule) and missed <= tick:
        yield f"It would fire once now, for the ticks missed since {local_time(schedule, missed)}."
    else:
        yield "Nothing would fire now."
    yield "Next ticks:"
    for _ in range(3):
        tick = next_tick(schedule, tick)
        yield f"  {local_time(schedule, tick)}"


def _poll(
    config: Config,
    trigger: Trigger,
    source: ForgeSource,
    link: ForgeConnection,
    store: Database,
    stored: TriggerState,
) -> Iterator[str]:
    clock, inherited = Clock(), read_workrail_state(config.settings.home, trigger.id)
    survey = RepositoryPoll(trigger, source, config.triggers, link, store, clock, inherited)
    watch = survey.settled(stored, clock.now())
    yield f"{trigger.id} reads {link.repository.name} as {link.login or 'an App'}."
    fired = 0
    # What is remembered of another repository's items says nothing about this one's.
    for finding in survey.polled(watch) if stored.subject in (None, watch.subject) else ():
        name = item_name(source.forge, finding.kind, finding.number)
        for ruling in finding.decisions:
            verb = "fire" if ruling.request else "wait" if finding.waiting else "be skipped"
            yield f"{name} would {verb}: {ruling.reason}"
            if ruling.request:
                fired += 1
                yield f"  goal: {one_line(ruling.request.goal, 200)}"
    if fired:
        return
    yield "Nothing would fire now."
    if items := survey.reader.open_items(source.kind, SAMPLE):
        yield "If something happened to the latest open items, the filters would say:"
    for item in items:
        verdict = filtered_out(source, item) or "passes"
        name = item_name(source.forge, item.kind, item.number)
        yield f"  {name} {one_line(item.title, 30)}: {verdict}"
