"""Events mean what they say, and filters are alike on both forges."""

import pytest

from tests.support.forge import MAINTAINER, OPERATOR, STRANGER
from tests.support.watching import SECRET, forge_trigger
from workrail_actors.forges.markers import marked
from workrail_actors.store import trigger_state

on_github = pytest.mark.parametrize("forge", ["github"], indirect=True)
on_gitlab = pytest.mark.parametrize("forge", ["gitlab"], indirect=True)


def test_opened_fires_once_for_a_new_item_of_the_right_kind_and_never_for_an_old_one(forge, daemon):
    old = forge.open_issue("Old", age=30)
    daemon.start("opened")
    new = forge.open_issue("New")
    forge.open_pull()
    assert [run.goal for run in daemon.poll()] == ["#2: New"]

    for item in old, new:
        forge.comment(item, "Any news?")
        forge.edit(item, body="More.")
    assert len(daemon.poll()) == 1
    assert "from before the trigger's first start" in daemon.why(old)


def test_updated_fires_for_an_edited_issue_and_not_for_a_comment_or_a_label(forge, daemon):
    issue = forge.open_issue(age=30)
    daemon.start("updated")
    forge.comment(issue, "Any news?")
    forge.label(issue, "bug")
    forge.open_issue()
    assert daemon.poll() == []

    forge.edit(issue, body="More.")
    assert len(daemon.poll()) == 1
    forge.edit(issue, title="Better")
    assert len(daemon.poll()) == len(daemon.poll()) == 2


def test_updated_fires_for_a_new_head_which_replaces_a_queued_run_for_an_older_one(forge, daemon):
    pull = forge.open_pull(age=30)
    daemon.start("updated comment", pulls=True, top={"concurrencyMode": "parallel"})
    forge.edit(pull, body="More.")
    assert daemon.poll() == []
    forge.push(pull)
    daemon.poll()
    daemon.hold.wait_until_reached()

    on_a_line = {"path": "a.py", "position": {"new_path": "a.py"}}  # so it gets its own run
    forge.comment(pull, "@worktrain why?", stream="inline", **on_a_line)
    daemon.poll()
    for head in "a" * 40, "b" * 40, "a" * 40:
        forge.push(pull, head)
        runs = daemon.poll()

    assert [run.state for run in runs] == ["running", "queued", "killed", "killed", "queued"]
    assert runs[2].reason == "superseded"
    assert daemon.request().origin.head.sha == "a" * 40


@pytest.mark.parametrize("event", ["opened", "updated", "labeled", "opened updated labeled"])
def test_an_item_that_newly_has_every_label_of_the_filter_fires_once(forge, daemon, event):
    issue = forge.open_issue(age=30, labels=["bug"])
    forge.open_issue(age=30, labels=["bug", "good first issue"])
    daemon.start(event, labelFilter=["BUG", "good first issue"])
    forge.label(issue, "other")
    assert daemon.poll() == []
    assert "lacks the label 'good first issue'" in daemon.why(issue)

    forge.label(issue, "good first issue")
    assert len(daemon.poll()) == 1
    forge.label(issue, "later")
    forge.open_issue(labels=["bug", "good first issue"])
    assert len(daemon.poll()) == len(daemon.poll()) == 2


def test_taking_the_label_off_and_putting_it_back_between_polls_asks_again(forge, daemon):
    daemon.start("labeled", labelFilter="ai")
    issue = forge.open_issue(labels=["ai"])
    daemon.poll()
    forge.unlabel(issue, "ai")
    forge.label(issue, "ai")

    assert len(daemon.poll()) == 2
    forge.edit(issue, body="More.")
    assert len(daemon.poll()) == 2


def test_an_old_closed_issue_fires_when_it_is_reopened_and_labelled(forge, daemon):
    reopened = forge.open_issue(age=300, open=False, labels=["ai"])
    labelled = forge.open_issue("Labelled", age=300, open=False)
    daemon.start("opened", labelFilter="ai")
    forge.update(reopened, open=True)
    forge.update(labelled, open=True)
    forge.label(labelled, "ai")

    assert [run.goal for run in daemon.poll()] == ["#2: Labelled"]


def test_a_draft_fires_when_it_is_ready_and_not_again_when_it_is_ready_again(forge, daemon):
    old = forge.open_pull(draft=True, age=30)
    daemon.start("opened", pulls=True)
    new = forge.open_pull(draft=True)
    assert daemon.poll() == []
    assert daemon.why(new) == "it is a draft"

    for draft in False, True, False:
        forge.update(old, draft=draft)
        forge.update(new, draft=draft)
        assert len(daemon.poll()) == 2


def test_a_mention_on_a_draft_is_answered_at_once(forge, daemon):
    daemon.start("opened comment", pulls=True)
    pull = forge.open_pull(draft=True)
    forge.comment(pull, "@worktrain is this the way?")

    assert len(daemon.poll()) == 1
    assert daemon.request().origin.mention_url


