"""Delivering a change: as a commit, as a push to an open pull request, or as a new one."""

from contextlib import suppress
from functools import partial

from workrail_actors.delivery import text
from workrail_actors.delivery.commits import commit_message, commit_of_run, make_commit
from workrail_actors.delivery.context import DeliveryClients, DeliveryContext, Receipt
from workrail_actors.domain.forges import FORGES
from workrail_actors.domain.items import item_name
from workrail_actors.errors import UserError
from workrail_actors.forges.base import ForgeWriter, PullRequest
from workrail_actors.forges.own_pulls import open_pull_for
from workrail_actors.http import HttpError, HttpRefused
from workrail_actors.repositories.clones import open_clone
from workrail_actors.store import clones, progress, trigger_state
from workrail_actors.store.database import Database, Db
from workrail_actors.store.deliveries import DeliveryKind
from workrail_actors.store.pulls import PullRecord, add_pull, branches_for
from workrail_actors.triggers.sources import ForgeFilters
from workrail_actors.workspace.git.checkout import UserCheckout
from workrail_actors.workspace.git.clone import RunClone
from workrail_actors.workspace.git.record import FETCHED_REF, RESULT_REF, BranchMoved
from workrail_actors.workspace.git.upstream import PushRefused
from workrail_actors.workspace.locks import lock_for


def deliver_code(
    ctx: DeliveryContext, clients: DeliveryClients, store: Database, now: float
) -> Receipt:
    checkout, kind = ctx.checkout, ctx.delivery.kind
    assert checkout
    assert checkout.branch
    clone = open_clone(checkout, clients.repository.git, store)
    branch, commit = checkout.branch, _commit(ctx, checkout, clone, clients, store, now)
    if kind is DeliveryKind.COMMIT:
        return _add_local_branch(ctx, clone, commit, clients.repository.checkout)
    writer = clients.writer()
    if branch in (checkout.base_branch, writer.connection.repository.default_branch):
        raise UserError(f"{branch} is the base branch, which is never pushed to.")
    pulls = writer.pulls_from(branch)
    # Pushing again would bring back a branch that has been merged and deleted since.
    if not (pull := next((pull for pull in pulls if pull.ours), None)):
        _refuse_if_confidential(ctx, clients, writer)
        pull = _open_one(pulls)
        if kind is DeliveryKind.PUSH and not pull:
            raise UserError(f"The pull request was closed, so {commit[:12]} was not pushed.")
        if not pull:
            _refuse_second_pull(ctx, writer, store)
        upstream = clients.repository.upstream(writer.connection)
        try:
            if checkout.continues_pull:
                parent = checkout.merge_head or checkout.start
                clone.record.require_unmoved(upstream, commit, parent, branch)
            clone.record.push(upstream, commit, checkout.start, branch)
        except PushRefused as error:
            raise PushRefused(f"{error} {writer.fix_for_push(str(error)) or ''}".strip()) from error
        except BranchMoved:
            if not (earlier := _adopt_earlier_push(ctx, clone, commit, store, is_open=bool(pull))):
                raise
            commit = earlier
    pull = pull or _open_pull(ctx, writer, branch, checkout.base_branch)
    forge = writer.connection.forge
    name = f"{FORGES[forge].pull_noun} {item_name(forge, 'pull', pull.number)}"
    if not pull.ours:
        return Receipt(f"commit {commit[:8]} on {name}", pull.url)
    origin = ctx.request.origin
    watched = PullRecord(
        item=writer.connection.item_key("pull", pull.number),
        run_id=ctx.run.id,
        trigger_id=clients.trigger.id,
        repository=writer.connection.repository.name,
        number=pull.number,
        url=pull.url,
        branch=branch,
        requester=origin.actor if origin else None,
        opened_at=now,
    )
    warning = _label_and_request_reviews(ctx, writer, pull)
    return Receipt(name, pull.url, partial(add_pull, pull=watched), warning)


def _commit(
    ctx: DeliveryContext,
    stored: clones.CloneRecord,
    clone: RunClone,
    clients: DeliveryClients,
    store: Database,
    now: float,
) -> str:
    """The commit that was proved. A run from an earlier release has only a tree so far."""
    assert stored.tree
    commit = stored.commit_id or make_commit(
        clone,
        stored.tree,
        commit_message(ctx.request, ctx.run.id, ctx.notes, ctx.masker),
        clients.repository,
        (clients.known_trigger or ctx.request.settings).commit,
    )

    def record(db: Db) -> None:
        clones.set_commit(db, stored.run_id, commit)
        if ctx.delivery.kind is not DeliveryKind.COMMIT:
            trigger_state.record_push(db, commit, ctx.run.trigger_id or "", now)

    store.write(record)
    clone.record.keep(RESULT_REF, commit)
    with lock_for(stored.path).held(clone.record.git.cancel):
        clone.show_commit(commit)
    return commit


