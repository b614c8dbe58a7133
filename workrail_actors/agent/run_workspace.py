"""Opening a run's workspace from what is stored about the run, and keeping it ready."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from workrail_actors.agent.context import AgentContext
from workrail_actors.agent.prompt import default_soul_file
from workrail_actors.delivery.commits import commit_message, make_commit
from workrail_actors.domain.delivery_settings import item_number
from workrail_actors.domain.refusal import Refusal
from workrail_actors.domain.request import Request
from workrail_actors.errors import (
    PATIENCE_S,
    HostFault,
    UserError,
    raise_if_host_fault,
    workspace_gone,
)
from workrail_actors.events.types import Emit, HostRefused, SetupReused
from workrail_actors.private_files import private_folder
from workrail_actors.repositories.clones import (
    fetch_proposal,
    history_of,
    open_clone,
    plan_clone,
    refetch_history,
)
from workrail_actors.repositories.project_files import BaseBranchFiles, FolderFiles
from workrail_actors.repositories.remotes import RunRepository
from workrail_actors.store import clones, intake, pulls, refusals, review_findings
from workrail_actors.store.clones import CloneRecord, Proposal
from workrail_actors.store.database import Database, Db, StoreUnavailable, retry_write
from workrail_actors.store.runs import Run
from workrail_actors.workspace.git.candidate import (
    MAX_STORED_DIFF,
    Candidate,
    CommitRules,
    Objection,
    Revision,
    make_candidate,
)
from workrail_actors.workspace.git.changes import Changes
from workrail_actors.workspace.git.clone import RunClone
from workrail_actors.workspace.git.mirror import mirrors_folder
from workrail_actors.workspace.local import LocalWorkspace
from workrail_actors.workspace.locks import lock_for
from workrail_actors.workspace.protocol import Workspace
from workrail_actors.workspace.sandbox.bounds import FIXED_WORKSPACE
from workrail_actors.workspace.sandbox.launcher import Backend, can_fix_paths
from workrail_actors.workspace.sandbox.probe import NoSandbox
from workrail_actors.workspace.spec import WorkspaceSpec

MAX_DIFF_LENGTH = 5_000_000


class SetupFailed(UserError):
    """One of the trigger's setup commands failed. The message has its output."""


