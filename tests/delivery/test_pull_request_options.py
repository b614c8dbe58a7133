"""How a pull request and its commit are fitted to the project."""

import pytest

from tests.support.forge import MAINTAINER, OPERATOR
from tests.support.model import bash
from tests.support.shop import hand_off
from tests.support.waiting import eventually
from workrail_actors.delivery.text import wrap_prose
from workrail_actors.store import inbox

FIX = bash("echo new > app.py")


def told(site):
    return " ".join(
        entry.message for entry in site.query(lambda db: inbox.listing(db, unread_only=False))
    )


def test_the_keys_shape_the_pull_request_and_a_refused_reviewer_is_only_reported(either, site):
    options = {"titlePrefix": "[bot]", "draft": True, "labels": "needs review, ai"}
    either.on_issues(pullRequest=options | {"reviewers": "@nobody, @wanda"})
    either.forge.writers.add("wanda")
    site.start_here()

    _, run_id = either.label(FIX, hand_off())

    assert either.settled(run_id).state == "success"
    (pull,) = either.forge.pulls
    assert pull.title.removeprefix("Draft: ") == "[bot] Say new"
    assert (pull.draft, pull.labels, pull.reviewers) == (True, ["needs review", "ai"], ["wanda"])
    eventually(lambda: "The reviewer nobody was not added" in told(site))


@pytest.mark.parametrize(
    ("owner", "options", "asked"),
    [(OPERATOR, {}, [MAINTAINER]), (MAINTAINER, {}, []), (OPERATOR, {"reviewers": []}, [])],
)
def test_the_requester_is_asked_to_review_unless_the_token_is_theirs(
    lab, site, owner, options, asked
):
    lab.on_issues(pullRequest=options)
    lab.forge.tokens[lab.forge.token] = owner
    site.start_here()

    lab.settled(lab.label(FIX, hand_off())[1])

    assert (lab.forge.pulls[0].reviewers, lab.forge.pulls[0].draft) == (asked, False)


def test_an_issue_made_confidential_during_the_run_gets_no_push(lab, site):
    lab.on_issues()
    site.start_here()

    def hide(request):
        lab.forge.update(lab.forge.items[0], confidential=True)
        return hand_off()

    run = lab.settled(lab.label(FIX, hide)[1])

    assert (run.reason, lab.repo.branches(), lab.forge.pulls) == ("delivery_failed", ["main"], [])
    assert "source.allowConfidential" in run.detail


def test_long_prose_is_wrapped_and_code_and_addresses_are_not():
    words, address = "word " * 15 + "end", "https://example.org/" + "a-b" * 30
    code = f"# {words}\n\n```\n{words}\n```\n\n    {words}"

    assert wrap_prose(f"{code}\n\n{words}\n\n- {words} {address}") == (
        f"{code}\n\n{'word ' * 13}word\nword end\n\n- {'word ' * 13}word\n  word end\n  {address}"
    )
