"""Runs on workers: where they go, what they wait for, and what a worker is given."""

import sys

from tests.support.model import bash, results
from tests.support.sandboxes import PATH, backend
from tests.support.shop import Shop, committed, hand_off
from workrail_actors.demo.model import call


def test_reads_that_a_worker_runs_together_come_back_in_order_and_allow_an_edit(site, cluster):
    shop = Shop(site)
    shop.on_webhooks(runsOn="any", autoCommit=True)
    cluster.add_worker()
    site.start()
    reads = [
        call("Glob", pattern="*.py"),
        call("Read", filePath="no"),
        call("Read", filePath="app.py"),
    ]
    write = call("Write", filePath="app.py", content="new\n")

    run = shop.settled(site.submit("Fix", reads, write, hand_off()))

    listed, missing, *_ = results(site.model.last("Fix"))
    assert (listed["content"], missing["is_error"]) == ("app.py", True)
    assert committed(site, run.id) == ["M\tapp.py"]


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
    assert "-old\n+new\n" in site.cli("session", "diff", run.id).stdout


def test_a_worker_copies_an_earlier_runs_venv_and_proves_with_it(site, cluster):
    backend("bwrap")
    shop = Shop(site)
    shop.repo.push("main", {".gitignore": ".venv\n"})
    setup = f"{sys.executable} -m venv --without-pip .venv; echo $RANDOM$RANDOM > .venv/made"
    is_here = '. .venv/bin/activate && test "$VIRTUAL_ENV" = "$PWD/.venv"'
    shop.on_webhooks(runsOn="any", autoCommit=True, setup=setup, checks=is_here)
    cluster.add_worker(PATH=PATH)
    site.start()

    for goal in "First", "Second":
        look = bash(f"{is_here} && cat .venv/made; echo new > app.py")
        assert shop.settled(site.submit(goal, look, hand_off())).state == "success"

    first, second = (results(site.model.last(goal))[0]["content"] for goal in ("First", "Second"))
    assert first == second
    assert first.strip().isdigit()
