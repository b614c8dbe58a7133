"""Where a run works: its workspace, behind its sandbox, and its own folder."""

from dataclasses import dataclass, field
from pathlib import Path

from workrail_actors.agent.instructions import default_soul_file
from workrail_actors.agent.surroundings import Surroundings
from workrail_actors.errors import UserError
from workrail_actors.private import private_folder, private_opener
from workrail_actors.settings import Settings
from workrail_actors.store.runs import Run
from workrail_actors.triggers.request import Request
from workrail_actors.workspace.sandbox import Sandbox
from workrail_actors.workspace.scratch import Scratch


@dataclass(frozen=True, slots=True)
class Workplace:
    sandbox: Sandbox
    scratch: Path
    material: dict[str, str] = field(default_factory=dict)  # beside the request's own

    def put_material(self, name: str, text: str) -> Path:
        """A file that the agent can read, and cannot change."""
        path = Scratch.open(self.scratch, self.sandbox.workspace).output / name.replace("/", "_")
        with open(path, "w", encoding="utf-8", opener=private_opener) as file:
            file.write(self.sandbox.masker.json(text))
        return path


def scratch_folders(settings: Settings) -> Path:
    """Holds one folder for each unfinished root run, named by its id."""
    return settings.home / "runs"


def open_workplace(run: Run, request: Request, around: Surroundings) -> Workplace:
    """Raises NoSandbox, or another UserError if the run cannot work there."""
    settings = request.settings
    if not settings.workspace_path.is_dir():
        raise UserError(f"The workspace {settings.workspace_path} is gone. Restore it, and retry.")
    scratch = private_folder(scratch_folders(around.settings)) / run.root_id
    soul = settings.soul_file or default_soul_file(around.settings)
    sandbox = Sandbox(
        None if settings.sandbox.off else around.sandbox_backend(),
        settings.sandbox,
        workspace=settings.workspace_path,
        scratch=scratch,
        settings=around.settings,
        masker=around.masker,
        protected=[*around.protected, soul],
    )
    return Workplace(sandbox, scratch)
