"""Only the right people start runs, and only what they vouched for reaches the agent."""

import pytest

from tests.support.forge import MAINTAINER, STRANGER, Answer
from tests.support.model import said
from workrail_actors.store import inbox

PERMISSION = "/permission$|/members/all/"


def test_a_writer_runs_whatever_their_association_says_and_a_stranger_does_not(forge, daemon):
    daemon.start("opened comment")
    forge.open_issue("Maintainer's")
    strange = forge.open_issue(by=STRANGER)
    forge.comment(strange, "@worktrain please", by=STRANGER)

    assert [run.goal for run in daemon.poll()] == ["#1: Maintainer's"]
    assert "has no write permission and is not in allowAuthors" in daemon.why(strange)


def test_a_null_body_is_no_trouble_and_a_missing_user_has_no_rights(forge, daemon):
    daemon.start("opened comment", allowAuthors="*")
    forge.open_issue("No body", body=None)
    orphan = forge.open_issue(by=None)
    forge.open_issue(by="ghost")
    forge.comment(orphan, "@worktrain please", by=None)

    assert [run.goal for run in daemon.poll()] == ["#1: No body"]
    assert "their permissions cannot be checked" in daemon.why(orphan)


def test_it_is_the_person_who_labels_that_needs_the_rights(forge, daemon):
    daemon.start("opened", labelFilter="ai")
    by_template = forge.open_issue(by=STRANGER, labels=["ai"])
    by_triager, vouched = forge.open_issue(), forge.open_issue("Vouched", by=STRANGER)
    daemon.wait(5)
    forge.label(by_triager, "ai", by="tina")
    forge.label(vouched, "ai")

    assert [run.goal for run in daemon.poll()] == ["#3: Vouched"]
    assert daemon.why(by_template).startswith(
        f"{STRANGER} labelled it, but has no write permission"
    )
    assert daemon.why(by_triager).startswith("tina labelled it, but has no write permission")


def test_a_label_whose_history_lags_waits_and_is_not_credited_to_an_earlier_one(forge, daemon):
    issue = forge.open_issue(age=30)
    daemon.start("labeled", labelFilter="ai")
    forge.label(issue, "ai")
    daemon.wait(5)
    forge.unlabel(issue, "ai")
    daemon.poll()
    forge.label(issue, "ai", by="tina")
    late = issue.changes.pop()

    assert daemon.poll() == []
    assert "does not show yet who added the label" in daemon.why(issue)
    issue.changes.append(late)
    assert daemon.poll() == []
    assert daemon.why(issue).startswith("tina labelled it")


@pytest.mark.parametrize("status", [403, 502])
def test_a_failed_lookup_delays_that_item_alone_and_never_allows_it(forge, daemon, status):
    daemon.start()
    first = forge.open_issue("First")
    forge.open_issue("Second")
    forge.fail("GET", PERMISSION, Answer(status, {"message": "No"}))

    assert [run.goal for run in daemon.poll()] == ["#2: Second"]
    assert f"got {status}" in daemon.why(first)
    assert len(daemon.site.query(lambda db: inbox.listing(db, unread_only=True))) == (status == 403)
    daemon.wait(3600)
    assert len(daemon.poll()) == 2


def test_a_polled_push_is_the_authors_and_a_webhook_names_the_pusher(forge, daemon):
    pull = forge.open_pull(by=STRANGER, fork=True, age=30)
    daemon.start("updated", pulls=True)
    forge.push(pull, by=MAINTAINER)
    assert daemon.poll() == []

    forge.push(pull, by=MAINTAINER)
    assert len(daemon.hook(pull, "synchronize", MAINTAINER)) == 1


def test_a_wildcard_gives_each_stranger_five_runs_a_day(forge, daemon):
    daemon.start("opened", pulls=True, allowAuthors=["*", "friend"])
    for author in STRANGER, "other", "friend", MAINTAINER:
        pulls = [forge.open_pull(by=author, fork=True) for _ in range(6)]
        if author == STRANGER:
            sixth = pulls[-1]

    assert len(daemon.poll()) == 5 + 5 + 6 + 6
    assert "used up the 5 runs a day" in daemon.why(sixth)
    daemon.wait(86_400)
    forge.open_pull(by=STRANGER, fork=True)
    assert len(daemon.poll()) == 23


