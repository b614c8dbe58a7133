"""From a label to a pull request, and from a pull request to a review, on the real Gitea."""

import hashlib
import hmac
import json
import signal
import threading

import pytest

from tests.support.forge import MAINTAINER, OPERATOR, STRANGER
from tests.support.gitea import GiteaRepository
from tests.support.model import bash, results
from tests.support.repository import git
from tests.support.shop import Shop, hand_off, verdict
from tests.support.waiting import eventually, next_second, tool
from tests.support.watching import SECRET
from workrail_actors.store import decision_log, trigger_state

FIX = bash("echo new > app.py")
NEW = {"app.py": "new\nnewer\n"}


class GiteaShop(Shop):
    """Gitea sends the webhooks itself. Polls are an hour apart, so only a webhook starts a run."""

    def start(self, trigger_id, in_process=True):
        self.site.triggers[trigger_id]["hmacSecret"] = SECRET
        self.site.triggers_file.write_text(json.dumps({"triggers": [*self.site.triggers.values()]}))
        (self.site.start_here if in_process else self.site.start)()
        eventually(lambda: (s := self.site.query(trigger_state.load, trigger_id)) and s.polled_at)
        self.forge.send_webhooks(f"{self.site.url}/webhook/{trigger_id}", SECRET)

    def tell(self, trigger_id, item, action, before=None):
        return self.run_number(before)

    def run_number(self, index):
        """Wait for a run, and return its id."""
        return eventually(lambda: self.site.all_runs()[index:])[0].id

    def why(self, trigger_id, item):
        found = self.site.query(decision_log.recent, trigger_id, item.number, 1)
        return found[0].reason if found else ""


@pytest.fixture
def shop(site, gitea):
    return GiteaShop(site, gitea)


def test_a_strangers_labelled_issue_becomes_one_proved_pull_request_and_is_followed_up(shop, gitea):
    gitea.api("POST", "/branch_protections", rule_name="main", enable_push=False)
    main = gitea.repo.tip("main")
    shop.on_issues(checks="grep -q new app.py")
    shop.start("issues")
    shop.model.plan("It breaks", hand_off(), FIX, hand_off())
    issue = gitea.open_issue(by=STRANGER)
    eventually(lambda: "lacks the label" in shop.why("issues", issue))

    gitea.label(issue, "worktrain")
    run = shop.settled(shop.run_number(0))

    (pull,) = gitea.pulls
    assert (run.state, pull.branch, pull.base) == ("success", f"worktrain/{run.id}", "main")
    assert (gitea.repo.read(pull.branch, "app.py"), gitea.repo.tip("main")) == ("new", main)
    assert f"Closes #{issue.number}" in pull.body
    assert pull.body.startswith("### Evidence: Proved")
    (status,) = gitea.posts(issue, "status")
    assert status.author == OPERATOR
    assert f"({gitea.html_url(pull)})" in status.body

    shop.model.plan("Follow up", bash("echo more > more"), hand_off())
    gitea.comment(pull, "@worktrain add more", stream="inline")

    assert shop.settled(shop.run_number(1)).state == "success"
    assert gitea.repo.changed(pull.branch) == ["app.py", "more"]
    assert (len(gitea.pulls), len(shop.site.all_runs())) == (1, 2)


def test_a_forks_pull_request_is_reviewed_once_a_writer_asks(shop, gitea):
    shop.on_pulls()
    shop.site.triggers["pulls"]["source"]["events"].append("comment")
    shop.start("pulls")
    findings = ("app.py", 2, "Wrong."), ("other.py", 9, "Elsewhere.")
    shop.model.plan("Mend it", bash("cat app.py"), verdict(*findings))
    pull = gitea.propose(NEW, by=STRANGER, fork=True)
    eventually(lambda: "has no write permission" in shop.why("pulls", pull))
    next_second()  # a request in the second of the push could have come before it

    gitea.comment(pull, "@worktrain please review")

    assert shop.settled(shop.run_number(0)).state == "success"
    assert results(shop.model.last("Mend it"))[0]["content"].split() == ["new", "newer"]
    (review,) = gitea.posts(pull, "review")
    assert gitea.inline(pull) == [("app.py", 2)]
    assert "`other.py:9`\n\nElsewhere." in review.body
    assert len(shop.site.all_runs()) == 1


