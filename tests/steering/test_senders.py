"""Orders from a forge name who gave them, and what WorkTrain posts links to the run."""

from tests.support.forge import MAINTAINER
from tests.support.model import Hold, bash
from tests.support.shop import hand_off
from tests.support.team import on
from tests.support.waiting import eventually
from workrail_actors.store import orders


@on("github")
def test_orders_on_the_forge_are_stored_with_the_commenters_login(team):
    def history(run_id):
        return [(one.kind, one.byline) for one in team.site.query(orders.history, run_id)]

    team.start()
    team.site.model.otherwise = working = Hold()
    team.site.cleanup.callback(working.release)
    issue, run_id = team.label(working)
    working.wait_until_reached()

    for body in "keep it short", "stop", "retry":
        team.say(issue, f"@worktrain {body}")
    team.forge.update(issue, open=False)
    retried = team.poll()[-1]

    by = f"by {MAINTAINER}, on the forge"
    assert history(run_id) == [("tell", by), ("kill", by), ("retry", by)]
    assert history(retried) == [("start", by), ("kill", "by someone, on the forge")]


@on("github", "gitea")
def test_with_console_url_the_status_comment_and_the_pull_request_link_to_the_run(team):
    team.site.configure(consoleUrl="https://wt.example/")
    team.start()

    issue, run_id = team.label(bash("echo new > app.py"), hand_off())

    assert team.site.ended(run_id).state == "success"
    link = f"[run `{run_id[:8]}`](https://wt.example/runs/{run_id})"
    assert link in eventually(lambda: team.forge.posts(issue, "status"))[0].body
    assert link in team.forge.pulls[0].body
