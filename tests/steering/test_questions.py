"""The agent asks its requester, the run parks, and an answer resumes it."""

import signal

from tests.support.forge import MAINTAINER, STRANGER
from tests.support.model import Hold, advance, bash, said
from tests.support.shop import hand_off
from tests.support.team import ALL_FORGES, on
from tests.support.waiting import eventually
from workrail_actors.demo.model import call
from workrail_actors.store import inbox


def ask(question):
    return call("ask_requester", question=question)


def in_inbox(site):
    return "\n".join(m.message for m in site.query(lambda db: inbox.listing(db, unread_only=False)))


@on(*ALL_FORGES)
def test_each_question_is_a_new_comment_and_a_reply_with_rights_resumes_the_same_run(team):
    team.start()
    thinking = Hold(ask("Red or blue?"))
    issue, run_id = team.label(thinking, ask("Dark?"), bash("echo blue > app.py"), hand_off())
    team.forge.comment(issue, "Written before the question.")
    thinking.release()
    (asked,) = team.waiting_comments(issue, 1)
    assert all(text in asked.body for text in (f"@{MAINTAINER} ", "Red or blue?", "To answer"))
    eventually(lambda: "is waiting for an answer" in team.status(issue))

    assert "has no write permission" in team.say(issue, "Purple.", by=STRANGER)
    assert (team.site.run(run_id).reason, len(team.model.requests["It breaks"])) == ("question", 1)
    team.say(issue, "Blue, please.")
    assert "Dark?" in team.waiting_comments(issue, 2)[1].body
    team.say(issue, "@worktrain light")

    assert team.settled(run_id).state == "success"
    heard = said(team.model.last("It breaks"))
    assert (heard.count("> Blue, please."), heard.count("> @worktrain light")) == (1, 1)
    assert "Purple" not in heard
    assert "Written before" not in heard
    assert (team.poll(), len(team.forge.pulls)) == ([run_id], 1)


@on("github")
def test_stop_is_no_answer_and_the_question_does_not_hold_up_other_issues(team):
    team.start(concurrencyMode="serial")
    issue, asking = team.label(ask("Which?"))
    team.waiting_comments(issue, 1)
    _, other = team.label(bash("echo new > app.py"), hand_off(), title="Another")
    assert team.settled(other).state == "success"

    team.say(issue, "@worktrain stop")

    assert (team.settled(asking).reason, len(team.model.requests["It breaks"])) == ("stopped", 1)


def test_off_a_forge_it_goes_to_the_inbox_and_tell_answers_it_after_a_crash(site):
    site.trigger()
    site.start()
    run_id = site.submit("Paint it", ask("Red or blue?"))
    eventually(
        lambda: f"Red or blue? To answer: worktrain tell --session {run_id[:8]}" in in_inbox(site)
    )
    site.stop(signal.SIGKILL)
    site.start_here()
    assert "worktrain tell" in site.order(run_id, "resume").text

    assert "continues with your answer" in site.cli("tell", "-s", run_id[:8], "Blue.").stdout

    assert site.ended(run_id).state == "success"
    assert "Blue." in said(site.model.requests["Paint it"][1])


def test_a_needs_human_report_reaches_the_inbox(site):
    site.trigger()
    site.start_here()
    reports = [
        call("report_issue", kind=kind, severity="warn", summary=f"About {kind}.")
        for kind in ("needs_human", "blocked")
    ]

    site.finish("Do it", reports, advance())

    assert "About needs_human." in in_inbox(site)
    assert "About blocked." not in in_inbox(site)
