from tests.support.clock import FakeClock
from tests.support.model import Hold, advance, bash
from tests.support.waiting import eventually
from workrail_actors.clock import DAY_S, utc_day
from workrail_actors.demo.model import error
from workrail_actors.events.files import logged_days
from workrail_actors.store import progress, transcripts


def test_serial_runs_take_turns_and_all_stay_under_the_global_cap(site):
    site.configure(maxConcurrentSessions="2")
    site.trigger("serial", concurrencyMode="serial")
    site.trigger("parallel")
    site.start_here()
    holds = {goal: Hold(advance()) for goal in ("serial 1", "serial 2", "parallel 1", "parallel 2")}
    ids = [site.submit(goal, hold, trigger_id=goal.split()[0]) for goal, hold in holds.items()]

    def states_once(*reached):
        for goal in reached:
            holds[goal].wait_until_reached()
        return [site.run(run_id).state for run_id in ids]

    assert states_once("serial 1", "parallel 1") == ["running", "queued", "running", "queued"]
    holds["parallel 1"].release()
    assert states_once("parallel 2") == ["running", "queued", "success", "running"]
    holds["serial 1"].release()
    assert states_once("serial 2") == ["success", "running", "success", "running"]


def test_a_stream_of_webhooks_that_never_ends_does_not_keep_runs_from_starting(site):
    site.trigger()
    site.start_here().service.webhooks_in_progress = 5

    assert site.finish("go").state == "success"


def test_old_events_and_transcripts_are_pruned_but_no_open_work_and_nothing_of_workrails(site):
    clock = FakeClock()
    site.configure(retentionDays=2)
    site.trigger()
    site.settings.events_dir.mkdir(parents=True)
    (site.settings.events_dir / "2020-01-01.jsonl").touch()
    site.start_here(clock)
    done = site.finish("done", bash("touch ~/cache"))
    waiting = site.submit("open", bash("touch ~/cache"), error(401, "authentication_error", "No"))
    site.model.otherwise = error(401, "authentication_error", "No")
    site.event("session_parked")
    first_day = utc_day(done.created_at)

    clock.advance(4 * DAY_S)

    eventually(lambda: not site.query(transcripts.messages, done.id, 1))
    assert first_day not in logged_days(site.settings.events_dir)
    assert "2020-01-01" in logged_days(site.settings.events_dir)
    assert site.query(transcripts.messages, waiting, 1)
    assert len(site.query(progress.steps, done.id)) == 2
    eventually(lambda: [path.name for path in (site.state / "runs").iterdir()] == [waiting])
