"""A shop whose trigger has opened a pull request, on any of the three forges."""

import pykka

from tests.support.model import Hold, advance, bash
from tests.support.shop import Shop, hand_off
from tests.support.waiting import eventually, next_second
from workrail_actors.actors.poller import Poll, Poller
from workrail_actors.actors.pull_watcher import PullWatcher, Tick
from workrail_actors.store import decision_log, pulls, trigger_state


def append(line, *replies):
    """The moves of a round that adds a line, and replies in threads 1, 2, ..."""
    artifacts = [
        {"kind": "wr.thread_reply", "thread": n, "body": body} for n, body in enumerate(replies, 1)
    ]
    return bash(f"echo {line} >> app.py"), advance("Added it.", artifacts=artifacts)


class Tending(Shop):
    """No webhook is sent, and the forge is polled only when the test asks."""

    def start(self, **keys):
        self.on_issues(**keys)
        self.site.start_here()
        eventually(lambda: (s := self.site.query(trigger_state.load, "issues")) and s.polled_at)

    def poll(self):
        """Poll the forge once, and return the ids of the runs that this started."""
        before = len(self.site.all_runs())
        for kind, message in (Poller, Poll()), (PullWatcher, Tick()):
            for actor in pykka.ActorRegistry.get_by_class(kind):
                actor.ask(message, timeout=60)
        return [run.id for run in self.site.all_runs()[before:]]

    def open_pull(self, *moves, title="It breaks", **fields):
        """Label an issue, and return the pull request that its run opens."""
        self.model.plan(title, *moves or (bash("echo new > app.py"), hand_off()))
        self.issue = self.forge.open_issue(title, labels=["worktrain"], **fields)
        (run_id,) = self.poll()
        self.settled(run_id)
        return next((pull for pull in self.forge.pulls if run_id in pull.branch), None)

    def follow_up(self, *moves):
        """Poll, and return the one run that this starts, once it has ended."""
        self.model.plan("Follow up", *moves)
        (run_id,) = self.poll()
        return self.settled(run_id)

    def in_mid_round(self, pull, *later_moves):
        """Start a round for a review with one thread. Returns its id and its held reply."""
        edit, submit = append("round", "Done.")
        self.model.plan("Follow up", edit, working := Hold(submit), *later_moves)
        self.site.cleanup.callback(working.release)
        self.forge.submit_review(pull, "request_changes", "No.", [("app.py", 1, "More.")])
        (run_id,) = self.poll()
        working.wait_until_reached()
        return run_id, working

    def ask_again(self):
        """Label the issue again, and return the id of the one run that this queues."""
        next_second()
        self.forge.unlabel(self.issue, "worktrain")
        self.forge.label(self.issue, "worktrain")
        (run_id,) = self.poll()
        return run_id

    def why(self, item):
        return self.site.query(decision_log.recent, "issues", item.number, 1)[0].reason

    def current(self, pull):
        return next(now for now in self.forge.pulls if now.number == pull.number)

    def description(self, pull):
        return self.current(pull).body

    def record(self, pull):
        """What the daemon knows of the pull request."""
        return self.site.query(pulls.of_run, pull.branch.removeprefix("worktrain/"))
