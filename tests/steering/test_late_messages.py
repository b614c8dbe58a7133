"""A message is either read by the agent, or refused with the reason."""

import signal

import pytest

from tests.support.commands import worktrain
from tests.support.forge import MAINTAINER
from tests.support.history import open_db
from tests.support.model import Hold, advance, bash, said
from tests.support.shop import hand_off
from tests.support.waiting import eventually
from workrail_actors.agent.steps import StepRunner
from workrail_actors.store import inbox, orders

WARNING = "Do not touch prod config"


@pytest.fixture
def finishing(site, monkeypatch):
    """Holds a run between accepting its last step and storing that. Returns the `Hold`."""
    hold, apply_move = Hold(), StepRunner._apply_move

    def held(self, moved):
        if not moved.state.pending:
            hold(None)
        apply_move(self, moved)

    monkeypatch.setattr(StepRunner, "_apply_move", held)
    yield hold
    hold.release()


def test_a_message_sent_during_the_final_checks_is_read_before_the_run_ends(site, model):
    site.trigger(checks=["touch checking; until [ -e go ]; do sleep 0.05; done"])
    site.start_here()
    run_id = site.submit("Go", advance(), advance("Early"), advance("Left prod alone"))
    eventually((site.workspace / "checking").exists)

    worktrain(site, "tell", WARNING)
    (site.workspace / "go").touch()

    assert site.ended(run_id).state == "success"
    assert WARNING in said(model.last("Go"))
    assert "Left prod alone" in worktrain(site, "status", run_id).stdout
    assert site.query(orders.unseen_messages, run_id) == []


def test_a_message_at_each_of_several_last_turns_does_not_make_the_run_look_stuck(site, model):
    site.trigger(workflowId=site.workflow("one", "Do it."))
    site.start_here()
    turns = [Hold(advance()) for _ in range(4)]
    run_id = site.submit("Go", *turns, advance())

    for number, turn in enumerate(turns):
        turn.wait_until_reached()
        site.order(run_id, "tell", text=f"Thought {number}")
        turn.release()

    assert site.ended(run_id).state == "success"
    assert "Thought 3" in said(model.last("Go"))


def test_once_the_last_step_is_accepted_a_message_is_refused(site, finishing):
    site.trigger()
    site.start_here()
    run_id = site.submit("Go")
    finishing.wait_until_reached()

    by_command, by_api = (
        worktrain(site, "tell", WARNING, status=1),
        site.order(run_id, "tell", text=WARNING),
    )

    assert site.run(run_id).state == "running"
    assert "did not get the message: its agent has finished" in by_command.stderr
    assert (by_api.status_code, by_api.json()["error"] in by_command.stderr) == (400, True)
    finishing.release()
    assert site.ended(run_id).state == "success"
    assert site.query(orders.unread_messages, run_id) == {}


def test_a_run_that_crashed_as_it_finished_takes_messages_again_when_it_has_more_turns(site, model):
    site.trigger()
    site.start()
    before, after = Hold(advance()), Hold(advance())
    site.cleanup.callback(before.release)
    run_id = site.submit("Go", advance(), before)
    before.wait_until_reached()
    site.stop(signal.SIGKILL)
    assert orders.close_to_messages(open_db(site), run_id)
    model.plan("Go", after)

    site.start_here()
    after.wait_until_reached()

    assert site.order(run_id, "tell", text=WARNING).ok
    after.release()
    assert site.ended(run_id).state == "success"
    assert WARNING in said(model.last("Go"))


def test_the_operator_is_told_of_a_message_that_a_run_had_no_turn_left_for(site):
    site.trigger(agentConfig={"maxTurns": 1})
    site.start_here()
    site.submit("Go", turn := Hold(advance()))
    turn.wait_until_reached()
    worktrain(site, "tell", WARNING)

    turn.release()

    def told():
        return str(site.query(lambda db: inbox.listing(db, unread_only=False)))

    eventually(lambda: f'It ended before it read the message "{WARNING}"' in told())


def test_on_the_forge_a_late_message_is_refused_in_the_status_comment(team, finishing):
    team.start()
    issue, run_id = team.label(bash("echo new > app.py"), hand_off())
    finishing.wait_until_reached()

    reason = team.say(issue, f"@worktrain {WARNING}")

    assert reason == f"{MAINTAINER} wrote a message, but the agent had finished"
    eventually(lambda: "A message was not read" in team.status(issue))
    finishing.release()
    assert team.settled(run_id).state == "success"
    assert "A message was not read" in team.status(issue)


def test_so_is_one_that_the_poll_finds_only_after_the_run_has_ended(team):
    team.start()
    issue, run_id = team.label(bash("echo new > app.py"), hand_off())
    team.settled(run_id)
    assert "was not read" not in team.status(issue)

    team.say(issue, f"@worktrain {WARNING}")

    eventually(lambda: "A message was not read" in team.status(issue))


def test_a_trigger_that_fires_on_mentions_starts_a_run_for_a_late_one(team, finishing):
    team.start(source={"events": ["issues.labeled", "comment"]})
    issue, run_id = team.label(bash("echo new > app.py"), hand_off())
    finishing.wait_until_reached()

    team.say(issue, f"@worktrain {WARNING}")

    assert len(team.poll()) == 2
    assert team.site.query(orders.unread_messages, run_id) == {}