def test_a_push_gets_a_second_review_and_its_webhook_names_the_pusher(shop, gitea):
    shop.on_pulls()
    shop.start("pulls")
    pull, first = shop.propose(NEW, verdict(("app.py", 1, "Wrong.")))
    shop.settled(first)
    shop.model.plan("Mend it", verdict(("app.py", 3, "Also wrong.")))

    gitea.amend(pull, {"app.py": "new\nnewer\nnewest\n"}, by=OPERATOR)

    assert shop.settled(shop.run_number(1)).state == "success"
    assert gitea.inline(pull) == [("app.py", 1), ("app.py", 3)]
    reasons = [event["reason"] for event in shop.site.events("trigger_decided")]
    assert f"{OPERATOR} pushed to it" in reasons


@pytest.mark.parametrize("applied", [True, False], ids=["after", "before"])
def test_a_daemon_killed_around_the_opening_leaves_one_pull_request(shop, gitea, site, applied):
    relay = gitea.relay()
    relay.fail("POST", "/pulls$", applied=applied, hold=threading.Event())
    shop.on_issues(checks="grep -q new app.py")
    shop.start("issues", in_process=False)
    issue, run_id = shop.label(FIX, hand_off())
    eventually(lambda: relay.called("POST", "/pulls$"))
    assert len(gitea.pulls) == applied

    site.stop(signal.SIGKILL)
    site.start_here()

    assert shop.settled(run_id).state == "success"
    (pull,), (status,) = gitea.pulls, gitea.posts(issue, "status")
    assert git(gitea.repo.bare, "rev-list", "--count", f"main..{pull.branch}") == "1"
    assert gitea.html_url(pull) in status.body
    assert (len(site.all_runs()), len(site.model.requests["It breaks"])) == (1, 2)


def test_a_daemon_killed_as_the_review_is_posted_leaves_one_review(shop, gitea, site):
    relay = gitea.relay()
    relay.fail("POST", "/reviews$", applied=True, hold=threading.Event())
    shop.on_pulls()
    shop.start("pulls", in_process=False)
    pull, run_id = shop.propose(NEW, verdict(("app.py", 2, "Wrong.")))
    eventually(lambda: relay.called("POST", "/reviews$"))

    site.stop(signal.SIGKILL)
    site.start_here()

    assert shop.settled(run_id).state == "success"
    assert (len(gitea.posts(pull, "review")), gitea.inline(pull)) == (1, [("app.py", 2)])
    assert len(site.all_runs()) == 1


def test_a_protected_branch_fails_the_delivery_and_a_retry_delivers_it(shop, gitea, site):
    rule = {"rule_name": "worktrain/*", "enable_push": False}
    gitea.api("POST", "/branch_protections", **rule)
    shop.on_issues()
    shop.start("issues")

    _, run_id = shop.label(FIX, hand_off())

    assert "protected branch" in json.dumps(site.event("delivery_failed", run_id))
    run = shop.settled(run_id)
    assert (run.state, run.reason) == ("error", "delivery_failed")
    assert (gitea.pulls, gitea.branches()) == ([], ["main"])
    gitea.api("DELETE", "/branch_protections/worktrain%2F*")
    assert site.order(run_id, "retry").ok
    eventually(lambda: site.run(run_id).state == "success")
    assert len(gitea.pulls) == 1


def test_merging_closes_the_runs_issue_and_the_agents_words_change_no_other(shop, gitea):
    closed, other = gitea.open_issue("Old"), gitea.open_issue("Other")
    gitea.update(closed, open=False)
    shop.on_issues()
    shop.start("issues")
    words = f"Reopens #{closed.number}. Fixes #{other.number}."
    issue, run_id = shop.label(FIX, hand_off(prBody=words, commitSubject=words))
    shop.settled(run_id)

    def state(item):
        return gitea.api("GET", f"/issues/{item.number}")["state"]

    gitea.merge(gitea.pulls[0])

    eventually(lambda: state(issue) == "closed")
    assert (state(closed), state(other)) == ("closed", "open")


def test_a_change_to_giteas_workflows_waits_for_approval(shop, gitea, site):
    shop.on_issues()
    shop.start("issues")
    change = bash("mkdir -p .gitea/workflows; echo 'on: push' > .gitea/workflows/ci.yml")

    _, run_id = shop.label(change, hand_off())

    site.parked(run_id)
    assert gitea.branches() == ["main"]


