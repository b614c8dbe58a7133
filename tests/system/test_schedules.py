"""Scheduled triggers, against a daemon whose clock can be pushed forward."""

from datetime import datetime

from tests.support.clock import FakeClock
from tests.support.model import Hold
from tests.support.waiting import eventually
from workrail_actors.clock import DAY_S
from workrail_actors.store import decision_log, intake, trigger_state
from workrail_actors.supervision.actor import Wake

NOON = datetime.fromisoformat("2027-06-01T12:00+02").timestamp()


def nightly(site, cron="30 2 * * *"):
    source = {"cron": cron, "timezone": "Europe/Berlin"}
    site.trigger("nightly", provider="schedule", goal="Tidy up", source=source)


def decided(site, count):
    return eventually(
        lambda: (
            (found := site.query(decision_log.recent, "nightly", None, 9))[count - 1 :] and found
        )
    )


def test_ticks_missed_while_the_daemon_was_down_give_one_run(site):
    nightly(site)
    with site.start_here(FakeClock(NOON)):
        eventually(lambda: site.query(trigger_state.load, "nightly"))
    assert site.all_runs() == []

    site.start_here(clock := FakeClock(NOON + 5 * DAY_S))
    assert site.ended(decided(site, 1)[0].run_id).state == "success"
    clock.advance(DAY_S)
    decided(site, 2)

    times = [
        site.query(intake.request_of, run.id).context["scheduledAt"] for run in site.all_runs()
    ]
    assert times == ["2027-06-02T02:30:00+02:00", "2027-06-07T02:30:00+02:00"]


def test_runs_that_are_slower_than_their_schedule_do_not_pile_up(site, model):
    model.plan("Tidy up", hold := Hold())
    site.cleanup.callback(hold.release)
    site.configure(maxConcurrentSessions=1)
    nightly(site, "*/5 * * * *")
    site.start_here(clock := FakeClock(NOON + 1))
    eventually(lambda: site.query(trigger_state.load, "nightly"))

    for count in 1, 2, 3:
        clock.advance(300)
        site.daemon.service.tree.tell("poller:nightly", Wake())
        latest = decided(site, count)[0]
        hold.wait_until_reached()

    assert len(site.all_runs()) == 2
    assert "an earlier run is still queued" in latest.reason


def test_a_changed_schedule_has_missed_no_tick(site):
    nightly(site)
    daemon = site.start_here(clock := FakeClock(NOON))
    eventually(lambda: site.query(trigger_state.load, "nightly"))
    clock.advance(7200)

    nightly(site, "0 13 * * *")
    daemon.reload()
    eventually(lambda: site.query(trigger_state.load, "nightly").subject.startswith("0 13"))
    clock.advance(DAY_S)
    daemon.service.tree.tell("poller:nightly", Wake())

    assert "2027-06-02T13:00" in decided(site, 1)[-1].reason
