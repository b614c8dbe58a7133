"""A team that labels issues and comments on them, with polls under the test's control."""

import pykka
import pytest

from tests.support.shop import Shop
from tests.support.waiting import eventually, next_second
from workrail_actors.actors.poller import Poll, Poller
from workrail_actors.store import decision_log, trigger_state

ALL_FORGES = ("github", "gitlab", "gitea")


def on(*forges):
    """Run a test that uses the `team` fixture on these forges."""
    return pytest.mark.parametrize("team", forges, indirect=True)


class Team(Shop):
    """No webhook is sent, so the daemon learns of a change only at `poll`."""

    def start(self, source=(), **keys):
        self.on_issues(**keys)
        trigger = self.site.triggers["issues"]
        self.site.trigger("issues", **trigger | {"source": trigger["source"] | dict(source)})
        self.site.start_here()
        eventually(lambda: (s := self.site.query(trigger_state.load, "issues")) and s.polled_at)

    def poll(self):
        """Poll once, and return the ids of all runs."""
        for poller in pykka.ActorRegistry.get_by_class(Poller):
            poller.ask(Poll(), timeout=60)
        return [run.id for run in self.site.all_runs()]

    def tell(self, trigger_id, item, action, before=None):
        return self.poll()[before]

    def relabel(self, issue):
        """Ask again. Returns the new run's id."""
        before = len(self.site.all_runs())
        next_second()
        self.forge.unlabel(issue, "worktrain")
        self.forge.label(issue, "worktrain")
        return self.poll()[before]

    def waiting_comments(self, item, count):
        """Wait until the item has that many comments that ask for something, and return them."""
        return eventually(
            lambda: len(posts := self.forge.posts(item, "waiting")) == count and posts
        )

    def say(self, item, body, **more):
        """Comment, poll, and return the reason for the trigger's decision."""
        self.forge.comment(item, body, **more)
        self.poll()
        return self.site.query(decision_log.recent, "issues", item.number, 1)[0].reason
