"""A site whose workspace is a clone of a repository on a forge."""

import json

from tests.support.model import advance
from tests.support.repository import GitServer, Repository, git
from tests.support.waiting import eventually
from workrail_actors.store import clones, deliveries

HANDOFF = {
    "commitType": "fix",
    "commitScope": "app",
    "commitSubject": "say new",
    "prTitle": "Say new",
    "prBody": "It said old.",
}


def hand_off(**changes):
    """A move that submits the step with a handoff: the commit's and pull request's wording."""
    return advance(f"Mended.\n\n```json\n{json.dumps(HANDOFF | changes)}\n```")


def committed(site, run_id):
    """The changes of the commit that a run left in the user's checkout."""
    branch = f"worktrain/{run_id}"
    return git(site.workspace, "show", "--name-status", "--format=", branch).splitlines()


def verdict(*findings, summary="It mostly works."):
    """A move that submits a review verdict. Each finding is a path, a line and a summary."""
    listed = [{"severity": "major", "path": p, "line": n, "summary": s} for p, n, s in findings]
    fields = {"verdict": "blocking", "confidence": "high", "summary": summary, "findings": listed}
    return advance(artifacts=[{"kind": "wr.review_verdict", **fields}])


class Shop:
    def __init__(self, site, forge=None, **repository):
        self.site, self.forge, self.model = site, forge, site.model
        # A real forge brings its own repository.
        self.repo = (forge and forge.repo) or Repository(site.root, site.workspace, **repository)
        site.workflow("one-step", "Do it.")
        if forge:
            forge.repo = self.repo

    def over_http(self):
        """Serve git on the forge's host, where the token is used. Returns the server."""
        server = self.site.cleanup.enter_context(GitServer(self.repo, self.forge.tokens))
        self.forge.clone_url = server.url
        git(self.site.workspace, "remote", "set-url", "origin", server.url)
        return server

    def on_webhooks(self, **keys):
        self.site.trigger(**{"workflowId": "one-step"} | keys)

    def on_issues(self, poll_s=3600, **keys):
        rules = {"events": self.forge.event("labeled"), "labelFilter": "worktrain"}
        self._watch("issues", rules, {"autoOpenPR": True} | keys, pulls=False, poll_s=poll_s)

    def on_pulls(self, **keys):
        events = [self.forge.event(name, pulls=True) for name in ("opened", "updated")]
        self._watch("pulls", {"events": events}, {"delivery": {"kind": "review"}} | keys, True)

    def _watch(self, name, rules, keys, pulls, poll_s=3600):
        source = self.forge.source() | rules | {"pollIntervalSeconds": poll_s}
        provider = self.forge.provider(pulls)
        self.site.trigger(
            name, **{"workflowId": "one-step"} | keys, provider=provider, source=source
        )

    def tell(self, trigger_id, item, action, before=None, **more):
        """Send the forge's webhook, and return the id of the run that it starts.

        `before` is the number of runs before the item changed, as a poll may start the run first.
        """
        before = len(self.site.all_runs()) if before is None else before
        headers, body = self.forge.webhook(item, action, "maria", **more)
        url = f"{self.site.url}/webhook/{trigger_id}"
        assert self.site.http.post(url, data=body, headers=headers).ok
        return eventually(lambda: self.site.all_runs()[before:])[0].id

    def label(self, *moves, title="It breaks"):
        """Open and label an issue. Returns the issue and its run's id."""
        self.model.plan(title, *moves)
        before = len(self.site.all_runs())
        issue = self.forge.open_issue(title, labels=["worktrain"])
        return issue, self.tell("issues", issue, "labeled", before)

    def propose(self, files, *moves, **fields):
        """Open a pull request. Returns it and its run's id."""
        self.model.plan("Mend it", *moves)
        before = len(self.site.all_runs())
        pull = self.forge.propose(files, **fields)
        return pull, self.tell("pulls", pull, "opened", before)

    def deliveries(self, run_id):
        return {one.kind: one for one in self.site.query(deliveries.of_run, run_id)}

    def checkout(self, run_id):
        return self.site.query(clones.get, run_id)

    def settled(self, run_id):
        """Wait until the run has ended and no delivery is pending, and return the run."""

        def done():
            states = [one.state for one in self.deliveries(run_id).values()]
            return not {"pending", "sending"}.intersection(states)

        eventually(lambda: self.site.run(run_id).ended_at)
        eventually(done)
        return self.site.run(run_id)

    def status(self, item):
        """The text of the latest status comment."""
        return "".join(post.body for post in self.forge.posts(item, "status")[-1:])
