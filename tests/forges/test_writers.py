"""The GitHub and GitLab writers, against the rules that the real services are known to have."""

import pytest

from tests.support.connections import as_app, connect
from tests.support.forge import MAINTAINER, OPERATOR, STRANGER, Answer
from tests.support.openapi import check_calls
from tests.support.repository import Repository
from tests.support.writable_forges import WritableGitHub, WritableGitLab
from workrail_actors.forges.base import InlineComment
from workrail_actors.forges.github import GitHubWriter
from workrail_actors.forges.gitlab import GitLabWriter
from workrail_actors.http import TryLater


def serving(kind, tmp_path):
    with kind() as forge:
        forge.repo = Repository(tmp_path, tmp_path / "clone")
        forge.repo.push("topic", {"app.py": "new\n"})
        yield forge


@pytest.fixture(params=[WritableGitHub, WritableGitLab], ids=["github", "gitlab"])
def either(request, tmp_path):
    yield from serving(request.param, tmp_path)


@pytest.fixture
def hub(tmp_path):
    yield from serving(WritableGitHub, tmp_path)


@pytest.fixture
def lab(tmp_path):
    yield from serving(WritableGitLab, tmp_path)


def writer(forge, run_id="run1", access=None):
    kind = GitHubWriter if isinstance(forge, WritableGitHub) else GitLabWriter
    return kind(connect(access or forge.access()), run_id, None)


def open_pull(posting, draft=False):
    return posting.open_pull("topic", "main", "Say new", "Like so.", draft=draft)


def rights(forge, access=None):
    return {right.action: right.granted for right in writer(forge, access=access).rights()}


@pytest.mark.parametrize("draft", [True, False])
def test_a_pull_request_is_a_draft_only_if_asked(either, draft):
    open_pull(writer(either), draft)

    assert either.pulls[0].draft is draft


def test_where_github_has_no_drafts_the_title_says_it(hub):
    hub.has_drafts = False

    open_pull(writer(hub), draft=True)

    assert hub.pulls[0].title == "Draft: Say new"


def test_refused_labels_and_reviewers_are_named_and_the_others_are_added(either):
    posting, long = writer(either), "x" * 300
    either.writers.add("wanda")
    either.user_id(STRANGER)
    number = open_pull(posting).number

    failures = posting.label_and_request_reviews(
        number, [long, "needs review"], [MAINTAINER, STRANGER, "nobody", "wanda"]
    )

    (pull,) = either.pulls
    assert (pull.labels, pull.reviewers) == (["needs review"], [MAINTAINER, "wanda"])
    assert [failure.split()[2] for failure in failures] == [long, STRANGER, "nobody"]


def test_a_team_is_asked_to_review_as_githubs_description_says(hub):
    posting = writer(hub)

    assert not posting.label_and_request_reviews(open_pull(posting).number, ["a"], ["acme/core"])

    assert hub.called("POST", "reviewers$")[0].json == {"team_reviewers": ["core"]}
    assert {"issues/add-labels", "pulls/request-reviewers"} <= check_calls(hub)


def test_a_branch_that_gitlab_does_not_show_yet_is_worth_a_retry(lab):
    lab.branch_lag = 1

    with pytest.raises(TryLater, match="does not show the pushed branch topic yet"):
        open_pull(writer(lab))

    assert open_pull(writer(lab)).ours


def test_writes_reach_a_renamed_repository(either):
    access, issue = either.access(), either.open_issue()
    either.rename("acme/store")
    posting = writer(either, access=access)

    open_pull(posting)
    posting.put_comment("issue", issue.number, "status", "Done.")

    assert len(either.pulls) == len(issue.comments) == 1


@pytest.mark.parametrize(
    ("scopes", "push", "workflows"),
    [(None, None, None), ([], False, False), (["repo"], True, False), (["workflow"], False, True)],
)
def test_a_github_tokens_rights_are_known_only_from_its_scopes(hub, scopes, push, workflows):
    hub.scopes = scopes

    found = rights(hub)

    assert (found["push"], found["change workflow files"]) == (push, workflows)


def test_no_scope_lets_an_account_push_that_may_only_read(hub):
    hub.scopes = ["repo"]
    hub.writers.remove(OPERATOR)

    assert rights(hub)["push"] is False
    hub.scopes = ["read:org"]
    assert rights(hub)["comment"] is False  # a reviewer's account need not push


def test_an_apps_rights_are_its_permissions(hub):
    hub.app_permissions = {"contents": "read", "pull_requests": "write"}

    assert rights(hub, as_app(hub)) == {
        "push": False,
        "open pull requests": True,
        "comment": True,
        "change workflow files": False,
    }


def test_a_gitlab_token_needs_the_api_scope_if_gitlab_shows_scopes(lab):
    lab.scopes = ["read_api", "write_repository"]
    assert rights(lab)["open pull requests"] is False

    lab.fail("GET", "/self$", Answer(404))
    assert rights(lab)["open pull requests"] is None


FINDING = InlineComment("Off by one.", "app.py", "app.py", 1, None, in_body="app.py:1 is off.")


def review(hub, pull, run_id, draft):
    return writer(hub, run_id).review(pull.number, pull.head, run_id, [FINDING], draft=draft)


def posted(pull, stream):
    return [comment.body for comment in pull.comments if comment.stream == stream]


def test_a_second_draft_review_is_added_once_to_our_pending_one(hub):
    pull = hub.propose({"app.py": "new\n"})

    urls = {review(hub, pull, run_id, draft=True) for run_id in ("first", "second", "second")}

    (body,) = posted(pull, "review")
    assert body.startswith("second\n\napp.py:1 is off.\n\n---\n\nfirst")
    assert (len(urls), posted(pull, "conversation")) == (1, [])
    assert "pulls/update-review" in check_calls(hub)


@pytest.mark.parametrize("draft", [True, False])
def test_a_persons_pending_review_is_left_alone_and_the_findings_are_one_comment(hub, draft):
    pull = hub.propose({"app.py": "new\n"})
    pending = hub.comment(pull, "My own thoughts", OPERATOR, "review", state="PENDING")

    review(hub, pull, "run1", draft)
    pending.extra["state"] = "COMMENTED"
    review(hub, pull, "run1", draft)

    assert posted(pull, "review") == ["My own thoughts"]
    (comment,) = posted(pull, "conversation")
    assert "app.py:1 is off." in comment


def test_a_review_never_submits_an_earlier_runs_draft(hub):
    pull = hub.propose({"app.py": "new\n"})
    review(hub, pull, "first", draft=True)

    review(hub, pull, "second", draft=False)

    assert "second" not in posted(pull, "review")[0]
    assert posted(pull, "conversation")[0].startswith("second")


def test_a_pending_review_that_was_not_listed_yet_gives_a_comment_too(hub):
    pull = hub.propose({"app.py": "new\n"})
    hub.comment(pull, "My own thoughts", OPERATOR, "review", state="PENDING")
    hub.fail("GET", "/reviews$", Answer(200, []))

    review(hub, pull, "run1", draft=False)

    assert len(posted(pull, "conversation")) == 1


def test_only_gitlab_gets_a_title_whose_mention_is_disabled(either):
    writer(either).open_pull("topic", "main", "Use @property", "", draft=False)

    assert ("@property" in either.pulls[0].title) is isinstance(either, WritableGitHub)
