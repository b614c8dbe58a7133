"""Runs on workers: where they go, what they wait for, and what they can do there."""

import subprocess
import sys

import pytest

from tests.support.cluster import Blocked
from tests.support.commands import worktrain
from tests.support.model import Hold, advance, bash, results
from tests.support.package_index import PackageIndex
from tests.support.repository import git
from tests.support.sandboxes import PATH, backend, put
from tests.support.shop import committed, hand_off
from tests.support.waiting import eventually, tool
from workrail_actors.demo.model import call
from workrail_actors.store import progress, runs

FIX = bash("echo new > app.py")


def told(site, goal):
    return [result["content"] for result in results(site.model.last(goal))]


def waiting(site, run_id, reason):
    return eventually(lambda: (run := site.run(run_id)).reason == reason and run)


def test_a_run_works_on_a_worker_and_is_proved_and_delivered(shop, site, cluster):
    shop.on_webhooks(runsOn="any", setup="echo built > .built", checks="grep -q new app.py")
    worker = cluster.add_worker()
    site.start()

    run = shop.settled(site.submit("Fix", bash("cat .built"), FIX, hand_off()))

    assert run.state == "success", (run.detail, worker.output())
    assert committed(site, run.id) == ["M\tapp.py"]
    assert told(site, "Fix")[0] == "built\n"
    evidence = site.query(progress.evidence, run.id)
    assert evidence.commit == git(site.workspace, "rev-parse", f"worktrain/{run.id}")
    assert cluster.placement(run.id).worker == worker.name
    assert not shop.checkout(run.id).path.exists()
    assert "-old\n+new\n" in site.cli("session", "diff", run.id).stdout
    eventually(lambda: not worker.workspace(run.id).exists())


def test_a_run_waits_for_its_label_and_then_for_a_slot_and_says_so(shop, site, cluster):
    shop.on_webhooks(runsOn="GPU")
    plain = cluster.add_worker()
    site.start()
    plain.wait_until_ready()

    first = site.submit("First", bash(Blocked.command), FIX)
    assert "worktrain worker --label gpu" in waiting(site, first, "no_worker").detail
    assert "No worker with the label gpu" in site.event("operator_notified")["message"]
    gpu = cluster.add_worker("--label", "gpu")
    blocked = Blocked(cluster, first)
    second = site.submit("Second", FIX)
    assert "a free slot on a worker with the label gpu" in waiting(site, second, "no_worker").detail
    blocked.release()

    assert [shop.settled(one).state for one in (first, second)] == ["success"] * 2
    assert {cluster.placement(one).worker for one in (first, second)} == {gpu.name}


def test_children_share_their_parents_worker_slot_and_files(shop, site, cluster):
    shop.on_webhooks(runsOn="any")
    cluster.add_worker(), cluster.add_worker()
    site.start()
    for n in 1, 2:
        site.model.plan(f"child {n}", bash(f"cp by-parent by-{n}"))
    agents = [{"workflowId": "one-step", "goal": f"child {n}"} for n in (1, 2)]

    moves = bash("echo a > by-parent"), call("spawn_agent", agents=agents)
    run = shop.settled(site.submit("Parent", *moves))

    assert committed(site, run.id) == ["A\tby-1", "A\tby-2", "A\tby-parent"]
    assert [child.state for child in site.query(runs.children, run.id)] == ["success"] * 2
    assert sum(worker.output().count("has a slot") for worker in cluster.workers) == 1


def test_a_parked_run_frees_its_slot_and_returns_to_its_folder(shop, site, cluster):
    site.workflow("gated", {"prompt": "Plan.", "requireConfirmation": True}, "Do.")
    site.trigger("gated", workflowId="gated", runsOn="any", confirmations="ask", autoCommit=True)
    shop.on_webhooks(runsOn="any")
    worker = cluster.add_worker()
    site.start()
    read, write = call("Read", filePath="app.py"), call("Write", filePath="app.py", content="new")
    moves = bash("echo kept > .git/note"), read, advance(), write, bash("cat .git/note app.py")

    gated = waiting(site, site.submit("Gated", *moves, trigger_id="gated"), "approval")
    assert shop.settled(site.submit("Other", FIX)).state == "success"
    cluster.add_worker().wait_until_ready()
    site.order(gated.id, "approve")

    assert shop.settled(gated.id).state == "success"
    assert told(site, "Gated")[-1] == "kept\nnew"
    assert cluster.placement(gated.id).worker == worker.name
    assert site.events("conversation_renewed") == []


def test_reads_that_run_together_come_back_in_order_and_allow_an_edit(shop, site, cluster):
    shop.on_webhooks(runsOn="any")
    cluster.add_worker()
    site.start()
    reads = [call("Glob", pattern="*.py"), *(call("Read", filePath=f) for f in ("no", "app.py"))]

    run = shop.settled(site.submit("Fix", reads, call("Write", filePath="app.py", content="new")))

    listed, missing, *_ = results(site.model.last("Fix"))
    assert (listed["content"], missing["is_error"]) == ("app.py", True)
    assert committed(site, run.id) == ["M\tapp.py"]