def _adopt_earlier_push(
    ctx: DeliveryContext, clone: RunClone, commit: str, store: Database, *, is_open: bool
) -> str | None:
    """A restored run may have pushed already. That commit stays its result."""
    record, run_id = clone.record, ctx.run.id
    if not (earlier := commit_of_run(record.git, run_id, clone.spec.start, FETCHED_REF)):
        return None
    same_files = record.tree_of(earlier) == record.tree_of(commit)
    if not (same_files or is_open):  # a new pull request would show evidence for other files
        return None

    def adopt(db: Db) -> None:
        clones.set_commit(db, run_id, earlier)
        if not same_files:
            progress.drop_evidence(db, run_id)

    store.write(adopt)
    return earlier


def _add_local_branch(
    ctx: DeliveryContext, clone: RunClone, commit: str, checkout: UserCheckout | None
) -> Receipt:
    record, branch, run_id = clone.record, clone.spec.branch, ctx.run.id
    assert branch
    if not checkout:
        return Receipt(f"commit {commit[:8]}. To get it: git fetch {record.path} result:{branch}")
    earlier = commit_of_run(checkout.git, run_id, clone.spec.start, f"refs/heads/{branch}")
    if earlier and earlier != commit:
        return Receipt(
            f"commit {earlier[:8]} on the local branch {branch}, from before the restore"
        )
    record.copy_lfs_objects(checkout.git_dir)
    # A chained run continues a branch, unless the user has moved it or checked it out since.
    for name in dict.fromkeys((branch, ctx.request.settings.branch_prefix + run_id)):
        if checkout.add_branch(name, commit, record.path, replaces=clone.spec.start):
            save = partial(clones.set_branch, run_id=run_id, branch=name)
            doubt = ", not proved" if ctx.is_unproved else ""
            return Receipt(f"commit {commit[:8]} on the local branch {name}{doubt}", record=save)
    raise UserError(f"{checkout.top} has a branch {name} of your own. Rename it, and retry.")


def _refuse_if_confidential(
    ctx: DeliveryContext, clients: DeliveryClients, writer: ForgeWriter
) -> None:
    """The issue may have been made confidential since the run started."""
    source = clients.trigger.source
    allowed = isinstance(source, ForgeFilters) and source.allow_confidential
    if ctx.issue and not allowed and writer.is_confidential(ctx.issue):
        raise UserError(
            f"Issue #{ctx.issue} is confidential, so nothing was pushed. To push all the same, "
            "set source.allowConfidential: true, reload and retry."
        )


def _refuse_second_pull(ctx: DeliveryContext, writer: ForgeWriter, store: Database) -> None:
    """Another run may have opened one since this run started, as before a late retry."""
    base_branch = ctx.request.settings.base_branch
    with store.reading() as db:
        known = branches_for(db, ctx.run.item)
    if ctx.issue and (other := open_pull_for(writer.connection, ctx.issue, base_branch, known)):
        raise UserError(
            f"Issue #{ctx.issue} already has an open pull request, {other.url}, so nothing was "
            "pushed. To continue that one, ask again on the issue. Or close it, and retry."
        )


def _label_and_request_reviews(
    ctx: DeliveryContext, writer: ForgeWriter, pull: PullRequest
) -> str | None:
    """Returns a warning if the forge refused any that the trigger names."""
    options, origin = ctx.request.settings.pull_request, ctx.request.origin
    failures = writer.label_and_request_reviews(
        pull.number, options.labels, options.reviewers or ()
    )
    if options.reviewers is None and origin and not origin.actor.endswith("[bot]"):
        # The requester may be a guest, who cannot review. That is not worth a warning.
        with suppress(HttpError):
            if origin.actor.casefold() != (writer.connection.login or "").casefold():
                writer.label_and_request_reviews(pull.number, (), [origin.actor])
    return f"{pull.url} is open. {' '.join(failures)}" if failures else None


def _open_one(pulls: list[PullRequest]) -> PullRequest | None:
    return next((pull for pull in pulls if pull.open), None)


def _open_pull(ctx: DeliveryContext, writer: ForgeWriter, branch: str, base: str) -> PullRequest:
    title, body = text.pull_title(ctx), text.pull_body(ctx)
    draft = ctx.request.settings.pull_request.draft or ctx.is_unproved
    try:
        return writer.open_pull(branch, base, title, body, draft=draft)
    except HttpRefused as error:
        # An earlier request that timed out may have created it after all.
        if error.status in (409, 422) and (pull := _open_one(writer.pulls_from(branch))):
            return pull
        raise
