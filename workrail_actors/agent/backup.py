"""Backing up the user's uncommitted work before a run works in place, and telling the agent."""

from functools import partial

from workrail_actors.agent.context import AgentContext
from workrail_actors.agent.prompt import untrusted
from workrail_actors.domain.request import Request
from workrail_actors.errors import UserError, raise_if_host_fault
from workrail_actors.store import backups, transcripts
from workrail_actors.store.database import retry_write
from workrail_actors.store.runs import Run
from workrail_actors.text import some_of
from workrail_actors.workspace.git import backup
from workrail_actors.workspace.sandbox.bounds import real


def back_up(run: Run, request: Request, ctx: AgentContext) -> None:
    """Make the backup, if this is the start of a root run in place. Raises UserError."""
    if not (folder := request.in_place_folder) or run.parent_id:
        return
    with ctx.store.reading() as db:
        earlier, state = backups.get(db, run.id), transcripts.loop_state(db, run.id)
    # A run can be parked for hours before its first reply, as at the daily cap, while the user
    # works on. It has changed nothing yet, so its backup is made again.
    has_only_waited = state.conversation and not (run.turns or request.settings.setup)
    if (earlier or run.started_at is not None) and not has_only_waited:
        return
    workspace, settings = real(folder), ctx.settings
    # The run can read the repository's objects, so the daemon's secrets must stay out of them.
    hidden = [real(settings.home), real(settings.data_dir)]
    ref = f"refs/worktrain/before/{run.id}"
    with ctx.waiting():
        try:
            saved = backup.save(workspace, ref, hidden, settings, ctx.cancel)
            if earlier and not saved:
                backup.drop(earlier, settings, ctx.cancel)
        except (UserError, OSError) as error:
            raise_if_host_fault(error)
            raise UserError(
                f"The uncommitted work in {workspace} cannot be backed up, so the run did not "
                f"start: {error}. Fix that, or have git ignore the file, and retry."
            ) from error
        if saved or earlier:
            put = partial(backups.put, run_id=run.id, backup=saved)
            retry_write(partial(ctx.store.write, put), ctx.cancel.wait)


def whose_work(run: Run, ctx: AgentContext) -> str:
    """The part of the first message that names the user's uncommitted files. Empty if none."""
    with ctx.store.reading() as db:
        saved = backups.get(db, run.root_id)
    if not saved:
        return ""
    return (
        "# The operator's uncommitted work\n"
        "You work in the operator's own folder. These files had uncommitted changes before this "
        "run, and the changes are theirs. Edit them only as the goal needs, and never discard "
        "them, as `git checkout`, `restore`, `reset --hard`, `clean` and `stash` would.\n"
        f"{untrusted('files', some_of(saved.files))}"
    )
