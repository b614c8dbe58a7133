"""Runs on workers: where they go, what they wait for, and what a worker is given."""

from tests.support.model import bash, results
from tests.support.shop import Shop, committed, hand_off


def test_a_run_works_on_a_worker_and_is_proved_and_delivered(site, cluster):
    shop = Shop(site)
    shop.on_webhooks(
        runsOn="any", autoCommit=True, setup="echo built > .built", checks="grep -q new app.py"
    )
    worker = cluster.add_worker()
    site.start()
    look = bash(f"cat .built; ls {site.state}")
    run = shop.settled(site.submit("Fix", look, bash("echo new > app.py"), hand_off()))
    assert run.state == "success", (run.detail, worker.output(), site.output())
    assert committed(site, run.id) == ["M\tapp.py"]
    assert "built" in str(results(site.model.last("Fix"))[0])
    assert cluster.placement(run.id).worker == worker.name
    assert not shop.checkout(run.id).path.exists()
