from workrail_actors.actors.delivery_attempt import LONGEST_PAUSE_S, MOST_ATTEMPTS, retry_at
from workrail_actors.errors import PATIENCE_S, HostFault, workspace_gone
from workrail_actors.http import HttpRefused, RateLimited, TryLater
from workrail_actors.workspace.git.upstream import Unreachable


def test_an_outage_is_tried_for_about_five_hours():
    now, attempts = 0, 1
    while later := retry_at(TryLater("down"), attempts, now):
        now, attempts = later, attempts + 1

    assert (attempts, round(now / 3600)) == (MOST_ATTEMPTS, 5)


def test_a_rate_limit_is_waited_out_and_a_refusal_is_final():
    assert retry_at(RateLimited("slow down", until=500), 1, 0) == 500
    assert retry_at(HttpRefused("no", 403), 1, 0) is None


def test_only_a_fault_that_is_surely_this_machines_is_tried_without_end():
    assert retry_at(workspace_gone("/shop"), 5000, 0) == LONGEST_PAUSE_S
    assert (
        retry_at(HostFault("Perhaps a mistake.", patience_s=PATIENCE_S), MOST_ATTEMPTS, 0) is None
    )
    assert retry_at(Unreachable("No answer."), MOST_ATTEMPTS, 0) is None
