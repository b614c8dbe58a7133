"""A released version leaves runs in every state, and today's code must finish them all.

Both versions are driven as a user would drive them: by commands, webhooks, a forge and MCP.
Today's code must not open the database before the upgrade, because opening it migrates it. So
this file avoids `site.run`, `site.query` and the helpers that call them.
"""

import json
import subprocess

import pytest

from tests.support.editors import Desk
from tests.support.model import Hold, advance, bash, results, said
from tests.support.releases import RELEASES, Release
from tests.support.repository import Repository, git
from tests.support.shop import hand_off, verdict
from tests.support.site import WORKTRAIN
from tests.support.waiting import eventually
from tests.support.writable_forges import WritableGitHub
from workrail_actors.demo.model import call

DEDUPE_KEY = {"Idempotency-Key": "order-17"}
AGENT_EDITS = """
echo committed > committed.txt && git add committed.txt && git commit -qm 'By the agent' &&
echo edited > app.py && echo untracked > untracked.txt && rm obsolete.txt
"""
AGENT_LOOKS = "cat from-setup.txt app.py ~/note; git log -1 --format=%s; echo later > later.txt"


def test_the_database_is_not_migrated_under_a_release_that_still_runs(site):
    site.trigger()
    site.start(Release(RELEASES[0], site.root / "release").worktrain)

    refused = site.cli("status")

    assert (refused.returncode, "An older release is still running" in refused.stderr) == (1, True)
    assert "An older release is still running" in site.cli("doctor").stdout
    assert site.event("session_completed", site.submit("Go on"))["outcome"] == "success"
    assert site.cli("daemon", "stop").returncode == 0
    assert "1 in all" in site.cli("status").stdout


@pytest.mark.parametrize("commit", RELEASES)
def test_todays_code_finishes_the_runs_that_a_release_left(site, commit):
    release = Release(commit, site.root / "release")
    machine = Machine(site, release)

    machine.start_runs()
    mcp_step = machine.start_mcp_run()
    assert machine.states() == {
        "finished": "success",
        "gated": "parked",
        "queued in a worktree": "queued",
        "review": "parked",
        "in place": "parked",
        "queued in place": "queued",
        "parent": "parked",
        "child": "parked",
        "unpushed": "delivering",
    }
    assert machine.repo.branches() == sorted(["main", machine.branch("finished")])
    old_history = machine.history("finished")
    old_replay = machine.lines("session", "events", machine.ids["gated"])
    old_inbox = parse_lines((site.state / "outbox.jsonl").read_text())

    machine.worktrain = WORKTRAIN
    new_inbox = machine.lines("inbox")
    machine.finish_runs()

    assert set(machine.states().values()) == {"success"}
    check_pull_requests(machine)
    check_worktree_run(machine)
    check_review(machine)
    check_in_place_runs(machine)
    check_child_run(machine)
    check_nothing_is_repeated(machine)
    check_mcp_run(machine, mcp_step)
    assert machine.ids["gated"][:8] in str(old_inbox)
    assert_preserved(old_inbox, new_inbox)
    assert_preserved(old_history, machine.history("finished"))
    new_replay = machine.lines("session", "events", machine.ids["gated"])
    assert 0 < len(old_replay) < len(new_replay)
    assert_preserved(old_replay, new_replay[: len(old_replay)])


