"""What WorkTrain needs of a forge. Each test runs on the real Gitea and on both stand-ins."""

import time

import pytest

from tests.support.connections import connect
from tests.support.forge import MAINTAINER, OPERATOR, STRANGER
from tests.support.shop import Shop
from tests.support.waiting import next_second
from tests.support.writable_forges import WritableGitHub, WritableGitLab
from workrail_actors.domain.items import EditsUnknown, Person
from workrail_actors.forges.base import InlineComment
from workrail_actors.forges.drivers import DRIVERS
from workrail_actors.forges.markers import marked
from workrail_actors.http import Gone, HttpError

STAND_INS = {"github": WritableGitHub, "gitlab": WritableGitLab}
NEW = {"app.py": "new\nnewer\n"}


@pytest.fixture(params=["gitea", *STAND_INS])
def forge(request, site):
    if request.param == "gitea":
        return request.getfixturevalue("gitea")
    return Shop(site, site.cleanup.enter_context(STAND_INS[request.param]())).forge


@pytest.fixture
def connection(forge):
    with connect(forge.access()) as connection:
        yield connection


@pytest.fixture
def reader(connection):
    """Makes a reader. Each poll has a new one, since it caches."""
    return lambda: DRIVERS[connection.forge].reader(connection)


@pytest.fixture
def writer(connection):
    return lambda run_id="run-1": DRIVERS[connection.forge].writer(connection, run_id, None)


def finding(line):
    return InlineComment(f"Wrong {line}.", "app.py", "app.py", line, None, f"On line {line}.")


def open_ours(forge, writer, draft=False):
    forge.repo.push("work", NEW)
    return writer().open_pull("work", "main", "Say new", "Because.", draft=draft)


def test_a_token_names_its_account_and_the_repository(forge, connection):
    repository = connection.repository

    assert (connection.login, repository.name) == (OPERATOR, forge.name)
    assert repository.default_branch == "main"
    assert repository.clone_url == f"{forge.url}/{forge.name}.git"


def test_a_wrong_token_and_a_missing_item_are_told_apart(forge, reader):
    with pytest.raises(Gone):
        reader().item("issue", 99)
    forge.token = "dummy-wrong-token"
    with connect(forge.access()) as connection, pytest.raises(HttpError) as refused:
        assert connection.repository
    assert refused.value.status == 401


def test_issues_and_pull_requests_are_listed_apart_with_their_fields(forge, reader):
    issue = forge.open_issue("Größe", "Like\nso.", labels=["bug"])
    pull = forge.propose(NEW, branch="topic")

    (listed,), (proposed,) = reader().open_items("issue"), reader().open_items("pull")

    assert listed == reader().item("issue", issue.number)
    assert (listed.title, listed.body, listed.labels) == ("Größe", "Like\nso.", ("bug",))
    assert (listed.author.login, listed.url) == (MAINTAINER, forge.html_url(issue))
    assert (listed.open, listed.head) == (True, None)
    assert proposed.head == reader().item("pull", pull.number).head
    assert dict(proposed.head) == {
        "sha": pull.head,
        "branch": "topic",
        "base_branch": "main",
        "fork": False,
    }
    assert not proposed.draft


def test_a_draft_from_a_fork_says_so(forge, reader):
    pull = forge.propose(NEW, by=STRANGER, fork=True, draft=True)

    item = reader().item("pull", pull.number)

    assert (item.draft, item.head.fork, item.author.login) == (True, True, STRANGER)


def test_every_change_since_a_time_is_listed_and_nothing_older(forge, reader):
    _, labelled, edited, closed = (forge.open_issue() for _ in range(4))
    _, pushed = forge.propose(NEW), forge.propose(NEW)
    since = next_second()

    forge.label(labelled, "bug")
    forge.edit(edited, body="Otherwise.")
    forge.update(closed, open=False)
    new = [forge.open_issue() for _ in range(4)]  # Gitea now needs a second page
    forge.amend(pushed, {"more": "more\n"})

    issues = {item.number: item.open for item in reader().changed_items("issue", since)}
    assert issues == {i.number: i is not closed for i in (labelled, edited, closed, *new)}
    (pull,) = reader().changed_items("pull", since)
    assert (pull.number, pull.head.sha) == (pushed.number, forge.pulls[1].head)


def test_only_writers_can_write(forge, reader):
    people = [
        reader().item("issue", forge.open_issue(by=by).number).author
        for by in (MAINTAINER, STRANGER)
    ]

    answers = [reader().can_write(person) for person in (*people, Person("nobody-at-all", 9999))]

    assert answers == [True, False, False]


def test_the_history_says_who_added_and_removed_a_label_or_a_reviewer(forge, reader):
    pull = forge.propose(NEW)
    forge.label(pull, "bug", by=OPERATOR)
    forge.unlabel(pull, "bug")
    forge.request_review(pull, OPERATOR)

    item = reader().item("pull", pull.number)
    history = [*reader().changes(item, "label"), *reader().changes(item, "reviewer")]

    assert [(change.actor.login, change.name, change.removed) for change in history] == [
        (OPERATOR, "bug", False),
        (MAINTAINER, "bug", True),
        (MAINTAINER, OPERATOR, False),
    ]
    assert all(item.created_at <= change.at <= item.updated_at + 1 for change in history)
    assert (item.labels, item.reviewers) == ((), (OPERATOR,))