def test_a_run_in_place_stays_with_the_daemon(site, cluster):
    site.trigger(runsOn="any", branchStrategy="none")
    site.start()

    run = site.finish("Here", bash("touch here"))

    assert (run.state, cluster.placement(run.id)) == ("success", None)
    assert (site.workspace / "here").exists()
    assert "runsOn has no effect" in site.event("config_warning")["message"]


def test_hosts_credentials_and_services_work_on_a_worker(shop, site, cluster):
    index = site.cleanup.enter_context(PackageIndex(site.root))
    index.add_wheel("answer")
    index.login = "Bearer dummy-index-token"
    site.env["INDEX_TOKEN"] = "dummy-index-token"
    ca_file = put(site.root / "workers/0/ca.pem", index.ca_file.read_bytes())
    cluster.add_worker(SSL_CERT_FILE=str(ca_file), PATH=PATH)
    credential = {"url": f"{index.url}/simple", "token": "$INDEX_TOKEN"}
    service = {"name": "db", "command": "touch $TMPDIR/up; sleep 600", "ready": "ls $TMPDIR/up"}
    shop.on_webhooks(
        runsOn="any",
        services=[service],
        sandbox={"hosts": [index.host], "credentials": [credential]},
    )
    site.start()
    install = f"python -m pip install -q --no-cache-dir -i {index.url}/simple answer --target lib"
    moves = bash(install), bash("ls $TMPDIR/up && curl -s http://unlisted.invalid")

    first = shop.settled(site.submit("First", *moves))

    assert "A\tlib/answer.py" in committed(site, first.id)
    assert site.event("host_refused", first.id)["host"].startswith("unlisted.invalid")


def test_a_worker_copies_an_earlier_runs_venv_and_proves_with_it(shop, site, cluster):
    backend("bwrap")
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


def test_lfs_files_go_to_the_worker_and_come_back(shop, site, cluster):
    tool("git-lfs")
    git(site.workspace, "lfs", "install", "--local")
    git(site.workspace, "lfs", "track", "*.png")
    put(site.workspace / "logo.png", "picture\n")
    git(site.workspace, "add", ".")
    git(site.workspace, "commit", "--message", "Use LFS")
    git(site.workspace, "push")
    shop.on_webhooks(runsOn="any")
    cluster.add_worker()
    site.start()

    run = shop.settled(site.submit("Draw", bash("cat logo.png; echo drawn > new.png")))

    assert told(site, "Draw")[0] == "picture\n"
    git(site.workspace, "checkout", "--force", f"worktrain/{run.id}")
    assert (site.workspace / "new.png").read_text() == "drawn\n"


def test_a_second_run_fetches_only_what_is_new(shop, site, cluster):
    shop.on_webhooks(runsOn="any")
    worker = cluster.add_worker()
    site.start()
    shop.settled(site.submit("First", FIX))
    shop.repo.push("main", {"more.py": "more\n"})

    site.submit("Second", hold := Hold(advance()))
    hold.wait_until_reached()

    (mirror,) = (worker.folder / "mirrors").glob("*.git")
    assert "in-pack: 6\npacks: 2" in git(mirror, "count-objects", "-v")
    hold.release()


def test_one_machine_imports_nothing_of_temporal(site):
    site.trigger()
    watched = (
        "import atexit, sys; from workrail_actors.cli.worktrain import main; "
        "atexit.register(lambda: print('temporalio' in sys.modules)); main()"
    )
    site.start([sys.executable, "-c", watched])

    assert site.finish("Work", bash("true")).state == "success"
    site.stop()
    assert site.output().endswith("False\n")


def test_a_trigger_for_workers_is_refused_by_a_daemon_that_has_none(site):
    site.trigger(runsOn="any", branchStrategy="worktree")

    assert "Set WORKRAIL_CLUSTER_KEY" in worktrain(site, "doctor", status=1).output


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("WORKRAIL_CLUSTER_KEY", "", "WORKRAIL_CLUSTER_KEY is not set"),
        ("WORKRAIL_CLUSTER_KEY", "short", "fewer than 32 characters"),
        ("TEMPORAL_ADDRESS", "", "TEMPORAL_ADDRESS is not set"),
        ("WORKRAIL_CLUSTER_URL", "http://host.invalid:3300", "Write https://host.invalid:3300"),
        ("WORKRAIL_CLUSTER_URL", "host.invalid", "a scheme, a host and a port"),
    ],
)
def test_a_wrong_setting_is_named_with_its_fix(site, name, value, message):
    site.env |= {"WORKRAIL_CLUSTER_KEY": "k" * 32, "TEMPORAL_ADDRESS": "127.0.0.1:1", name: value}

    done = site.cli("worker", stdin=subprocess.DEVNULL)

    assert done.returncode == 1
    assert message in done.stderr
