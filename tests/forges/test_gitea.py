"""Where the real Gitea differs from the other forges."""

import time

import pytest

from tests.support.connections import connect
from tests.support.forge import MAINTAINER, OPERATOR, STRANGER, Answer
from tests.support.gitea_server import ADMIN
from tests.support.waiting import eventually
from workrail_actors.domain.items import Person
from workrail_actors.forges.base import InlineComment
from workrail_actors.forges.gitea import GiteaReader, GiteaWriter
from workrail_actors.forges.markers import marked
from workrail_actors.http import HttpRefused

NEW = {"app.py": "new\n"}
FINDING = InlineComment("Wrong.", "app.py", "app.py", 1, None, "Wrong on line 1.")


@pytest.fixture
def reader(gitea):
    return lambda: GiteaReader(gitea.enter_context(connect(gitea.access())))


@pytest.fixture
def writer(gitea):
    return lambda: GiteaWriter(gitea.enter_context(connect(gitea.access())), "run-1", None)


def team(gitea, name, level, *members):
    units = dict.fromkeys(["repo.code", "repo.issues", "repo.pulls"], level)
    fields = {"permission": "read", "units_map": units, "includes_all_repositories": True}
    created = gitea.server.api("POST", f"/orgs/{gitea.owner}/teams", name=name, **fields)
    for login in members:
        gitea.server.api("PUT", f"/teams/{created['id']}/members/{login}")


def on_line(body):
    return {"path": "app.py", "new_position": 1, "body": body}


@pytest.mark.parametrize("level", ["write", "admin"])
def test_a_member_of_a_team_that_writes_can_write(gitea, reader, level):
    gitea.api("PUT", f"/collaborators/{OPERATOR}", permission=level)
    team(gitea, "developers", "write", STRANGER)

    assert reader().can_write(Person(STRANGER))


def test_a_member_of_a_team_that_only_reads_is_never_taken_for_a_writer(gitea, reader):
    team(gitea, "guests", "read", STRANGER)
    assert STRANGER in [user["login"] for user in gitea.api("GET", "/assignees")]

    with pytest.raises(HttpRefused, match=r"team guests can only read.*administrator"):
        reader().can_write(Person(STRANGER))
    gitea.api("PUT", f"/collaborators/{OPERATOR}", permission="admin")

    assert not reader().can_write(Person(STRANGER))
    assert reader().can_write(Person(MAINTAINER))


def test_teams_whose_members_the_token_sees_tell_writers_from_readers(gitea, reader):
    developer = gitea.server.add_user(f"dev-{gitea.owner}")
    team(gitea, "guests", "read", STRANGER)
    team(gitea, "developers", "write", developer, OPERATOR)

    assert reader().can_write(Person(developer))


def test_the_owner_of_a_personal_repository_can_write(gitea, reader):
    gitea.name = gitea.server.api("POST", "/user/repos", MAINTAINER, name=gitea.owner)["full_name"]

    assert [reader().can_write(Person(name)) for name in (MAINTAINER, STRANGER)] == [True, False]


def test_a_pull_request_that_a_reader_pushes_without_a_fork_counts_as_one(gitea, reader, writer):
    gitea.repo.push("refs/for/main/work", NEW, to=gitea.git_url(gitea.name, STRANGER))

    (listed,) = eventually(lambda: reader().open_items("pull"))

    assert (listed.author.login, listed.head.fork) == (STRANGER, True)
    assert reader().item("pull", listed.number).head.fork
    assert writer().pulls_from("work") == writer().pulls_from(listed.head.branch) == []


def test_a_push_to_a_fork_that_gitea_is_still_working_on_is_not_trusted(gitea, reader):
    pull = gitea.propose(NEW, by=STRANGER, fork=True)
    ref, timeline = f"/git/refs/pull/{pull.number}/head", f"/issues/{pull.number}/timeline"
    before = {path: Answer(200, gitea.api("GET", path)) for path in (ref, timeline)}
    pushed, relay = gitea.amend(pull, {"more": "more\n"}, by=STRANGER), gitea.relay()

    relay.fail("GET", ref, before[ref], times=2)
    assert reader().item("pull", pull.number).head.sha == pull.head
    assert reader().open_items("pull")[0].head.sha == pull.head

    relay.fail("GET", timeline, before[timeline])
    item = reader().item("pull", pull.number)
    assert item.head.sha == pushed
    assert reader().head_since(item) > time.time()