class Machine:
    """One operator's state folder, checkout and forge. `worktrain` is the installed version."""

    def __init__(self, site, release):
        self.site, self.model, self.release = site, site.model, release
        self.worktrain = release.worktrain
        self.ids, self.items = {}, {}  # both by the run's goal
        self.forge = site.cleanup.enter_context(WritableGitHub())
        files = {"app.py": "old\n", "obsolete.txt": "obsolete\n"}
        self.repo = self.forge.repo = Repository(site.root, site.workspace, files)
        (site.root / "editor").mkdir()
        self.desk = Desk(site.root / "editor")
        self.desk.home = site.state
        self.desk.env["WORKRAIL_HOME"] = str(site.state)
        site.cleanup.enter_context(self.desk.cleanup)
        self._configure()

    def _configure(self):
        site = self.site
        site.configure(maxConcurrentSessions=10)
        site.workflow("one-step", "Do it.")
        site.workflow("three-steps", "One.", "Two.", "Three.")
        site.workflow("gated", {"prompt": "Begin.", "requireConfirmation": True}, "Finish.")
        gated = {"workflowId": "gated", "confirmations": "ask", "concurrencyMode": "serial"}
        self._poll("quick", workflowId="one-step", autoOpenPR=True)
        self._poll("careful", setup="echo set-up > from-setup.txt", autoOpenPR=True, **gated)
        self._poll("review", pulls=True, delivery={"kind": "review"}, **gated)
        site.trigger("in-place", concurrencyMode="serial")
        site.trigger("family", workflowId="one-step", autoCommit=True)

    def _poll(self, label, pulls=False, **keys):
        """Add a polling trigger that fires on the label of the same name."""
        rules = {"events": self.forge.event("labeled", pulls), "labelFilter": label}
        source = self.forge.source() | rules | {"pollIntervalSeconds": 1}
        self.site.trigger(label, provider=self.forge.provider(pulls), source=source, **keys)

    def start_runs(self):
        """Bring each run to the state in which the upgrade finds it."""
        site = self.site
        site.start(self.worktrain)
        self.wait_for_polls()
        unpushed, in_place, child = Hold(hand_off()), Hold(), Hold()

        self.open_issue("finished", "quick", bash("echo done > finished.txt"), hand_off())
        self.open_issue("unpushed", "quick", bash("echo waiting > unpushed.txt"), unpushed)
        before_gate = [bash(AGENT_EDITS), bash("echo private > ~/note"), advance("Began.")]
        self.open_issue("gated", "careful", *before_gate, bash(AGENT_LOOKS), hand_off())
        finding = verdict(("app.py", 1, "Wrong."))
        self.model.plan("review", advance(), read_the_change, finding)
        self.items["review"] = self.forge.propose(
            {"app.py": "proposed\n"}, title="review", labels=["review"]
        )

        moves = [advance(), bash("echo before >> app.py"), in_place, bash("echo after >> app.py")]
        site.submit("in place", *moves, trigger_id="in-place", headers=DEDUPE_KEY)
        site.submit("queued in place", bash("echo queued >> app.py"), trigger_id="in-place")

        self.model.plan("child", bash("echo 1 >> child.txt"), child, bash("echo 2 >> child.txt"))
        spawn = call("spawn_agent", agents=[{"workflowId": "one-step", "goal": "child"}])
        moves = [bash("echo parent > parent.txt"), spawn, hand_off()]
        site.submit("parent", *moves, trigger_id="family")

        for hold in (unpushed, in_place, child):
            hold.wait_until_reached()
        self.wait_for({"finished": "success", "gated": "parked", "review": "parked"})
        self.open_issue("queued in a worktree", "careful", bash("echo new > queued.txt"))
        self.wait_for({"queued in a worktree": "queued"})

        # The remote is unreachable when this run ends, so its commit stays on the machine.
        away = self.repo.bare.rename(self.repo.bare.with_name("away"))
        unpushed.release()
        assert site.event("delivery_failed", self.ids["unpushed"])["retryInSeconds"]
        assert site.stop() == 0
        away.rename(self.repo.bare)

    def start_mcp_run(self):
        """Do the first of three steps from an editor, and return the second."""
        server = self.desk.run(self.release.workrail, env={"WORKRAIL_TRANSPORT": "http"})
        eventually(lambda: self.desk.primary() == server.pid)
        editor = self.desk.editor(command=self.release.workrail).greet()
        step = editor.advance(editor.start("three-steps"), "Counted the zebras.")
        editor.leave()
        server.terminate()
        server.wait(30)
        return step

    def finish_runs(self):
        self.site.start(self.worktrain)
        for goal in ("gated", "review", "queued in a worktree"):
            self.wait_for({goal: "parked"})
            self.cli("session", "approve", self.ids[goal])
        self.cli("await", "-s", ",".join(self.ids.values()), "--timeout", "60s")

    def open_issue(self, goal, label, *moves):
        self.model.plan(goal, *moves)
        self.items[goal] = self.forge.open_issue(goal, labels=[label])

    def wait_for_polls(self):
        """Wait until the forge has been asked for its issues and pull requests several times."""

        def polls():
            return [len(self.forge.called("GET", f"/{kind}$")) for kind in ("issues", "pulls")]

        issues, pulls = polls()
        eventually(lambda: polls()[0] >= issues + 4 and polls()[1] >= pulls + 2)

    def wait_for(self, states):
        eventually(lambda: states.items() <= self.states().items())

    def states(self):
        """The state of each of the daemon's runs, by goal. Also records their ids."""
        listed = json.loads(self.cli("session", "list", "--json"))["sessions"]
        runs = {run["goal"].rpartition(": ")[2]: run for run in listed}
        assert len(runs) == len(listed), "a request started two runs"
        self.ids = {goal: run["id"] for goal, run in runs.items()}
        return {goal: run["state"] for goal, run in runs.items()}

    def history(self, goal):
        return {
            "status": json.loads(self.cli("status", self.ids[goal], "--json")),
            "replay": self.lines("session", "events", self.ids[goal]),
            "logs": self.lines("logs", "--session", self.ids[goal]),
        }

    def branch(self, goal):
        return f"worktrain/{self.ids[goal]}"

    def lines(self, *arguments):
        return parse_lines(self.cli(*arguments, "--json"))

    def cli(self, *arguments):
        command, site = [*self.worktrain, *arguments], self.site
        done = subprocess.run(
            command, cwd=site.root, env=site.env, capture_output=True, text=True, timeout=120
        )
        assert done.returncode == 0, done.stdout + done.stderr + site.output()
        return done.stdout


