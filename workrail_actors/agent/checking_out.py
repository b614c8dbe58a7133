"""Choosing the commit that a run starts from, and fetching it."""

from dataclasses import replace

from workrail_actors.agent.surroundings import Surroundings
from workrail_actors.errors import UserError
from workrail_actors.store import checkouts
from workrail_actors.store.checkouts import Checkout, Proposal
from workrail_actors.store.runs import Run
from workrail_actors.triggers.origin import Head, Origin
from workrail_actors.triggers.request import Request
from workrail_actors.triggers.trigger import Trigger
from workrail_actors.workspace.clone import Clone, Unreachable
from workrail_actors.workspace.git import Remote


def plan_checkout(run: Run, request: Request, clone: Clone, around: Surroundings) -> Checkout:
    """Raises Unreachable, or another UserError if there is no such commit."""
    settings, origin = request.settings, request.origin
    head = origin.head if origin else None
    remote = _remote(around.trigger(), clone, around)
    read_only = settings.strategy(origin) == "read-only"
    follow_up = bool(origin and origin.follow_up)
    if head and (read_only or follow_up or head.fork):
        base_branch = head.base_branch
    else:
        # A change that is asked for on a pull is proposed to that pull's branch.
        named = head.branch if head else settings.base_branch
        base_branch = named or clone.default_branch(remote)
    base = clone.tip(remote, base_branch)
    checkout = Checkout(
        run_id=run.id,
        folder=str(around.settings.home / "worktrees" / run.id),
        repository=str(settings.workspace_path),
        base_branch=base_branch,
        base=base,
        start=base,
        branch=None if read_only else settings.branch_prefix + run.id,
    )
    if origin and head and read_only:
        return replace(checkout, start=clone.fetch_head(remote, origin.pull_ref, head.sha))
    if head and follow_up:
        with around.store.reading() as db:
            if head.fork or not checkouts.is_our_branch(db, head.branch):
                raise UserError(f"No run made the branch {head.branch!r}, so none may push to it.")
        # Not `head.sha`: an earlier follow-up may have pushed since this one was asked for.
        return replace(checkout, start=clone.tip(remote, head.branch), branch=head.branch)
    if read_only and (branch := request.context.get("prBranch")):
        return replace(checkout, start=clone.tip(remote, str(branch)))
    return checkout


def fetch_proposal(origin: Origin, head: Head, clone: Clone, around: Surroundings) -> Proposal:
    """For a run that was asked for on a pull, and does not start from its head."""
    remote = _remote(around.trigger(), clone, around)
    base = clone.tip(remote, head.base_branch)
    return Proposal(head.base_branch, base, clone.fetch_head(remote, origin.pull_ref, head.sha))


def _remote(trigger: Trigger | None, clone: Clone, around: Surroundings) -> Remote | None:
    from workrail_actors.forges import hosting  # with `requests`, which is slow to import
    from workrail_actors.forges.connection import Connection
    from workrail_actors.forges.failures import Refused, TryLater

    origin_url = clone.origin_url()
    if access := trigger and hosting.access_for(trigger, origin_url):
        try:
            with Connection(access, around.settings, around.masker, around.cancel) as forge:
                if url := hosting.https_url(forge, origin_url):
                    return Remote(url, forge.token())
        except TryLater as error:
            raise Unreachable(str(error)) from error
        except Refused as error:
            raise UserError(str(error)) from error
    return Remote("origin") if origin_url else None
