"""Services and background jobs through a real daemon, with a real PostgreSQL."""

import secrets
import signal
import sys
from pathlib import Path

import pytest

from tests.support.model import Hold, advance, bash, results
from tests.support.sandboxes import BACKENDS, git, processes_with, put, use_backend
from tests.support.waiting import eventually, lacking
from workrail_actors.demo.model import call

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these use Debian's PostgreSQL")


@pytest.fixture(params=BACKENDS)
def project(request, site):
    use_backend(site, request.param)
    put(site.workspace / "README.md", "A project.\n")
    git(site.workspace, "init", "-qb", "main")
    git(site.workspace, "add", ".")
    git(site.workspace, "commit", "-qm", "Start")
    site.workflow("one-step", "The only step.")
    return site


@pytest.fixture
def nap():
    return f"sleep 600.{secrets.randbelow(10**9)}"


def told(model, goal):
    return [result["content"] for result in results(model.last(goal))]


def test_the_agent_its_child_and_the_checks_use_postgresql(project, model):
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin")) or lacking("no PostgreSQL")
    postgres = {
        "name": "db",
        "command": f'export PATH={found[-1]}:$PATH PGDATA="$(mktemp -d)"\n'
        'initdb -U app --no-sync && exec postgres -k "$TMPDIR"',
        "ready": f"{found[-1]}/pg_isready -h localhost",
        "readySeconds": 120,
    }
    sql = f'{found[-1]}/psql "$DATABASE_URL" -qAtc'
    project.trigger(
        branchStrategy="worktree",
        services=[postgres],
        env={"DATABASE_URL": "postgresql://app@localhost:5432/postgres"},
        checks=[f"{sql} 'create table t (n int)'"],  # passes only on a new database
    )
    project.start()
    model.plan("child", bash(f"{sql} 'insert into t values (2)'"))

    run_id = project.submit(
        "parent",
        bash(f"{sql} 'create table t as select 1 as n'"),
        advance(),
        call("spawn_agent", workflowId="one-step", goal="child"),
        bash(f"{sql} 'select sum(n) from t'; grep -c 'ready to accept' $WORKTRAIN_LOGS/db.log"),
    )

    # Each start of the service runs `initdb`, which is slow under sandlock on a busy machine.
    eventually(lambda: project.events("session_completed", run_id), timeout=300)
    assert (project.run(run_id).state, told(model, "parent")[3]) == ("success", "3\n1\n")


def test_a_park_ends_jobs_and_services_and_services_start_again(project, model, nap):
    project.workflow("gated", {"prompt": "First.", "requireConfirmation": True}, "Second.")
    service = {"name": "nap", "command": f"echo x >> ~/starts; {nap}1", "ready": "test -s ~/starts"}
    project.trigger(
        branchStrategy="worktree", workflowId="gated", confirmations="ask", services=[service]
    )
    project.start()
    hold = Hold(advance())
    wait = "until test $(wc -l < ~/starts) = 2; do sleep 0.05; done; echo again"

    run_id = project.submit(
        "go", call("Bash", command=f"{nap}2", background=True), hold, bash(wait)
    )
    hold.wait_until_reached()
    eventually(lambda: {f"{nap}1", f"{nap}2"} <= set(processes_with(nap)))
    hold.release()
    project.parked(run_id)
    assert not processes_with(nap)

    project.order(run_id, "approve")
    assert project.ended(run_id).state == "success"
    assert told(model, "go")[2] == "again\n"
    assert not processes_with(nap)


@pytest.mark.parametrize("ending", ["kill the run", "kill the daemon"])
def test_a_job_that_waits_for_a_child_run_ends_with_the_run_or_daemon(project, model, nap, ending):
    project.trigger(branchStrategy="worktree")
    project.start()
    model.plan("child", hold := Hold())
    job = call("Bash", command=f"(setsid {nap} &); {nap}", background=True)

    run_id = project.submit("parent", job, call("spawn_agent", workflowId="one-step", goal="child"))
    hold.wait_until_reached()
    assert processes_with(nap)
    if ending == "kill the run":
        project.order(run_id, "kill")
    else:
        project.stop(signal.SIGKILL)

    eventually(lambda: not processes_with(nap))
    hold.release()


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"services": [{"name": "a", "command": "b"}]}, "services need a run with its own clone"),
        ({"services": [{"name": "../a", "command": "b"}]}, "letters, digits"),
        ({"services": [{"name": "a", "command": "b"}] * 2}, "two services are named a"),
        ({"env": {"HOME": "/"}}, "HOME is the run's own folder"),
    ],
)
def test_a_trigger_that_cannot_work_is_refused_with_the_reason(site, keys, reason):
    site.trigger(**keys)
    validated = site.cli("trigger", "validate")
    assert validated.returncode != 0
    assert reason in " ".join((validated.stdout + validated.stderr).split())