def read_the_change(request):
    """A move that prints the proposed file and the diff, and then tries to write."""
    diff = next(word for word in said(request).split() if word.endswith("change.diff"))
    return bash(f"cat app.py {diff}; touch app.py && echo writable")


def check_pull_requests(machine):
    """Each run has one pull request, whose one commit holds exactly that run's changes."""
    expected = {
        "finished": ["A\tfinished.txt"],
        "unpushed": ["A\tunpushed.txt"],
        "queued in a worktree": ["A\tqueued.txt"],
        "gated": [
            "M\tapp.py",
            "A\tcommitted.txt",
            "A\tlater.txt",
            "D\tobsolete.txt",
            "A\tuntracked.txt",
        ],
    }
    branches = sorted(map(machine.branch, expected))
    opened = [pull for pull in machine.forge.pulls if pull is not machine.items["review"]]
    assert sorted(pull.branch for pull in opened) == branches
    assert len(machine.forge.called("POST", "/pulls$")) == len(branches)
    assert machine.repo.branches() == ["main", *branches]
    for goal, changes in expected.items():
        assert only_commit(machine.repo.bare, machine.branch(goal)) == changes


def check_worktree_run(machine):
    """The agent finds its edits, its own commit, its home and setup's file as it left them."""
    seen = results(machine.model.last("gated"))[-1]["content"]
    assert seen.splitlines() == ["set-up", "edited", "private", "By the agent"]
    assert machine.repo.read(machine.branch("gated"), "app.py") == "edited"
    assert len(machine.model.requests["gated"]) == 5


def check_review(machine):
    seen = results(machine.model.last("review"))[-1]["content"]
    assert (seen.split()[0], seen.split()[-1]) == ("proposed", "writable")
    assert "-old\n+proposed" in seen
    pull = machine.items["review"]
    assert len(machine.forge.posts(pull, "review")) == 1
    assert machine.forge.inline(pull) == [("app.py", 1)]


def check_in_place_runs(machine):
    """Both edit the operator's checkout, in order. Nothing is repeated or committed."""
    checkout = machine.site.workspace
    assert (checkout / "app.py").read_text() == "old\nbefore\nafter\nqueued\n"
    assert git(checkout, "status", "--porcelain") == " M app.py"
    assert git(checkout, "branch", "--show-current") == "main"
    assert git(checkout, "rev-parse", "HEAD") == machine.repo.tip("main")


def check_child_run(machine):
    """The parent gets its child's result, and one local commit holds the work of both."""
    (result,) = json.loads(results(machine.model.last("parent"))[-1]["content"])["results"]
    assert (result["childSessionId"], result["outcome"]) == (machine.ids["child"], "success")
    checkout, branch = machine.site.workspace, machine.branch("parent")
    assert only_commit(checkout, branch) == ["A\tchild.txt", "A\tparent.txt"]
    assert git(checkout, "show", f"{branch}:child.txt") == "1\n2"


def check_nothing_is_repeated(machine):
    """A known dedupe key and the items that have fired start no run, but a new item does."""
    forge, before = machine.forge, dict(machine.ids)
    repeat = machine.site.post({"goal": "repeat"}, "in-place", headers=DEDUPE_KEY)
    assert repeat.json()["sessionId"] == before["in place"]
    for item in machine.items.values():
        assert len(forge.posts(item, "status")) == 1
        forge.comment(item, "This makes the next poll read the item again.")
    machine.open_issue("newcomer", "quick")
    machine.wait_for_polls()
    machine.wait_for({"newcomer": "success"})
    assert machine.ids.keys() == {*before, "newcomer"}


def check_mcp_run(machine, step):
    """The old token continues the run, and the old notes can still be searched."""
    machine.desk.serve()
    editor = machine.desk.editor().greet()
    third = editor.advance(step, "After the upgrade.")
    assert (step["pending"]["stepId"], third["pending"]["stepId"]) == ("step-2", "step-3")
    assert editor.advance(third, "The end.")["isComplete"]
    where = str(machine.desk.workspace)
    (found,) = editor.call("resume_session", workspacePath=where, query="zebras")["candidates"]
    assert found["whyMatched"] == ["matched_notes", "matched_repo_root"]


def only_commit(repository, branch):
    """What the branch changes, as git's status letter and a path. It must be one commit."""
    assert git(repository, "rev-list", "--count", f"main..{branch}") == "1"
    return git(repository, "diff", "--name-status", "--no-renames", "main", branch).splitlines()


def parse_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def assert_preserved(old, new, where="$"):
    """`new` must equal `old`, except that its objects may have more keys."""
    if isinstance(old, dict):
        for key, value in old.items():
            assert key in new, f"{where}.{key} is gone"
            assert_preserved(value, new[key], f"{where}.{key}")
    elif isinstance(old, list):
        assert len(new) == len(old), where
        for index, value in enumerate(old):
            assert_preserved(value, new[index], f"{where}[{index}]")
    else:
        assert new == old, where
