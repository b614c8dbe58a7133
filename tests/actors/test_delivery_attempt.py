import socket
from contextlib import closing

import pytest

from workrail_actors.actors.delivery_attempt import LONGEST_PAUSE_S, retry_at
from workrail_actors.cancel import Cancel
from workrail_actors.errors import PATIENCE_S, HostFault, workspace_gone
from workrail_actors.http import HttpClient, HttpRefused, RateLimited, TryLater
from workrail_actors.store.deliveries import DeliveryKind
from workrail_actors.workspace.git.upstream import Unreachable

PULL = DeliveryKind.PULL_REQUEST


@pytest.mark.parametrize(
    ("error", "kind", "hours"),
    [
        (TryLater("down"), PULL, 7 * 24),
        (Unreachable("No answer."), DeliveryKind.PUSH, 7 * 24),
        (TryLater("down"), DeliveryKind.STATUS, 7 * 24),
        (TryLater("down"), DeliveryKind.SLACK, 5),
        (TryLater("down"), DeliveryKind.CALLBACK, 5),
        (HostFault("Perhaps a mistake.", patience_s=PATIENCE_S), PULL, 5),
    ],
)
def test_a_forge_is_tried_for_a_week_and_all_else_for_five_hours(error, kind, hours):
    now, attempts = 0, 1
    while attempts < 5000 and (later := retry_at(error, kind, attempts, now)):
        now, attempts = later, attempts + 1

    assert round(now / 3600) == hours


def test_a_rate_limit_is_waited_out_and_a_refusal_is_final():
    assert retry_at(RateLimited("slow down", until=500), PULL, 1, 0) == 500
    assert retry_at(HttpRefused("no", 403), PULL, 1, 0) is None


@pytest.mark.parametrize(("method", "pause_s"), [("GET", 2), ("POST", 120)])
def test_a_write_that_timed_out_gets_time_to_arrive_before_it_is_repeated(site, method, pause_s):
    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        closing(HttpClient(site.settings, Cancel(), timeout=0.2)) as client,
        pytest.raises(TryLater, match="did not answer") as raised,
    ):
        client.exchange(method, f"http://127.0.0.1:{silent.getsockname()[1]}/")

    assert retry_at(raised.value, DeliveryKind.REVIEW, 1, 0) == pause_s


def test_a_fault_that_is_surely_this_machines_is_tried_without_end():
    assert retry_at(workspace_gone("/shop"), PULL, 5000, 0) == LONGEST_PAUSE_S
