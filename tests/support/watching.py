"""A daemon that watches a fake forge, with polls and time under the test's control."""

import pykka

from tests.support.clock import FakeClock
from tests.support.model import Hold
from tests.support.waiting import eventually
from workrail_actors.actors.poller import Poll, Poller
from workrail_actors.store import decision_log, intake, trigger_state

SECRET = "dummy-hook-secret"
NEVER = 10**7


def forge_trigger(site, forge, trigger_id="watch", events="opened", pulls=False, top=(), **source):
    """Add a polling trigger. `top` holds its top-level keys; other keywords go in `source`."""
    names = [forge.event(name, pulls) for name in events.split()]
    source = forge.source() | {"events": names, "pollIntervalSeconds": NEVER} | source
    keys = {"provider": forge.provider(pulls), "hmacSecret": SECRET, "source": source}
    # These fakes serve no git, so there is no head to check out.
    keys |= {"concurrencyMode": "serial", "branchStrategy": "none"}
    site.trigger(trigger_id, **keys | dict(top))


class Watching:
    """Runs a daemon in this process, and polls only when the test asks.

    The model never answers, so a trigger's first run stays running and the others stay queued.
    Delivery is stopped, so every call to the forge comes from a Poller.
    """

    def __init__(self, site, forge):
        self.site, self.forge, self.clock = site, forge, FakeClock()
        self.hold = site.model.otherwise = Hold()
        site.cleanup.callback(self.hold.release)

    def start(self, events="opened", **keys):
        forge_trigger(self.site, self.forge, events=events, **keys)
        self.site.start_here(self.clock)
        self._stop_courier()
        eventually(lambda: (watch := self.watch()) and (watch.polled_at or watch.error))
        self.wait(5)

    def reload(self):
        polled = self.watch().polled_at
        self.site.daemon.reload()
        eventually(lambda: (self.watch().polled_at or 0) > polled)
        self._stop_courier()
        self.wait(5)

    def _stop_courier(self):
        tree = self.site.daemon.service.tree
        tree.replace("courier", None)
        eventually(lambda: "courier" not in [child.name for child in tree.actors()])

    def wait(self, seconds):
        self.clock.advance(seconds)
        self.forge.skew += seconds

    def poll(self):
        """Poll every trigger once, advancing the clock before and after. Returns all runs."""
        self.wait(5)
        for poller in pykka.ActorRegistry.get_by_class(Poller):
            poller.ask(Poll(), timeout=60)
        self.wait(5)
        return self.site.all_runs()

    def deliver(self, headers, body, trigger_id="watch"):
        url = f"{self.site.url}/webhook/{trigger_id}"
        return self.site.http.post(url, data=body, headers=headers)

    def hook(self, item, action, by, **more):
        """Send a webhook, wait until it has been processed, and return all runs."""
        response = self.deliver(*self.forge.webhook(item, action, by, SECRET, **more))
        assert response.status_code == 202, response.text
        eventually(lambda: not self.site.query(trigger_state.hints, "watch"))
        return self.site.all_runs()

    def watch(self):
        return self.site.query(trigger_state.load, "watch")

    def why(self, item, trigger_id="watch"):
        return self.site.query(decision_log.recent, trigger_id, item.number, 1)[0].reason

    def request(self, index=-1):
        return self.site.query(intake.request_of, self.site.all_runs()[index].id)
