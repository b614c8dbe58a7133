"""Where a run works: its workspace or worktree, behind its sandbox, and its own folder."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

from workrail_actors.agent.context import AgentContext
from workrail_actors.agent.prompt import default_soul_file
from workrail_actors.domain.delivery_settings import item_number
from workrail_actors.domain.items import Head, Origin
from workrail_actors.domain.request import Request
from workrail_actors.errors import UserError
from workrail_actors.git import Git, Remote
from workrail_actors.private_files import private_folder, private_opener
from workrail_actors.settings import Settings
from workrail_actors.store import checkouts, review_findings
from workrail_actors.store.checkouts import Checkout, Proposal
from workrail_actors.store.database import Db, retry_write
from workrail_actors.store.runs import Run
from workrail_actors.text import head_and_tail
from workrail_actors.triggers.trigger import Trigger
from workrail_actors.workspace.git import candidate
from workrail_actors.workspace.git.changes import Changes
from workrail_actors.workspace.git.clone import Clone, Unreachable
from workrail_actors.workspace.git.worktree import Worktree
from workrail_actors.workspace.sandbox.commands import Sandbox
from workrail_actors.workspace.sandbox.scratch import Scratch

LONGEST_DIFF = 5_000_000


def scratch_folders(settings: Settings) -> Path:
    """Holds one folder for each unfinished root run, named by its id."""
    return settings.home / "runs"


class RunWorkspace:
    def __init__(self, run: Run, request: Request, ctx: AgentContext) -> None:
        """Raises NoSandbox, Unreachable, or another UserError if the run cannot work there."""
        self._run, self._request, self._ctx = run, request, ctx
        settings = request.settings
        if not settings.workspace_path.is_dir():
            raise UserError(
                f"The workspace {settings.workspace_path} is gone. Restore it, and retry."
            )
        backend = None if settings.sandbox.off else ctx.sandbox_backend()
        strategy = settings.strategy(request.origin)
        with ctx.waiting():
            self._worktree = None if strategy == "none" else self._open_worktree()
            if run.started_at is None and not run.parent_id:
                self._store_proposal()
        # A child works in its root's worktree, and leaves all else about it to the root.
        self._own = None if run.parent_id else self._worktree
        self.scratch = private_folder(scratch_folders(ctx.settings)) / run.root_id
        self.sandbox = Sandbox(
            backend,
            settings.sandbox,
            workspace=self._worktree.path if self._worktree else settings.workspace_path,
            scratch=self.scratch,
            settings=ctx.settings,
            masker=ctx.masker,
            protected=[*ctx.protected, settings.soul_file or default_soul_file(ctx.settings)],
            read_only=strategy == "read-only",
        )

    def _clone(self) -> Clone:
        return Clone(Git.of(Path(self._run.workspace), self._ctx.settings, self._ctx.cancel))

    def _write(self, change: Callable[[Db], None]) -> None:
        retry_write(partial(self._ctx.store.write, change), self._ctx.cancel.wait)

    def _open_worktree(self) -> Worktree:
        run, clone = self._run, self._clone()
        with self._ctx.store.reading() as db:
            checkout = checkouts.get(db, run.root_id)
        if not checkout:
            checkout = plan_checkout(run, self._request, clone, self._ctx)
            self._write(partial(checkouts.add, checkout=checkout))
        if not (worktree := Worktree(clone, checkout)).exists:
            if run.started_at is not None or run.parent_id:
                raise UserError(f"The run's worktree {worktree.path} is gone. Retry the run.")
            worktree.make(self._commit_for_setup(checkout))
        return worktree

    def _store_proposal(self) -> None:
        """Wherever a run works, it is given the diff of the pull that it was asked about."""
        run, ctx, origin = self._run, self._ctx, self._request.origin
        with ctx.store.reading() as db:
            known = checkouts.proposal(db, run.id)
        in_repository = self._worktree or (Path(run.workspace) / ".git").exists()
        if origin and origin.head and in_repository and not known:
            known = fetch_proposal(origin, origin.head, self._clone(), ctx)
            self._write(partial(checkouts.add_proposal, run_id=run.id, proposed=known))
        if known:
            diff = candidate.kept_diff(self._diff(known), ctx.masker)
            self._write(partial(checkouts.set_diff, run_id=run.id, text=diff))

    def _diff(self, proposal: checkouts.Proposal) -> str:
        changes = Changes.proposed(self._clone().git, proposal.base, proposal.head)
        heading = f"Base: {changes.old} (on {proposal.base_branch})\nHead: {proposal.head}"
        return f"{heading}\n\n{head_and_tail(changes.patch(), LONGEST_DIFF)}\n"

    def _commit_for_setup(self, checkout: checkouts.Checkout) -> str:
        """`setup` has the network, so it runs no code that a stranger or an agent wrote."""
        head = self._request.origin.head if self._request.origin else None
        branch = head.branch if head else str(self._request.context.get("prBranch"))
        with self._ctx.store.reading() as db:
            by_agent = checkout.previous_id or checkouts.is_our_branch(db, branch)
        return checkout.base if by_agent or (head and head.fork) else checkout.start

    def after_setup(self) -> None:
        """Check out the code that the agent is to work on. `setup` must never run after this."""
        if not (worktree := self._own):
            return
        files = start = worktree.checkout.start
        with self._ctx.store.reading() as db:
            previous = checkouts.get(db, worktree.checkout.previous_id or "")
        with self._ctx.waiting():
            self.sandbox.disarm()
            if previous and previous.branch:
                earlier = Worktree(worktree.clone, previous)
                files = earlier.snapshot() if earlier.exists else start
            worktree.move_to(start, files)

    def host_command(self) -> AbstractContextManager[None]:
        """Around `setup`, a verification or a check."""
        own = self._own
        return own.noting_leftovers() if own and own.checkout.branch else nullcontext()

    def seal(self, notes: str) -> candidate.Candidate | candidate.Objection | None:
        """Call it when the last step's checks have passed. None if there is nothing to store."""
        if not (self._own and self._own.checkout.branch):
            return None
        with self._ctx.waiting():
            self.sandbox.disarm()
            return candidate.make_candidate(self._own, self._request, notes, self._ctx.masker)

    @property
    def material(self) -> dict[str, str]:
        """File name to text, beside the request's own."""
        request, ctx = self._request, self._ctx
        number = item_number(request.origin, request.context)
        with ctx.store.reading() as db:
            earlier = review_findings.posted(db, request.trigger_id or "", number) if number else []
            proposal = checkouts.proposal(db, self._run.root_id)
        material = {}
        if earlier:
            listed = (f"- {f.severity}, {f.place or 'in general'}: {f.summary}" for f in earlier)
            heading = "Findings that earlier reviews of this change have posted:"
            material["earlier-findings.md"] = "\n".join([heading, *listed])
        if proposal:
            with ctx.waiting():
                material["change.diff"] = self._diff(proposal)
        return material

    def put_material(self, name: str, text: str) -> Path:
        """A file that the agent can read, and cannot change."""
        path = Scratch.open(self.scratch, self.sandbox.workspace).output / name.replace("/", "_")
        with open(path, "w", encoding="utf-8", opener=private_opener) as file:
            file.write(self.sandbox.masker.json(text))
        return path


