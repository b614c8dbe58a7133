"""Nothing that a person, a webhook, a poll or a turn waits for grows with the history."""

import json
import time

from tests.support.commands import worktrain
from tests.support.console import GATE, ask
from tests.support.history import open_db
from tests.support.long_history import StepCounter, add_history
from tests.support.model import advance, bash
from tests.support.waiting import eventually
from workrail_actors.demo.model import call
from workrail_actors.mcp.tools import Tools
from workrail_actors.settings import load_settings
from workrail_actors.store import copies, runs
from workrail_actors.views import overview, run_list

RUNS = 100_000
# Reading a row takes at least three steps, so this is a pass over a sixth of one table.
MOST_STEPS = 50_000
OLD = "00002000-0000-4000-8000-000000000000"
FILTERS = [
    *("", "state=success", "state=failed", "state=killed", "q=mend", "q=zebra", f"q={OLD}"),
    *("trigger=hook", "trigger=none", "trigger=hook&state=error", "trigger=%23mcp"),
    *("workflow=one-step", "workflow=none", "workflow=none&state=success", "page=3"),
]
PATHS = [
    *(f"{path}?{query}" for path in ("/runs", "/api/v2/sessions") for query in FILTERS),
    *(f"/runs/{OLD}?tab={tab}" for tab in ("turns", "notes", "checks", "changes")),
    *("/", "/start", "/tree", "/spend", "/stats", "/stats?by=requester", "/metrics"),
    *("/triggers", "/triggers/issues", "/triggers/issues?q=1003", "/triggers/issues?q=999"),
    *(f"/api/v2/{name}" for name in ("tree", "faults", "triggers", f"sessions/{OLD}")),
]
COMMANDS = [
    *(
        "status",
        f"status {OLD}",
        "daemon status",
        "inbox",
        f"stats --since {time.strftime('%Y-%m-%d')}",
    ),
    *("session list --json", "session list --state failed", "session list --trigger none"),
    *("session list --search mend", f"session diff {OLD}", "trigger why issues 1003"),
]


def test_no_action_reads_the_history(on_github, site, monkeypatch):
    add_history(db := open_db(site), RUNS, ("hook", "issues"), time.time())
    # The test's own reads use this connection, which is not counted.
    site.query = lambda question, *arguments: question(db, *arguments)
    new_runs = f"SELECT * FROM runs WHERE seq > {RUNS + 1}"
    site.all_runs = lambda: [*map(runs.from_row, db.execute(new_runs))]
    site.trigger(concurrencyMode="serial")
    site.trigger("signed", hmacSecret="a long enough secret")
    site.trigger("gated", workflowId=site.workflow("gated", GATE, "Build."))
    counter, costly = StepCounter(monkeypatch), {}
    on_github.start()
    # Two things read everything at a start: the Janitor, which ends with this copy, and the check.
    eventually(lambda: [*copies.folder_of(site.settings.database).glob("daily-*")])
    assert site.finish("After the check").state == "success"
    counter.take()

    for action in _actions(on_github, site):
        steps = counter.take()
        print(f"{steps.total():>10,} {action}")
        if steps.total() > MOST_STEPS:
            costly[action] = steps.most_common(1)

    assert not costly, json.dumps(costly, indent=1)
    with site.daemon.service.store.reading() as counted:
        counted.execute("SELECT max(at) FROM notices").fetchone()
    assert counter.take().total() > RUNS  # a scan would have been noticed
    states = db.execute("SELECT state, count(*) FROM runs WHERE parent_id IS NULL GROUP BY 1")
    assert overview.counts(db) == dict.fromkeys(runs.RunState, 0) | dict(map(tuple, states))
    found = ask(site, "/api/v2/sessions?q=mend&limit=7").json()["data"]
    assert found["totalCount"] == 7 + run_list.COUNTED_AHEAD


def _actions(shop, site):
    """Do each thing, and then yield its name."""
    child = call("spawn_agent", workflowId="one-step", goal="Child")
    assert site.finish("Plain", bash("echo new > app.py"), child).state == "success"
    yield "a webhook's run, with a child"
    gated = site.parked(site.submit("Gated", advance(), trigger_id="gated"))
    worktrain(site, "tell", "Be brief.")
    for order in "kill", "retry":
        assert site.order(gated.id, order).ok
    site.parked(site.all_runs()[-1].id)
    yield "orders"
    assert site.post({}, "signed").status_code == 401
    yield "a refused webhook"
    pull = shop.open_pull()
    yield "a poll, and an issue's run"
    shop.forge.report_ci(pull.branch, "test", "failure")
    assert shop.follow_up(bash("echo more >> app.py"), advance()).state == "success"
    yield "a round"
    for path in PATHS:
        assert ask(site, path).status_code == 200, path
        yield path
    for command in COMMANDS:
        worktrain(site, *command.split())
        yield command
    yield from _mcp_actions(site)


def _mcp_actions(site):
    settings = load_settings(site.env | {"WORKRAIL_JSON_RESPONSES": "true"})
    tools = Tools(settings, site.daemon.service.tree)

    def answer(tool, **arguments):
        return json.loads(tools.call(tool, arguments)[0])

    here = {"workspacePath": str(site.workspace)}
    token = answer("start_workflow", workflowId="two-steps", goal="Edit", **here)["continueToken"]
    assert answer("continue_workflow", continueToken=token, notes="Done.")["continueToken"]
    yield "an MCP run"
    for wanted in {}, {"query": "mend orders"}, {"query": "zebra"}, {"gitBranch": "main"}:
        assert answer("resume_session", **here, **wanted)["totalEligible"] == RUNS + 1
        yield f"resume_session {wanted}"
    [run], _ = site.query(run_list.all_runs, run_list.RunFilter(trigger_id=run_list.MCP), 1, 0)
    assert ask(site, f"/runs/{run.id}").status_code == 200
    yield "an MCP run's page"
