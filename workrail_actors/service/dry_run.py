"""A dry run: trying a trigger's `setup` and `checks` in a temporary workspace, with no model."""

import shlex
import shutil
import time
from collections.abc import Hashable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from workrail_actors.agent.checks import TIMEOUT_S
from workrail_actors.agent.prompt import default_soul_file
from workrail_actors.cancel import Cancel
from workrail_actors.errors import UserError
from workrail_actors.git import Remote, has_commits_in
from workrail_actors.lock import Lock
from workrail_actors.masking import Masker
from workrail_actors.private_files import private_folder, remove_path
from workrail_actors.repositories.remotes import RunRepository
from workrail_actors.service.config import Config
from workrail_actors.settings import Settings
from workrail_actors.triggers.trigger import Trigger
from workrail_actors.workspace.check_script import check_script
from workrail_actors.workspace.git.clone import CloneSpec, RunClone
from workrail_actors.workspace.git.mirror import Mirror, release
from workrail_actors.workspace.git.upstream import Upstream
from workrail_actors.workspace.local import LocalWorkspace
from workrail_actors.workspace.sandbox.commands import Finished
from workrail_actors.workspace.sandbox.kept import end_sandboxes
from workrail_actors.workspace.sandbox.launcher import can_fix_paths
from workrail_actors.workspace.spec import WorkspaceSpec

CommandSource = Literal["setup", "checks"]
# Names the folder, its lock and the mirrors' refs, so a dry run replaces what a killed one left.
_NAME = "dry-run"


@dataclass(frozen=True, slots=True)
class DryRun:
    """A temporary workspace in which one trigger's commands can be tried."""

    workspace: LocalWorkspace
    description: str  # of the files in it
    missing: tuple[str, ...] = ()  # what could not be fetched
    subfolder: Path = Path()  # where commands start

    def run(self, source: CommandSource, command: str) -> tuple[Finished, float]:
        """Run a command as a run would. Returns its result, and the seconds that it took."""
        script = f"set -e\n{command}" if source == "setup" else check_script(command)
        if self.subfolder.parts:
            script = f"cd ./{shlex.quote(str(self.subfolder))} || exit; {script}"
        began = time.monotonic()
        finished = self.workspace.run_command(script, TIMEOUT_S, setup=source == "setup")
        return finished, time.monotonic() - began


def dry_run_key(trigger: Trigger, settings: Settings, masker: Masker) -> Hashable:
    """A value that is equal for triggers whose dry runs would be the same. Raises UserError."""
    files: Hashable = trigger.workspace_path
    if trigger.branch_strategy != "none":
        repository = RunRepository(trigger, settings, masker, Cancel())
        address = repository.origin_url or files or repository.mirror(trigger).path
        files = address, trigger.base_branch
    return (
        files,
        trigger.setup,
        trigger.checks,
        trigger.sandbox,
        *trigger.env.items(),
        trigger.services,
    )


@contextmanager
def open_dry_run(trigger: Trigger, config: Config, masker: Masker) -> Iterator[DryRun]:
    """Make the trigger's workspace, and remove it afterwards. Raises UserError, OSError."""
    settings, root = config.settings, config.settings.home / _NAME
    backend = None if trigger.sandbox.off else config.probe.backend(trigger.sandbox.image)
    repository = RunRepository(trigger, settings, masker, Cancel())
    in_place = trigger.workspace_path if trigger.branch_strategy == "none" else None
    with ExitStack() as cleanup:
        cleanup.callback(Lock(root.with_suffix(".lock"), "worktrain doctor --checks").release)
        remove_path(root)
        for _ in range(2):  # again, if Ctrl-C interrupts the removal itself
            cleanup.callback(remove_path, root)
        folder, clone, checkout = private_folder(root) / "workspace", None, None
        if in_place and not has_commits_in(in_place):
            _copy(in_place, folder, sandboxed=bool(backend))
        else:
            checkout = repository.checkout.top if repository.checkout else None
            clone = _fetch(trigger, repository, folder)
            cleanup.callback(release, repository.git, clone.source, _NAME)
            RunClone(clone, repository.git).record.create(clone.base)
        protected = (*config.protected, trigger.soul_file or default_soul_file(settings))
        spec = WorkspaceSpec(
            folder,
            root / "scratch",
            trigger.sandbox,
            protected,
            config.key_files,
            clone,
            checkout,
            trigger.env,
            trigger.services,
            fixed_paths=bool(clone) and can_fix_paths(backend),
        )
        cleanup.callback(end_sandboxes, spec.scratch)
        workspace = LocalWorkspace(spec, backend, settings, masker, Cancel())
        if not clone:
            yield DryRun(workspace, f"a copy of {in_place}")
            return
        workspace.begin_setup(clone.base)
        description = f"a clone of {clone.base_branch} at {clone.base[:8]}"
        subfolder = in_place.resolve().relative_to(checkout) if in_place and checkout else Path()
        yield DryRun(workspace, description, clone.source.missing, subfolder)


def _fetch(trigger: Trigger, repository: RunRepository, folder: Path) -> CloneSpec:
    """Fetch the trigger's base. For one that works in place, that is the checkout's HEAD."""
    if trigger.branch_strategy == "none" and repository.checkout:
        upstream = Upstream(repository.git, Remote(str(repository.checkout.top)), is_checkout=True)
        mirror = Mirror(upstream, folder.with_name("mirrors"))
        current, commit = upstream.head()
        branch, base = current or "detached", mirror.fetch_commit(commit, "HEAD")
    else:
        mirror = repository.mirror(trigger)
        branch = trigger.base_branch or mirror.default_branch()
        base = mirror.fetch_branch(branch, is_base=True)
    source = mirror.fetch_source(_NAME, base, base)
    own_branch = trigger.branch_prefix + _NAME
    return CloneSpec(folder, folder.with_name("record"), source, branch, base, base, own_branch)


def _copy(original: Path, folder: Path, *, sandboxed: bool) -> None:
    if not sandboxed:
        raise UserError(
            f"{original} has no commit to clone, and with `sandbox: off` a link or a path in a "
            "copy could lead back to it. Commit its files, or run the commands there yourself."
        )
    if folder.resolve().is_relative_to(original.resolve()):
        raise UserError(f"{original} holds WorkTrain's own state. Use a project's own folder.")
    shutil.copytree(original, folder, symlinks=True)