class RunWorkspace:
    """The daemon's side of a run's workspace. A child run shares that of its root."""

    def __init__(self, run: Run, request: Request, ctx: AgentContext) -> None:
        """Raises NoSandbox, Unreachable, or another UserError if the run cannot work there."""
        self._run, self._request, self._ctx = run, request, ctx
        settings = request.settings
        label, backend = settings.worker_label, None
        if not (label or settings.sandbox.off):
            backend = ctx.sandbox_backend(settings.sandbox.image)
        self._repository = RunRepository(settings, ctx.settings, ctx.masker, ctx.cancel)
        self._stored: CloneRecord | None = None
        self.files = FolderFiles(settings.workspace_path)
        self.missing: Sequence[str] = ()  # parts of the repository that could not be fetched
        clone = checkout = None
        fixed_paths = False
        with ctx.waiting():
            if not request.in_place_folder:
                checkout, self._stored = self._repository.checkout, self._planned_clone()
                clone = open_clone(self._stored, self._repository.git, ctx.store)
                fixed_paths = not label and self._has_fixed_paths(self._stored, clone, backend)
                self.missing = clone.spec.source.missing
            self._clone = clone
            self._history = self._history_inode()
            folder = clone.spec.folder if clone else settings.workspace_path
            assert folder  # a trigger with no workspacePath cannot work in place
            credentials = (ctx.trigger() or settings).sandbox.credentials
            spec = WorkspaceSpec(
                folder=folder,
                scratch=private_folder(ctx.settings.scratch_dir) / run.root_id,
                sandbox=settings.sandbox.model_copy(update={"credentials": credentials}),
                protected=(*ctx.protected, settings.soul_file or default_soul_file(ctx.settings)),
                secret_files=(*ctx.secret_files, *filter(None, [settings.commit.signing_key])),
                clone=clone.spec if clone else None,
                checkout=checkout.top if checkout else None,
                env=settings.env,
                services=settings.services,
                fixed_paths=fixed_paths,
            )
            if not (clone or folder.is_dir()):
                raise workspace_gone(folder)
            if run.started_at is None and not run.parent_id:
                self._store_proposal(in_repository=bool(clone) or (folder / ".git").exists())
                for problem in self.missing:
                    ctx.notify(problem)
            on_refusal = partial(_record_refusal, ctx.store, ctx.log.about(run), run.root_id)
            self.workspace: Workspace = (
                ctx.open_on_worker(label, spec, on_refusal)
                if label
                else LocalWorkspace(spec, backend, ctx.settings, ctx.masker, ctx.cancel, on_refusal)
            )
            if clone:
                cache = mirrors_folder(ctx.settings) / "workflows"
                self.files = BaseBranchFiles(clone, checkout, cache, self.workspace.path)

    @property
    def has_clone(self) -> bool:
        return self._stored is not None

    def prepare(self, run_setup: Callable[[Sequence[str]], None]) -> bool:
        """Make the clone, or make it again if its folder was removed, and run setup in it.

        Returns whether work that no checkpoint holds was lost. Raises SetupFailed.
        """
        if self._clone and not (self._history and self._history == self._history_inode()):
            message = f"{self._clone.spec.source.mirror} is gone, with the run's git history."
            raise HostFault(message, patience_s=PATIENCE_S)
        if self.workspace.is_ready or not self._stored:
            return False
        with self._ctx.waiting(), lock_for(self._stored.path).held(self._ctx.cancel):
            if self.workspace.is_ready:  # a sibling has just made it
                return False
            with self._ctx.store.reading() as db:
                settings = intake.request_of(db, self._run.root_id).settings
            commands, for_proof = settings.setup, bool(settings.checks and self._stored.branch)
            commit = self._commit_for_setup(self._stored) if commands else self._stored.start
            lost = self.workspace.begin_setup(commit)
            for reuse_venvs in (True, False) if commands else ():
                try:
                    with self.workspace.setting_up(
                        commit,
                        commands,
                        trusted=self._may_cache(commit),
                        for_proof=for_proof,
                        reuse_venvs=reuse_venvs,
                    ) as start:
                        if start == "copied":
                            self._ctx.log.about(self._run)(SetupReused(commit))
                        else:
                            run_setup(commands)
                    break
                except SetupFailed:
                    if start != "over_venvs":
                        raise
                    self.workspace.begin_setup(commit)  # the earlier venv may be the cause
            self.workspace.finish_setup(commit, setup_ran=bool(commands))
            if for_proof and self.delivers_files:
                self.workspace.prepare_trial()
        return lost

    def _history_inode(self) -> int | None:
        """A sandbox keeps the folder that it mounted, even if another run makes the mirror anew."""
        with suppress(FileNotFoundError):
            if self._clone:
                return Path(self._clone.spec.source.mirror, "objects").stat().st_ino
        return None

    def checkpoint(self, message: str) -> None:
        """Save the files. If that fails the run goes on, and the operator is told."""
        try:
            with self._ctx.waiting():
                self.workspace.checkpoint(message)
        except (UserError, OSError) as error:
            raise_if_host_fault(error)  # or a step would count as done, with its files nowhere else
            self._ctx.notify(f"A checkpoint of its files could not be saved. {error}")

    @property
    def delivers_files(self) -> bool:
        """Not so for a child, a review or a run in place."""
        return bool(self._stored and self._stored.branch and not self._run.parent_id)

    def make_candidate(self, named_files: tuple[str, ...]) -> Candidate | Objection:
        """Take the files that would be delivered."""
        settings, origin = self._request.settings, self._request.origin
        keys = (key for key in self._repository.user_config if key.startswith("filter."))
        rules = CommitRules(
            named_files=named_files,
            commits=settings.auto_commit is not False,
            secret_scan=settings.secret_scan,
            pushes=settings.auto_open_pr or bool(origin and origin.follow_up),
            user_filters=frozenset(key.removeprefix("filter.").rpartition(".")[0] for key in keys),
            test_paths=settings.test_paths,
            checks=settings.checks,
            agent_merged=self._agent_has_merged(),
        )
        with self._ctx.waiting():
            if isinstance(tree := self.workspace.snapshot(rules), Objection):
                return tree
            assert self._clone
            return make_candidate(self._clone, tree, rules, self._ctx.masker)

    def combine(self, revision: Revision, other: Revision, paths: Collection[str]) -> Revision:
        """The files of `revision`, but with these paths as they are in `other`."""
        assert self._clone
        return self._revision(self._clone.record.combine(revision.commit, other.commit, set(paths)))

    def commit(self, tree: str, notes: str, *, merges: bool) -> Revision:
        """Make the commit that is to be checked and then delivered."""
        assert self._clone
        message = commit_message(self._request, self._run.id, notes, self._ctx.masker)
        # The trigger's present keys, so that a retry uses a corrected signing key.
        options = (self._ctx.trigger() or self._request.settings).commit
        with self._ctx.waiting():
            commit = make_commit(
                self._clone, tree, message, self._repository, options, merges=merges
            )
        return Revision(commit, tree)

    def _agent_has_merged(self) -> bool:
        """Ask the run's own git. Its word only picks the parents: the host works out the merge."""
        assert self._clone
        spec = self._clone.spec
        if spec.merge_head or self._clone.record.git.is_ancestor(spec.base, spec.start):
            return False
        tests = (f"git merge-base --is-ancestor {spec.base} {at}" for at in ("HEAD", "MERGE_HEAD"))
        with self._ctx.waiting():
            return self.workspace.run_command(" || ".join(tests), 60, services=False).exit_code == 0

    def start_revision(self) -> Revision:
        """What the agent began with."""
        assert self._clone
        return self._revision(self._clone.spec.start)

    def base_revision(self) -> Revision:
        """The base without the work of this run, or of the runs that it continues."""
        assert self._clone
        spec = self._clone.spec
        return self._revision(
            self._clone.record.git.ask("merge-base", spec.base, spec.start) or spec.base
        )

    @property
    def setup_ran_on_base(self) -> bool:
        """Whether setup ran on another commit than the one that the agent began with."""
        stored = self._stored
        return bool(stored and self._commit_for_setup(stored) != stored.start)

    def setup_revision(self) -> Revision:
        assert self._stored
        return self._revision(self._commit_for_setup(self._stored))

    def _revision(self, commit: str) -> Revision:
        assert self._clone
        return Revision(commit, self._clone.record.tree_of(commit))

    @property
    def pull_template(self) -> str:
        """The repository's pull request template, if this run is to open one."""
        settings, origin = self._request.settings, self._request.origin
        continues = self._stored and self._stored.continues_pull
        if not settings.auto_open_pr or self._run.parent_id or continues:
            return ""
        with self._ctx.waiting():
            return self.files.pull_request_template(
                origin.forge if origin else settings.delivery.forge
            )

    @property
    def material(self) -> dict[str, str]:
        """Files for the agent to read, by name, in addition to the request's own."""
        request, ctx = self._request, self._ctx
        number = item_number(request.origin, request.context)
        with ctx.store.reading() as db:
            earlier = review_findings.posted(db, request.trigger_id or "", number) if number else []
            proposal = clones.proposal(db, self._run.root_id)
        material = {}
        if earlier:
            listed = (f"- {f.severity}, {f.place or 'in general'}: {f.summary}" for f in earlier)
            heading = "Findings that earlier reviews of this change have posted:"
            material["earlier-findings.md"] = "\n".join([heading, *listed])
        if proposal:
            with ctx.waiting():
                material["change.diff"] = self._diff(proposal, MAX_DIFF_LENGTH)
        return material

    def _planned_clone(self) -> CloneRecord:
        ctx, run = self._ctx, self._run
        with ctx.store.reading() as db:
            stored, known = clones.get(db, run.root_id), pulls.branches_for(db, run.item)
        if stored:
            mirror_now = partial(self._repository.mirror, ctx.trigger())
            refetch_history(stored, self._repository.git, mirror_now)
        else:
            mirror = self._repository.mirror(ctx.trigger())
            continued = self._repository.head_to_continue(
                self._request.origin, ctx.trigger(), known
            )
            if continued:
                self._wait_for_push(continued.branch)
            stored = plan_clone(run.id, self._request, mirror, ctx.store, ctx.settings, continued)
            self._write(partial(clones.add, clone=stored))
        return stored

    def _has_fixed_paths(
        self, stored: CloneRecord, clone: RunClone, backend: Backend | None
    ) -> bool:
        """Decided when the run starts, as its conversation and what setup made hold the paths."""
        if self._run.started_at is None and not (self._run.parent_id or clone.is_ready):
            if (fixed := can_fix_paths(backend)) != stored.fixed_paths:
                self._write(partial(clones.set_fixed_paths, run_id=stored.run_id, fixed=fixed))
            return fixed
        if stored.fixed_paths and not (backend and backend.mounts):
            raise NoSandbox(
                f"This run began at {FIXED_WORKSPACE}, and the present sandbox cannot mount its "
                "clone there. Restart the daemon with bubblewrap, or kill the run and ask again."
            )
        return bool(stored.fixed_paths)

    def _wait_for_push(self, branch: str) -> None:
        """A round frees the lane before it pushes, and work on the old tip could not be pushed."""
        while True:
            with self._ctx.store.reading() as db:
                if not clones.is_being_pushed(db, branch):
                    return
            self._ctx.cancel.wait(0.2)
            self._ctx.cancel.check()

    def _store_proposal(self, *, in_repository: bool) -> None:
        """Wherever a run works, it is given the diff of the pull request that it is about."""
        run, ctx, origin = self._run, self._ctx, self._request.origin
        with ctx.store.reading() as db:
            proposal = clones.proposal(db, run.id)
        if origin and origin.head and in_repository and not proposal:
            proposal = fetch_proposal(origin, origin.head, self._repository.mirror(ctx.trigger()))
            self._write(partial(clones.add_proposal, run_id=run.id, proposed=proposal))
        if proposal:
            diff = self._diff(proposal, MAX_STORED_DIFF)
            self._write(partial(clones.set_diff, run_id=run.id, text=diff))

    def _diff(self, proposal: Proposal, limit: int) -> str:
        git = history_of(
            proposal, self._stored, self._run.workspace, self._repository.git, self._ctx.store
        )
        changes = Changes.proposed(git, proposal.base, proposal.head)
        heading = f"Base: {changes.old} (on {proposal.base_branch})\nHead: {proposal.head}"
        return f"{heading}\n\n{changes.excerpt(self._ctx.masker, limit)}"

    def _commit_for_setup(self, stored: CloneRecord) -> str:
        """Setup has the network, so it must run no code that a stranger or an agent wrote."""
        with self._ctx.store.reading() as db:
            request = intake.request_of(db, self._run.root_id)
            head = request.origin.head if request.origin else None
            branch = head.branch if head else str(request.context.get("prBranch"))
            by_agent = (
                stored.previous_id or stored.continues_pull or clones.is_our_branch(db, branch)
            )
        return stored.base if by_agent or (head and head.fork) else stored.start

    def _may_cache(self, commit: str) -> bool:
        """Later runs rely on the cache, so only a base branch that no run made may fill it."""
        assert self._stored
        with self._ctx.store.reading() as db:
            by_agent = clones.is_our_branch(db, self._stored.base_branch)
        return commit == self._stored.base and not by_agent

    def _write(self, change: Callable[[Db], None]) -> None:
        retry_write(partial(self._ctx.store.write, change), self._ctx.cancel.wait)


def _record_refusal(store: Database, emit: Emit, root_id: str, refusal: Refusal) -> None:
    with suppress(StoreUnavailable):  # the event still has it
        store.write(partial(refusals.add, root_id=root_id, refusal=refusal))
    emit(HostRefused(refusal.host, refusal.reason, refusal.detail))