def test_a_deleted_account_is_nobody(gitea, reader):
    leaver = gitea.server.add_user(f"leaver-{gitea.owner}")
    gitea.api("PUT", f"/collaborators/{leaver}", permission="write")
    issue = gitea.open_issue(by=leaver)
    gitea.server.api("DELETE", f"/admin/users/{leaver}")

    assert reader().item("issue", issue.number).author is None


def test_a_merged_pull_request_is_found_after_its_branch_is_deleted(gitea, writer):
    gitea.repo.push("work", NEW)
    opened = writer().open_pull("work", "main", "Say new", "Because.", draft=False)
    gitea.merge(opened)
    gitea.api("DELETE", "/branches/work")

    assert [(pull.open, pull.ours) for pull in writer().pulls_from("work")] == [(False, True)]


def test_comments_are_all_read_from_a_server_that_always_pages(gitea, reader):
    pull = gitea.propose(NEW)
    # Inline comments take up a whole page of the timeline, which then comes empty.
    gitea.review(pull, MAINTAINER, "COMMENT", comments=[on_line(f"Line {n}") for n in range(9)])
    for number in range(6):
        gitea.comment(pull, f"Review {number}", stream="review")
    relay = gitea.relay()
    relay.default_query = {"page": 1}

    comments = reader().comments(reader().item("pull", pull.number))

    assert len(comments) == 15


def test_a_pending_review_is_neither_read_nor_published(gitea, reader, writer):
    pull = gitea.propose(NEW)
    gitea.review(pull, OPERATOR, "PENDING", body="Not sure yet.", comments=[on_line("Hmm.")])
    assert reader().comments(reader().item("pull", pull.number)) == []

    for _ in range(2):
        writer().review(pull.number, pull.head, "Summary.", [FINDING], draft=False)

    (review,) = gitea.api("GET", f"/pulls/{pull.number}/reviews", OPERATOR)
    assert (review["state"], review["body"], review["comments_count"]) == (
        "PENDING",
        "Not sure yet.",
        1,
    )
    (comment,) = gitea.posts(pull, "review")
    assert comment.body.startswith("Summary.\n\nWrong on line 1.")


def test_a_review_that_gitea_left_half_made_is_made_again(gitea, writer):
    pull = gitea.propose(NEW)
    # Gitea starts the review before it adds the comments, and keeps it if one of them fails.
    with pytest.raises(AssertionError, match="got 500"):
        gitea.review(
            pull,
            OPERATOR,
            "COMMENT",
            commit_id="a" * 40,
            comments=[on_line(marked("Wrong.", "run-1", "finding:0"))],
        )
    assert [r["state"] for r in gitea.api("GET", f"/pulls/{pull.number}/reviews", ADMIN)] == [
        "PENDING"
    ]

    writer().review(pull.number, pull.head, "Summary.", [FINDING], draft=False)

    (review,) = gitea.api("GET", f"/pulls/{pull.number}/reviews", ADMIN)
    assert (review["state"], review["commit_id"]) == ("COMMENT", pull.head)
    assert gitea.inline(pull) == [("app.py", 1)]


def test_the_rights_name_the_scope_or_the_role_that_is_missing(gitea, writer):
    def denied():
        return {right.permission for right in writer().rights() if not right.granted}

    assert denied() == set()
    gitea.token = gitea.server.new_token(OPERATOR, ["write:repository", "read:issue", "read:user"])
    assert denied() == {"the `write:issue` scope"}
    gitea.token = gitea.server.new_token(OPERATOR, ["read:repository", "write:issue", "read:user"])
    assert denied() == {"the `write:repository` scope"}
    gitea.token = gitea.server.new_token(STRANGER)
    assert denied() == {"an account with write access to the repository"}


@pytest.mark.parametrize(
    ("setting", "action", "fix"),
    [
        ({"archived": True}, "push", "not archived"),
        ({"has_pull_requests": False}, "open pull requests", "repository's settings"),
    ],
)
def test_the_rights_name_the_repositorys_setting_that_is_in_the_way(
    gitea, writer, setting, action, fix
):
    gitea.api("PATCH", "", **setting)

    (denied,) = (right for right in writer().rights() if right.granted is False)

    assert denied.action == action
    assert fix in denied.permission