def test_an_edit_is_never_hidden(forge, reader):
    issue = forge.open_issue(by=STRANGER)
    since = next_second()
    forge.edit(issue, by=STRANGER, body="Something else.")

    item = reader().item("issue", issue.number)

    assert item.updated_at >= since
    try:
        edits = reader().changes(item, "text")
    except EditsUnknown:
        return  # the decision then goes by `updated_at`
    assert [(edit.actor.login, edit.at >= since) for edit in edits] == [(STRANGER, True)]


def test_a_push_to_a_fork_is_dated_no_earlier_than_it_was(forge, reader):
    pull = forge.propose(NEW, by=STRANGER, fork=True)
    since = next_second()
    forge.amend(pull, {"more": "more\n"}, by=STRANGER)

    assert since <= reader().head_since(reader().item("pull", pull.number)) <= time.time()


def test_all_comments_are_read_with_their_authors(forge, reader):
    pull = forge.propose(NEW)
    for number in range(6):
        forge.comment(pull, f"Comment {number}", by=STRANGER)
    forge.comment(pull, marked("Ours", "run-1", "status"), by=OPERATOR)
    forge.comment(pull, "Summary", stream="review")
    forge.comment(pull, "On a line", stream="inline")

    comments = reader().comments(reader().item("pull", pull.number))

    assert [(c.body.split("\n")[0], c.author.login, c.ours) for c in comments] == [
        *((f"Comment {number}", STRANGER, False) for number in range(6)),
        ("Ours", OPERATOR, True),
        ("Summary", MAINTAINER, False),
        ("On a line", MAINTAINER, False),
    ]
    assert [bool(comment.location) for comment in comments] == [False] * 8 + [True]
    assert len({comment.id for comment in comments}) == 9


def test_a_run_finds_its_own_pull_request_again_even_once_it_is_closed(forge, writer):
    forge.propose(NEW, by=STRANGER, fork=True, branch="work")
    assert writer().pulls_from("work") == []

    opened = open_ours(forge, writer)

    assert writer().pulls_from("work") == [opened]
    assert (opened.open, opened.ours, opened.url) == (True, True, forge.html_url(forge.pulls[1]))
    assert [pull.ours for pull in writer("run-2").pulls_from("work")] == [False]
    with pytest.raises(HttpError) as refused:
        writer().open_pull("work", "main", "Again", "", draft=False)
    assert refused.value.status in (409, 422)
    forge.update(forge.pulls[1], open=False)
    assert [(pull.open, pull.ours) for pull in writer().pulls_from("work")] == [(False, True)]


def test_a_draft_gets_the_labels_and_reviewers_that_the_forge_accepts(forge, reader, writer):
    forge.open_issue(labels=["bug"])
    opened, too_long = open_ours(forge, writer, draft=True), "x" * 300

    failures = writer().label_and_request_reviews(
        opened.number, [too_long, "bug"], ["nobody-at-all", MAINTAINER]
    )

    item = reader().item("pull", opened.number)
    assert (item.draft, item.labels, item.reviewers) == (True, ("bug",), (MAINTAINER,))
    assert [failure.split()[2] for failure in failures] == [too_long, "nobody-at-all"]


def test_a_token_that_may_write_is_denied_nothing_and_asking_writes_nothing(forge, writer):
    rights = {right.action: right.granted for right in writer().rights()}

    assert {"push", "open pull requests", "comment"} <= rights.keys()
    assert False not in rights.values()
    assert forge.pulls == []


def test_a_comment_is_edited_in_place_and_a_forged_marker_is_ignored(forge, writer):
    issue = forge.open_issue()
    forge.comment(issue, marked("Forged.", "run-1", "status"), by=STRANGER)

    urls = {writer().put_comment("issue", issue.number, "status", text) for text in "AAB"}

    posts = [(post.author, post.body.split("\n")[0]) for post in forge.posts(issue, "status")]
    assert posts == [(STRANGER, "Forged."), (OPERATOR, "B")]
    assert [url.partition("#")[0] for url in urls] == [forge.html_url(issue)]


def test_a_review_that_is_sent_twice_is_posted_once_on_its_lines(forge, writer):
    pull = forge.propose(NEW)
    review = pull.number, pull.head, "Summary.", [finding(1), finding(2)]

    urls = {writer().review(*review, draft=False) for _ in range(2)}

    assert len(urls) == len(forge.posts(pull, "review")) == 1
    assert forge.inline(pull) == [("app.py", 1), ("app.py", 2)]


def test_a_finding_on_a_line_that_a_newer_push_removed_moves_to_the_body(forge, writer):
    pull = forge.propose(NEW)
    reviewed = pull.head
    forge.amend(pull, {"app.py": "one\n"})

    writer().review(pull.number, reviewed, "Summary.", [finding(2)], draft=False)

    assert forge.inline(pull) == []
    assert forge.posts(pull, "review")[0].body.startswith("Summary.\n\nOn line 2.")


def test_a_renamed_repository_is_still_read_and_written(forge, connection, reader, writer):
    issue = forge.open_issue()
    forge.rename(forge.name.replace("shop", "store"))

    writer().put_comment("issue", issue.number, "status", "Hello.")

    assert connection.repository.name == forge.name
    assert [item.number for item in reader().open_items("issue")] == [issue.number]
    assert len(forge.posts(issue, "status")) == 1
