from tests.support.clock import FakeClock
from tests.support.model import advance
from tests.support.waiting import eventually
from workrail_actors.clock import DAY_S
from workrail_actors.demo.model import call, reply
from workrail_actors.store import intake
from workrail_actors.supervision.actor import Wake


def test_resume_is_refused_while_the_days_spending_is_at_its_cap(site):
    site.configure(maxDailyCostUsd=0.5)
    site.trigger()
    site.start_here(FakeClock(now=DAY_S * 20_000.5))
    run_id = site.submit("Spend", reply(advance(), usage={"input_tokens": 1_000_000}))
    assert site.parked(run_id).reason == "daily_cap"

    answer = site.order(run_id, "resume")

    assert not answer.ok
    assert "raise maxDailyCostUsd" in answer.text


def test_an_old_runs_payload_is_pruned_and_a_retry_then_says_so(site):
    site.configure(retentionDays=1)
    site.trigger()
    site.trigger("owing", delivery={"kind": "comment"})
    (site.workspace / "notes").touch()  # an empty folder is waited for, as a disk that is away
    daemon = site.start_here(clock := FakeClock())
    give_up = call("report_issue", kind="blocked", severity="fatal", summary="No way.")
    old, undelivered = site.finish("Old", give_up), site.finish("Owed", trigger_id="owing")

    clock.advance(2 * DAY_S)
    daemon.service.tree.tell("janitor", Wake())
    eventually(lambda: site.query(intake.is_pruned, old.id))

    request = site.query(intake.request_of, old.id)
    assert (request.goal, request.context) == ("Old", {})
    assert site.query(intake.request_of, undelivered.id).context
    assert "its request is gone" in site.order(old.id, "retry").text