@pytest.mark.parametrize("change", [{"body": "Planted."}, {"title": "Planted."}, "push"])
def test_a_strangers_change_after_the_label_stops_the_run_until_it_is_labelled_anew(
    forge, daemon, change
):
    pull = forge.open_pull(by=STRANGER, fork=True, age=30)
    daemon.start("labeled", pulls=True, labelFilter="review")
    forge.label(pull, "review")
    daemon.wait(2)
    forge.push(pull) if change == "push" else forge.edit(pull, by=STRANGER, **change)

    assert daemon.poll() == []
    assert "afterwards. Review the change, then ask again" in daemon.why(pull)
    forge.unlabel(pull, "review")
    forge.label(pull, "review")
    assert len(daemon.poll()) == 1


def test_the_agent_reads_what_the_maintainer_saw_and_nothing_a_stranger_added(forge, daemon, model):
    daemon.start("comment", pulls=True, top={"goal": "Answer"})
    pull = forge.open_pull("The title", by=STRANGER, fork=True, labels=["the-label"])
    forge.edit(pull, by=STRANGER, body="The body")
    forge.push(pull)
    forge.comment(pull, "Said before", by=STRANGER)
    edited = forge.comment(pull, "Harmless", by=STRANGER)
    daemon.wait(5)
    forge.comment(pull, "@worktrain review this")
    daemon.wait(5)
    edited.body, edited.updated = "Planted by an edit", forge.now()
    forge.comment(pull, "Planted later", by=STRANGER)
    forge.comment(pull, "Added by a writer", stream="inline")

    daemon.poll()
    daemon.hold.wait_until_reached()

    prompt = said(model.last("Answer"))
    wanted = "The title", "The body", "the-label", "Said before", "Added by a writer", "README.md:1"
    assert [
        text for text in (*wanted, pull.head, '"baseBranch": "main"') if text not in prompt
    ] == []
    assert "Planted" not in prompt


def test_a_wildcard_lets_no_stranger_add_to_a_run_that_another_asked_for(forge, daemon):
    daemon.start("opened", allowAuthors="*")
    issue = forge.open_issue(by="asker")
    daemon.wait(5)
    forge.comment(issue, "One more thing", by="asker")
    forge.comment(issue, "Planted", by=STRANGER)

    daemon.poll()

    comments = daemon.request().context["comments"]
    assert "One more thing" in comments
    assert "Planted" not in comments


def test_an_edit_that_the_history_does_not_show_is_never_taken_for_harmless(forge, daemon):
    issue = forge.open_issue(by=STRANGER, age=30)
    daemon.start("labeled", labelFilter="ai")
    forge.label(issue, "ai")
    issue.title = "Planted"

    assert daemon.poll() == []
    assert "does not show yet who edited it" in daemon.why(issue)
    daemon.wait(200)
    assert daemon.poll() == []
    assert "somebody may have edited it afterwards" in daemon.why(issue)


@pytest.mark.parametrize("forge", ["github"], indirect=True)
def test_an_inline_comment_counts_from_when_its_review_is_submitted(forge, daemon):
    pull = forge.open_pull(age=30)
    daemon.start("comment", pulls=True)
    reviews = []
    for body, by in ("@worktrain look", MAINTAINER), ("Planted", STRANGER):
        reviews.append(review := forge.comment(pull, "", by, "review", state="PENDING"))
        forge.comment(pull, body, by, "inline", pull_request_review_id=review.id)
    daemon.wait(600)
    assert daemon.poll() == []

    for review in reviews:
        review.created, review.extra = forge.now(), {}
        forge.update(pull)
        daemon.wait(5)

    assert len(daemon.poll()) == 1
    assert "Planted" not in daemon.request().model_dump_json()
