"""Choosing the commit that a run's clone starts from, and finding the clone again later."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from workrail_actors.domain.items import Head, Origin
from workrail_actors.domain.request import Request
from workrail_actors.errors import PATIENCE_S, HostFault, UserError, raise_if_host_fault
from workrail_actors.git import Git
from workrail_actors.repositories import linked_worktrees
from workrail_actors.settings import Settings, clones_folder
from workrail_actors.store import clones, runs, transcripts
from workrail_actors.store.clones import CloneRecord, Proposal
from workrail_actors.store.database import Database, retry_write
from workrail_actors.workspace.git.clone import CloneSpec, RunClone
from workrail_actors.workspace.git.merge import start_merge
from workrail_actors.workspace.git.mirror import Mirror, Source
from workrail_actors.workspace.locks import lock_for
from workrail_actors.workspace.swap import FolderSwap


def plan_clone(
    run_id: str,
    request: Request,
    mirror: Mirror,
    store: Database,
    settings: Settings,
    continued: Head | None = None,
) -> CloneRecord:
    """Fetch what a new run starts from. Raises Unreachable, or UserError if it does not exist.

    `continued` is the pull request that is already open for the run's issue.
    """
    wanted, origin = request.settings, request.origin
    head = origin.head if origin else None
    reviews = wanted.strategy(origin) == "read-only"
    follow_up = bool(origin and origin.follow_up)
    if continued:
        base_branch = continued.base_branch
    elif head and (reviews or follow_up or head.fork):
        base_branch = head.base_branch
    else:
        # A change that is asked for on a pull request is proposed to that pull request's branch.
        base_branch = (head.branch if head else wanted.base_branch) or mirror.default_branch()
    base = start = mirror.fetch_branch(base_branch, is_base=True)
    branch = None if reviews else wanted.branch_prefix + run_id
    if continued:
        start, branch = mirror.fetch_branch(continued.branch), continued.branch
    elif origin and head and reviews:
        start = mirror.fetch_commit(head.sha, origin.pull_ref)
    elif head and follow_up:
        with store.reading() as db:
            if head.fork or not clones.is_our_branch(db, head.branch):
                raise UserError(f"No run made the branch {head.branch!r}, so none may push to it.")
        # Not `head.sha`: an earlier follow-up may have pushed since this one was asked for.
        start, branch = mirror.fetch_branch(head.branch), head.branch
    elif reviews and (named := request.context.get("prBranch")):
        start = mirror.fetch_branch(str(named))
    merge_head = None
    if request.round and request.round.merges and not mirror.git.is_ancestor(base, start):
        merge_head, start = start, start_merge(mirror.git, start, base)
    return CloneRecord(
        run_id=run_id,
        folder=str(clones_folder(settings.home) / run_id),
        repository=str(wanted.workspace_path or ""),
        base_branch=base_branch,
        base=base,
        start=start,
        merge_head=merge_head,
        branch=branch,
        source_json=mirror.fetch_source(run_id, base, start).to_json(),
    )


def refetch_history(stored: CloneRecord, git: Git, mirror: Callable[[], Mirror]) -> None:
    """Fetch what a run started from again, if its mirror was deleted since."""
    if not stored.source_json or stored.merge_head:  # no remote has the host's unresolved merge
        return
    path = Path(Source.from_json(stored.source_json).mirror)
    start = stored.base if stored.previous_id else stored.start  # a chain's is in the record
    commits = {start: stored.branch, stored.base: stored.base_branch}
    if path.name == ".git" or (path.is_dir() and all(map(git.isolated(path).commit_id, commits))):
        return
    try:
        if (made := mirror()).path == path:
            made.fetch_branch(stored.base_branch, is_base=True)
            for commit, branch in commits.items():
                made.fetch_commit(commit, f"refs/heads/{branch or stored.base_branch}")
            made.fetch_source(stored.run_id, stored.base, start)
    except UserError as error:
        raise_if_host_fault(error)
        message = f"{path} has lost the run's git history, which cannot be fetched again. {error}"
        raise HostFault(message, patience_s=PATIENCE_S) from error


def fetch_proposal(origin: Origin, head: Head, mirror: Mirror) -> Proposal:
    """Fetch the pull request that a run was asked about, where it does not start from its head."""
    base = mirror.fetch_branch(head.base_branch, is_base=True)
    commit = mirror.fetch_commit(head.sha, origin.pull_ref)
    return Proposal(head.base_branch, base, commit, str(mirror.path))


def open_clone(stored: CloneRecord, git: Git, store: Database) -> RunClone:
    """The clone of a stored run. Its record exists afterwards, though its folder may not."""
    with lock_for(stored.path).held(git.cancel):
        with store.reading() as db:
            stored = clones.get(db, stored.run_id) or stored
            previous = clones.get(db, stored.previous_id or "")
            is_open = runs.get(db, stored.run_id).ended_at is None
            has_begun = not is_open or bool(transcripts.loop_state(db, stored.run_id).conversation)
        if stored.source_json:
            clone = _clone_of(stored, Source.from_json(stored.source_json), git)
        elif previous and not (has_begun and linked_worktrees.exists(stored.path)):
            clone = _continuing(stored, open_clone(previous, git, store), git)
        else:
            source = linked_worktrees.source_of(replace(git, cwd=Path(stored.repository)))
            clone = _clone_of(stored, source, git)
            if has_begun:
                linked_worktrees.adopt_files(clone)
        if not stored.source_json:
            save = partial(
                clones.set_source, run_id=stored.run_id, source=clone.spec.source.to_json()
            )
            retry_write(partial(store.write, save), git.cancel.wait)
        if is_open:
            linked_worktrees.detach(clone, stored.commit_id)
        return clone


def history_of(
    proposal: Proposal, stored: CloneRecord | None, checkout: str, git: Git, store: Database
) -> Git:
    """Git in the repository that holds a proposal's commits."""
    if proposal.mirror:
        return git.isolated(Path(proposal.mirror))
    return open_clone(stored, git, store).record.git if stored else replace(git, cwd=Path(checkout))


def _clone_of(stored: CloneRecord, source: Source, git: Git) -> RunClone:
    spec = CloneSpec(
        folder=stored.path,
        record=stored.record_path,
        source=source,
        base_branch=stored.base_branch,
        base=stored.base,
        start=stored.start,
        merge_head=stored.merge_head,
        branch=stored.branch,
    )
    clone = RunClone(spec, git)
    clone.record.create(stored.base)
    swap_of(stored).recover()  # the daemon may have been killed during a proof
    return clone


def swap_of(stored: CloneRecord) -> FolderSwap:
    scratch = Settings(stored.path.parents[1]).scratch_dir / stored.run_id
    return FolderSwap(stored.path, scratch, stored.record_path)


def _continuing(stored: CloneRecord, earlier: RunClone, git: Git) -> RunClone:
    """The clone of a chained run, which begins with the files that the earlier run ended with."""
    with lock_for(earlier.spec.folder).held(git.cancel):
        earlier.checkpoint("The end of the run")
    clone = _clone_of(stored, earlier.spec.source, git)
    clone.record.inherit(earlier.record)
    return clone
