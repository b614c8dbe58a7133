"""A post that got no answer may still arrive. Until then its marker cannot be found."""

import threading

import pytest

from tests.support.clock import FakeClock
from tests.support.forge import Answer
from tests.support.shop import verdict
from tests.support.waiting import eventually

REVIEW = "POST", "/reviews$"


def arrives_once(hub, clock, pull, run_id):
    """Let the forge finish the unanswered post, and then let the daemon look for it."""
    (unanswered,) = hub.forge.called(*REVIEW)
    hub.forge.serve(unanswered)
    clock.advance(120)
    hub.site.daemon.service.wake_courier()
    return hub.settled(run_id).state == "success" and len(hub.forge.posts(pull, "review")) == 1


@pytest.mark.parametrize("hurry", ["reload", "retry", "kill and retry"])
def test_nothing_hurries_the_repeat_of_a_review_that_timed_out(hub, site, hurry):
    hub.on_pulls()
    hub.forge.fail(*REVIEW, Answer(504))
    daemon = site.start_here(clock := FakeClock())
    pull, run_id = hub.propose({"app.py": "new\n"}, verdict())
    site.event("delivery_failed", run_id)
    due_at = hub.deliveries(run_id)["review"].due_at
    assert due_at > clock.now() + 60

    if hurry == "reload":
        # A longer pause, to see when the reload has cut it short.
        later = "UPDATE deliveries SET due_at = due_at + 900 WHERE kind = 'review'"
        daemon.service.store.write(lambda db: db.execute(later))
        daemon.reload()
        eventually(lambda: hub.deliveries(run_id)["review"].due_at <= due_at)
    else:
        for order in hurry.split(" and "):
            assert site.order(run_id, order).ok

    review = hub.deliveries(run_id)["review"]
    assert (review.state, review.due_at) == ("pending", due_at)
    assert arrives_once(hub, clock, pull, run_id)


def test_a_review_that_is_arriving_as_the_daemon_is_killed_is_not_repeated(hub, site):
    hub.on_pulls()
    hub.forge.fail(*REVIEW, hold=threading.Event())
    site.start()
    pull, run_id = hub.propose({"app.py": "new\n"}, verdict())
    eventually(lambda: hub.forge.called(*REVIEW))
    site.process.kill()
    site.process.wait()
    restarted_at = (clock := FakeClock()).now()

    site.start_here(clock)

    assert hub.deliveries(run_id)["review"].due_at >= restarted_at + 15
    assert arrives_once(hub, clock, pull, run_id)
