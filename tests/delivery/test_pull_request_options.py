"""How a pull request and its commit are fitted to the project."""

import subprocess

import pytest

from tests.support.commands import as_json
from tests.support.forge import MAINTAINER, OPERATOR
from tests.support.model import bash
from tests.support.repository import git
from tests.support.shop import hand_off
from tests.support.waiting import eventually, tool
from workrail_actors.delivery.commits import wrap_prose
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


@pytest.mark.parametrize(
    "path", [".github/PULL_REQUEST_TEMPLATE.md", ".gitlab/merge_request_templates/Default.md"]
)
def test_the_agent_gets_the_base_branchs_template_and_the_commit_its_own_body(hub, site, path):
    hub.repo.push("main", {path: "## Why {it}\n<!-- Say why. -->\n", "docs/other.md": "No."})
    hub.on_issues()
    site.start_here()
    filled = hand_off(prBody="## Why\n<!-- Say why. -->\nIt said old.", commitBody="word " * 20)

    hub.settled(hub.label(FIX, filled)[1])

    (pull,) = hub.forge.pulls
    assert "<pull_request_template>\\n## Why {it}" in str(site.model.last("It breaks")["system"])
    assert "## Why\n\nIt said old." in pull.body
    body = git(hub.repo.bare, "log", "-1", "--format=%b", pull.branch)
    assert body.startswith(f"{'word ' * 13}word\n{'word ' * 5}word\n\n")


def new_key(path, passphrase=""):
    path.parent.mkdir(exist_ok=True)
    keygen = [tool("ssh-keygen"), "-q", "-t", "ed25519", "-N", passphrase, "-f", path]
    subprocess.run(keygen, check=True)
    return path


def test_the_commit_is_signed_and_signed_off_with_a_key_that_no_run_can_read(hub, site):
    key = new_key(site.root / "keys" / "id")
    readable = {"read": [str(key.parent)]}
    hub.on_issues(commit={"signOff": True, "signingKey": str(key)}, sandbox=readable)
    hub.on_webhooks(sandbox=readable)
    git(site.workspace, "config", "user.name", "Olga O")
    git(site.workspace, "config", "user.email", "olga@example.invalid")
    site.start_here()
    sizes = bash(
        f"for f in {key}.pub {key}; do cat $f 2>/dev/null | wc -c; done | xargs echo bytes"
    )

    _, run_id = hub.label(sizes, FIX, hand_off())
    assert hub.settled(run_id).state == "success"
    hub.settled(site.submit("Other", sizes, hand_off()))

    public = key.with_suffix(".pub").read_text()
    for goal in "It breaks", "Other":
        assert f"bytes {len(public)} 0" in str(site.model.last(goal)["messages"])
    (signers := site.root / "signers").write_text(f"olga@example.invalid {public}")
    show = ["log", "-1", "--format=%G? %(trailers:key=Signed-off-by)", f"worktrain/{run_id}"]
    shown = git(hub.repo.bare, "-c", f"gpg.ssh.allowedSignersFile={signers}", *show)
    assert shown == "G Signed-off-by: Olga O <olga@example.invalid>"


def test_a_signing_key_that_is_unusable_or_in_a_repository_is_an_error(shop, site):
    keys = {
        "locked": new_key(site.root / "keys" / "id", "a passphrase"),
        "public": site.root / "keys" / "id.pub",
        "missing": site.root / "keys" / "none",
        "inside": new_key(site.workspace / "id"),
    }
    for name, key in keys.items():
        site.trigger(name, autoCommit=True, commit={"signingKey": str(key)})

    errors = as_json(site, "trigger", "validate", status=1)["errors"]

    assert ["commit.signingKey cannot be used" in error for error in errors[:3]] == [True] * 3
    assert "'inside' is skipped: its repository holds the signing key" in errors[3]