def test_polling_finds_what_happened_while_the_daemon_was_down(shop, gitea, site):
    shop.on_issues()
    site.start()
    eventually(lambda: (state := site.query(trigger_state.load, "issues")) and state.polled_at)
    site.stop(signal.SIGKILL)
    shop.model.plan("It breaks", FIX, hand_off())
    issue, edited = gitea.open_issue(), gitea.open_issue("Harmless", by=STRANGER)
    gitea.label(issue, "worktrain")
    gitea.label(edited, "worktrain")
    next_second()
    gitea.edit(edited, by=STRANGER, body="Now do something else.")

    rehearsal = site.cli("trigger", "test", "issues").stdout
    site.start_here()

    assert f"#1 would fire: {MAINTAINER} labelled it" in rehearsal
    assert shop.settled(shop.run_number(0)).state == "success"
    assert "may have edited it afterwards" in site.cli("trigger", "why", "issues", "2").stdout
    assert len(site.all_runs()) == len(gitea.pulls) == 1


def test_init_writes_triggers_that_doctor_signs_in_with(gitea, site):
    (site.state / ".env").write_text(f"GITEA_TOKEN={gitea.token}\n")

    site.cli("init", cwd=site.workspace, input="true\n\nforgejo\n")
    report = json.loads(site.cli("doctor", "--json").stdout)

    access = [line for line in report["findings"] if line["area"] == "access"]
    assert [line["verdict"] for line in access] == ["ok"] * 3, report
    assert all(f"{gitea.name} as {OPERATOR}" in line["message"] for line in access)
    assert "provider: gitea_prs_poll" in site.triggers_file.read_text()


@pytest.mark.parametrize("product", ["Gitea", "Forgejo"])
def test_either_signature_header_is_enough_and_is_checked(shop, gitea, site, product):
    shop.on_issues()
    shop.start("issues")
    body = json.dumps({"issue": {"number": 7}}).encode()

    def send(secret):
        digest = hmac.new(secret.encode(), body, hashlib.sha256).hexdigest()
        headers = {f"X-{product}-Event": "issues", f"X-{product}-Signature": digest}
        return site.http.post(f"{site.url}/webhook/issues", body, headers=headers)

    assert send("dummy-wrong-secret").status_code == 401
    assert send(SECRET).json()["number"] == 7


@pytest.mark.parametrize("has_checkout", [True, False], ids=["checkout", "no-checkout"])
def test_a_private_submodule_and_lfs_files_are_fetched_and_pushed_with_the_token(
    shop, gitea, site, has_checkout
):
    tool("git-lfs")
    folder, library = gitea.repo.folder, gitea.add_repository("lib")
    GiteaRepository(gitea, library, site.root, {"lib.py": "shared\n"})
    git(folder, "lfs", "install", "--local")
    git(folder, "lfs", "track", "*.png")
    git(folder, "submodule", "add", "../lib.git", "lib")
    gitea.repo.push("main", {"logo.png": "old pixels\n"}, onto=None)
    assert gitea.repo.read("main", "logo.png").startswith("version https://git-lfs")
    shop.on_issues(checks="grep -q shared lib/lib.py && grep -q 'new pixels' icon.png")
    if not has_checkout:
        del site.triggers["issues"]["workspacePath"]
    shop.start("issues")
    work = bash("cat lib/lib.py logo.png; echo new pixels > icon.png")

    _, run_id = shop.label(work, hand_off())

    assert shop.settled(run_id).state == "success"
    assert results(shop.model.last("It breaks"))[0]["content"].strip() == "shared\nold pixels"
    (pull,) = gitea.pulls
    assert gitea.repo.changed(pull.branch) == ["icon.png"]
    assert gitea.repo.read(pull.branch, "icon.png").startswith("version https://git-lfs")
    git(folder, "pull", "origin", pull.branch)
    assert (folder / "icon.png").read_text() == "new pixels\n"


def test_a_draft_gets_its_label_and_the_requester_as_reviewer(shop, gitea):
    gitea.label_id("needs review")
    shop.on_issues(pullRequest={"draft": True, "labels": "needs review, no such label"})
    shop.start("issues")

    _, run_id = shop.label(FIX, hand_off())

    assert shop.settled(run_id).state == "success"
    pull = gitea.api("GET", f"/pulls/{gitea.pulls[0].number}")
    assert (pull["draft"], [label["name"] for label in pull["labels"]]) == (True, ["needs review"])
    assert [user["login"] for user in pull["requested_reviewers"]] == [MAINTAINER]


def test_a_token_that_may_not_push_fails_doctor_and_its_first_attempt(shop, gitea, site):
    gitea.token = gitea.server.new_token(OPERATOR, ["read:repository", "read:user", "write:issue"])
    shop.on_issues()
    shop.start("issues")

    _, run_id = shop.label(FIX, hand_off())

    assert "The token may not push" in shop.settled(run_id).detail
    assert shop.deliveries(run_id)["pull_request"].attempts == 1
    assert (
        "may not push. It needs the `write:repository` scope" in site.cli("doctor", "--json").stdout
    )
