"""Where a run works: its workspace or worktree, behind its sandbox, and its own folder."""

from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path

from workrail_actors.agent import sealing
from workrail_actors.agent.checking_out import plan_checkout
from workrail_actors.agent.instructions import default_soul_file
from workrail_actors.agent.surroundings import Surroundings
from workrail_actors.errors import UserError
from workrail_actors.private import private_folder, private_opener
from workrail_actors.settings import Settings
from workrail_actors.store import checkouts, reviews
from workrail_actors.store.database import Db, persist
from workrail_actors.store.runs import Run
from workrail_actors.text import head_and_tail
from workrail_actors.triggers.delivery import item_number
from workrail_actors.triggers.request import Request
from workrail_actors.workspace.changes import Changes
from workrail_actors.workspace.clone import Clone
from workrail_actors.workspace.git import Git
from workrail_actors.workspace.sandbox import Sandbox
from workrail_actors.workspace.scratch import Scratch
from workrail_actors.workspace.worktree import Worktree

LONGEST_DIFF = 5_000_000


def scratch_folders(settings: Settings) -> Path:
    """Holds one folder for each unfinished root run, named by its id."""
    return settings.home / "runs"


class Workplace:
    def __init__(self, run: Run, request: Request, around: Surroundings) -> None:
        """Raises NoSandbox, Unreachable, or another UserError if the run cannot work there."""
        self._run, self._request, self._around = run, request, around
        settings = request.settings
        if not settings.workspace_path.is_dir():
            raise UserError(
                f"The workspace {settings.workspace_path} is gone. Restore it, and retry."
            )
        backend = None if settings.sandbox.off else around.sandbox_backend()
        strategy = settings.strategy(request.origin)
        with around.waiting():
            self._worktree = None if strategy == "none" else self._open_worktree()
        # A child works in its root's worktree, and leaves all else about it to the root.
        self._own = None if run.parent_id else self._worktree
        self.scratch = private_folder(scratch_folders(around.settings)) / run.root_id
        self.sandbox = Sandbox(
            backend,
            settings.sandbox,
            workspace=self._worktree.path if self._worktree else settings.workspace_path,
            scratch=self.scratch,
            settings=around.settings,
            masker=around.masker,
            protected=[*around.protected, settings.soul_file or default_soul_file(around.settings)],
            read_only=strategy == "read-only",
        )

    def _open_worktree(self) -> Worktree:
        run, around = self._run, self._around
        clone = Clone(Git.of(Path(run.workspace), around.settings, around.cancel))
        with around.store.reading() as db:
            checkout = checkouts.get(db, run.root_id)
        worktree = Worktree(clone, checkout) if checkout else self._plan_worktree(clone)
        if not worktree.exists:
            if run.started_at is not None or run.parent_id:
                raise UserError(f"The run's worktree {worktree.path} is gone. Retry the run.")
            worktree.make(self._commit_for_setup(worktree.checkout))
        return worktree

    def _plan_worktree(self, clone: Clone) -> Worktree:
        around = self._around
        checkout = plan_checkout(self._run, self._request, clone, around)
        worktree = Worktree(clone, checkout)
        diff = sealing.kept_diff(_proposed_diff(worktree), around.masker)

        def record(db: Db) -> None:
            checkouts.add(db, checkout)
            if diff:
                checkouts.set_diff(db, checkout.run_id, diff)

        persist(partial(around.store.write, record), around.cancel.wait)
        return worktree

    def _commit_for_setup(self, checkout: checkouts.Checkout) -> str:
        """`setup` has the network, so it runs no code that a stranger or an agent wrote."""
        head = self._request.origin.head if self._request.origin else None
        branch = head.branch if head else str(self._request.context.get("prBranch"))
        with self._around.store.reading() as db:
            by_agent = checkout.previous_id or checkouts.is_our_branch(db, branch)
        return checkout.base if by_agent or (head and head.fork) else checkout.start

    def after_setup(self) -> None:
        """Check out the code that the agent is to work on. `setup` must never run after this."""
        if not (worktree := self._own):
            return
        files = start = worktree.checkout.start
        with self._around.store.reading() as db:
            previous = checkouts.get(db, worktree.checkout.previous_id or "")
        with self._around.waiting():
            self.sandbox.disarm()
            if previous and previous.branch:
                earlier = Worktree(worktree.clone, previous)
                files = earlier.snapshot() if earlier.exists else start
            worktree.move_to(start, files)

    def host_command(self) -> AbstractContextManager[None]:
        """Around `setup`, a verification or a check."""
        own = self._own
        return own.noting_leftovers() if own and own.checkout.branch else nullcontext()

    def seal(self, notes: str) -> sealing.Seal | sealing.Objection | None:
        """Call it when the last step's checks have passed. None if there is nothing to store."""
        if not (self._own and self._own.checkout.branch):
            return None
        with self._around.waiting():
            self.sandbox.disarm()
            return sealing.seal(self._own, self._request, notes, self._around.masker)

    @property
    def material(self) -> dict[str, str]:
        """File name to text, beside the request's own."""
        request, around = self._request, self._around
        number = item_number(request.origin, request.context)
        with around.store.reading() as db:
            earlier = reviews.posted(db, request.trigger_id or "", number) if number else []
        material = {}
        if earlier:
            listed = (f"- {f.severity}, {f.place or 'in general'}: {f.summary}" for f in earlier)
            heading = "Findings that earlier reviews of this change have posted:"
            material["earlier-findings.md"] = "\n".join([heading, *listed])
        with around.waiting():
            if self._worktree and (diff := _proposed_diff(self._worktree)):
                material["change.diff"] = diff
        return material

    def put_material(self, name: str, text: str) -> Path:
        """A file that the agent can read, and cannot change."""
        path = Scratch.open(self.scratch, self.sandbox.workspace).output / name.replace("/", "_")
        with open(path, "w", encoding="utf-8", opener=private_opener) as file:
            file.write(self.sandbox.masker.json(text))
        return path


def _proposed_diff(worktree: Worktree) -> str:
    """Empty unless the run starts from a pull's head."""
    checkout = worktree.checkout
    if checkout.start == checkout.base:
        return ""
    changes = Changes.proposed(worktree.clone.git, checkout.base, checkout.start)
    heading = f"Base: {changes.old} (on {checkout.base_branch})\nHead: {checkout.start}"
    return f"{heading}\n\n{head_and_tail(changes.patch(), LONGEST_DIFF)}\n"