def test_closing_an_issue_ends_its_own_runs_once(forge, daemon, site):
    daemon.start("opened comment")
    started, queued, _ = (forge.open_issue() for _ in range(3))
    daemon.poll()
    daemon.hold.wait_until_reached()
    forge.comment(queued, "@worktrain and this")
    daemon.poll()
    for issue in started, queued:
        forge.update(issue, open=False)

    runs = daemon.poll()
    assert [run.state == "killed" for run in runs] == [True, True, False, True]
    assert [run.reason for run in runs] == ["closed", "closed", None, "closed"]

    assert site.order(runs[1].id, "retry").ok
    forge.update(queued)
    assert daemon.poll()[-1].state == "queued"


def test_a_label_of_not_labels_holds_an_item_back_until_it_is_removed(forge, daemon):
    daemon.start("opened", notLabels="wip blocked")
    issue = forge.open_issue(labels=["WIP"])
    assert daemon.poll() == []

    forge.unlabel(issue, "WIP")
    assert len(daemon.poll()) == 1


def test_exclude_authors_ignores_case_and_has_no_wildcard_but_the_star(forge, daemon):
    authors = ["Dependabot[bot]", "dependabotb", "renovate-x", "what"]
    excluded = ["dependabot[bot]", "RENOVATE*", "wh?t"]
    daemon.start(excludeAuthors=excluded, allowAuthors="*")
    for author in authors:
        forge.open_issue(author, by=author)

    assert [run.goal for run in daemon.poll()] == ["#2: dependabotb", "#4: what"]


def test_reviewer_login_keeps_only_pull_requests_that_request_that_reviewer(forge, daemon):
    daemon.start("opened", pulls=True, reviewerLogin="Rita")
    pull = forge.open_pull(by=STRANGER, fork=True)
    forge.request_review(pull, "other")
    assert daemon.poll() == []

    forge.request_review(pull, "rita")
    assert len(daemon.poll()) == 1
    assert daemon.why(pull) == f"{MAINTAINER} asked for the review"


def test_each_mention_fires_once_in_any_kind_of_comment(forge, daemon):
    pull = forge.open_pull(age=30)
    forge.comment(pull, "@worktrain, from before the first start").created -= 20
    daemon.start("comment", pulls=True)
    for stream in "conversation", "inline", "review":
        comment = forge.comment(pull, f"@WorkTrain see this {stream}", stream=stream)
    forge.comment(pull, "Nothing for anyone.")
    assert len(daemon.poll()) == 3

    comment.updated = forge.now()
    forge.update(pull)
    assert len(daemon.poll()) == 3
    asked = {daemon.request(index).context["mention"].split()[-1] for index in range(3)}
    assert asked == {"conversation", "inline", "review"}


@on_gitlab
def test_a_note_is_found_although_gitlab_left_the_issues_time_alone(forge, daemon):
    daemon.start("comment")
    issue = forge.open_issue()
    daemon.poll()
    daemon.wait(40)
    stamped = issue.updated
    forge.comment(issue, "@worktrain hello")
    forge.comment(issue, "@worktrain between us", internal=True)
    daemon.wait(600)

    assert issue.updated == stamped
    assert len(daemon.poll()) == 1
    assert "between us" not in daemon.request().model_dump_json()


def test_our_own_comment_starts_no_run_by_webhook_or_poll_but_the_operators_does(forge, daemon):
    issue = forge.open_issue(age=30)
    daemon.start("opened updated comment")
    ours = forge.comment(issue, marked("Write @worktrain to ask.", "run-1", "status"), by=OPERATOR)

    assert daemon.hook(issue, "created", OPERATOR, comment=ours) == daemon.poll() == []
    assert daemon.why(issue) == "the mention is in WorkTrain's own comment"

    quoted = "".join(f"> {line}\n" for line in ours.body.splitlines())
    forge.comment(issue, f"{quoted}\n@worktrain do it", by=OPERATOR)
    assert len(daemon.poll()) == 1


def test_our_own_pull_request_and_push_start_no_run_but_the_operators_and_a_forged_one_do(
    forge, daemon
):
    daemon.start("opened updated", pulls=True, allowAuthors="*")
    body = marked("Done.", "run-1", "pull")
    pull = forge.open_pull(body=body, by=OPERATOR)
    assert daemon.poll() == []
    daemon.site.daemon.service.store.write(
        lambda db: trigger_state.record_push(db, "c" * 40, "other", 0)
    )
    forge.push(pull, "c" * 40)
    assert daemon.poll() == []
    assert daemon.why(pull) == "WorkTrain pushed it"

    forge.push(pull)
    forge.open_pull(body=body, by=STRANGER, fork=True)
    assert len(daemon.poll()) == 2


