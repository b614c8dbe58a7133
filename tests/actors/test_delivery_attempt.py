from workrail_actors.actors.delivery_attempt import MOST_ATTEMPTS, retry_at
from workrail_actors.http import HttpRefused, RateLimited, TryLater


def test_an_outage_is_tried_for_about_five_hours():
    now, attempts = 0, 1
    while later := retry_at(TryLater("down"), attempts, now):
        now, attempts = later, attempts + 1

    assert (attempts, round(now / 3600)) == (MOST_ATTEMPTS, 5)


def test_a_rate_limit_is_waited_out_and_a_refusal_is_final():
    assert retry_at(RateLimited("slow down", until=500), 1, 0) == 500
    assert retry_at(HttpRefused("no", 403), 1, 0) is None