# Choosing the commit that a run starts from, and fetching it.


def plan_checkout(run: Run, request: Request, clone: Clone, ctx: AgentContext) -> Checkout:
    """Raises Unreachable, or another UserError if there is no such commit."""
    settings, origin = request.settings, request.origin
    head = origin.head if origin else None
    remote = _remote(ctx.trigger(), clone, ctx)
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
        folder=str(ctx.settings.home / "worktrees" / run.id),
        repository=str(settings.workspace_path),
        base_branch=base_branch,
        base=base,
        start=base,
        branch=None if read_only else settings.branch_prefix + run.id,
    )
    if origin and head and read_only:
        return replace(checkout, start=clone.fetch_head(remote, origin.pull_ref, head.sha))
    if head and follow_up:
        with ctx.store.reading() as db:
            if head.fork or not checkouts.is_our_branch(db, head.branch):
                raise UserError(f"No run made the branch {head.branch!r}, so none may push to it.")
        # Not `head.sha`: an earlier follow-up may have pushed since this one was asked for.
        return replace(checkout, start=clone.tip(remote, head.branch), branch=head.branch)
    if read_only and (branch := request.context.get("prBranch")):
        return replace(checkout, start=clone.tip(remote, str(branch)))
    return checkout


def fetch_proposal(origin: Origin, head: Head, clone: Clone, ctx: AgentContext) -> Proposal:
    """For a run that was asked for on a pull, and does not start from its head."""
    remote = _remote(ctx.trigger(), clone, ctx)
    base = clone.tip(remote, head.base_branch)
    return Proposal(head.base_branch, base, clone.fetch_head(remote, origin.pull_ref, head.sha))


def _remote(trigger: Trigger | None, clone: Clone, ctx: AgentContext) -> Remote | None:
    from workrail_actors.forges import remotes  # with `requests`, which is slow to import
    from workrail_actors.forges.auth import ForgeConnection
    from workrail_actors.http import HttpRefused, TryLater

    origin_url = clone.origin_url()
    if access := trigger and remotes.access_for(trigger, origin_url):
        try:
            with ForgeConnection(access, ctx.settings, ctx.masker, ctx.cancel) as forge:
                if url := remotes.https_url(forge, origin_url):
                    return Remote(url, forge.token())
        except TryLater as error:
            raise Unreachable(str(error)) from error
        except HttpRefused as error:
            raise UserError(str(error)) from error
    return Remote("origin") if origin_url else None