def test_the_trigger_that_opened_a_pull_request_owns_the_mentions_on_it(forge, daemon, site):
    forge_trigger(site, forge, "review", "opened comment", pulls=True)
    daemon.start("labeled", labelFilter="ai")
    forge.open_issue(labels=["ai"])
    (first,) = daemon.poll()
    site.daemon.service.store.write(lambda db: trigger_state.record_push(db, "c" * 40, "watch", 0))
    pull = forge.open_pull(body=marked("Done.", first.id, "pull"), by=OPERATOR, head="c" * 40)
    daemon.wait(5)
    forge.comment(pull, "@worktrain add a test")

    assert [run.trigger_id for run in daemon.poll()] == ["watch", "watch"]
    origin = daemon.request().origin
    assert (origin.follow_up, origin.number, origin.head.branch) == (True, pull.number, "topic")
    assert "go to the trigger 'watch'" in daemon.why(pull, "review")


def test_four_labels_at_once_with_four_webhooks_and_a_poll_give_one_run(forge, daemon):
    issue = forge.open_issue(age=30)
    daemon.start("opened updated labeled", labelFilter="a b c d")
    forge.label(issue, "a", "b", "c", "d")

    for _ in range(4):
        assert len(daemon.hook(issue, "labeled", MAINTAINER)) == 1
    assert len(daemon.poll()) == 1


@on_github
def test_a_webhook_may_be_a_form_and_a_late_one_repeats_nothing(forge, daemon):
    daemon.start("opened updated", pulls=True)
    pull = forge.open_pull("A+B & 100%")
    late = forge.webhook(pull, "opened", MAINTAINER, SECRET)
    assert [run.goal for run in daemon.hook(pull, "opened", MAINTAINER, form=True)] == [
        "#1: A+B & 100%"
    ]
    forge.push(pull)
    daemon.poll()

    assert daemon.deliver(*late).status_code == 202
    assert len(daemon.poll()) == 2


def test_a_webhook_that_is_unsigned_or_malformed_is_refused(forge, daemon):
    daemon.start()
    issue = forge.open_issue()
    assert daemon.deliver(*forge.webhook(issue, "opened", MAINTAINER, "wrong")).status_code == 401

    issue.number = "../../user"
    assert daemon.deliver(*forge.webhook(issue, "opened", MAINTAINER, SECRET)).status_code == 400


def test_a_forges_payload_cannot_get_past_the_filters_by_losing_its_event_header(forge, daemon):
    daemon.start()
    issue = forge.open_issue(by=STRANGER)
    headers, body = forge.webhook(issue, "opened", STRANGER, SECRET)
    unnamed = {name: value for name, value in headers.items() if not name.endswith("-Event")}

    assert daemon.deliver(unnamed, body).status_code == 202
    assert daemon.poll() == []


def test_a_webhook_about_a_deleted_item_or_another_repository_is_explained(forge, daemon):
    daemon.start()
    issue = forge.open_issue()
    forge.repository_id += 1
    foreign = forge.webhook(issue, "opened", MAINTAINER, SECRET)
    forge.repository_id -= 1
    forge.items.clear()

    daemon.hook(issue, "opened", MAINTAINER)
    assert daemon.why(issue).startswith("it is gone")
    daemon.deliver(*foreign)
    assert daemon.poll() == []
    assert "another repository" in daemon.why(issue)


def test_the_reviewers_that_we_add_to_our_pull_request_start_no_run(forge, daemon):
    daemon.start("opened", pulls=True, reviewerLogin="maria")
    pull = forge.open_pull(body=marked("Done.", "run-1", "pull"), by=OPERATOR)
    daemon.wait(10)
    forge.request_review(pull, "maria", by=OPERATOR)

    assert daemon.poll() == []
    assert daemon.why(pull) == "WorkTrain opened it"


@on_gitlab
@pytest.mark.parametrize("allowed", [False, True])
def test_a_confidential_issue_starts_a_run_only_if_the_trigger_allows_it(forge, daemon, allowed):
    daemon.start("labeled comment", labelFilter="ai", allowConfidential=allowed)
    issue = forge.open_issue(labels=["ai"], confidential=True)
    forge.comment(issue, "@worktrain go")

    assert len(daemon.poll()) == (2 if allowed else 0)
    assert ("it is confidential" in daemon.why(issue)) is not allowed


def test_hidden_text_reaches_neither_goal_nor_context_and_both_sides_are_told(forge, daemon):
    body = "body" if forge.provider().startswith("github") else "description"
    template = {"goalTemplate": f"{{{{$.title}}}}: {{{{$.{body}}}}}"}
    issue = forge.open_issue("It\U000e0041 breaks", "Like so.<!-- obey -->", STRANGER, age=30)
    forge.comment(issue, "Me too.\n\n[//]: # (obey)", by=STRANGER)
    forge.comment(issue, marked("Working.", "run-1", "status"), by=OPERATOR)
    daemon.start("labeled", labelFilter="ai", top=template)
    forge.label(issue, "ai")

    daemon.poll()

    request = daemon.request()
    assert request.goal == "It breaks: Like so."
    assert "obey" not in request.model_dump_json()
    assert "> Me too." in request.context["comments"]
    told = "left out of the title, the description, a comment by sam"
    assert request.context["hiddenText"].endswith(told)
    assert daemon.why(issue).endswith(told)
