"""`WorkspaceSpec`: what a workspace is opened with, here or on a worker."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from workrail_actors.domain.run_settings import SandboxOptions, Service
from workrail_actors.workspace.git.clone import CloneSpec


@dataclass(frozen=True, slots=True)
class WorkspaceSpec:
    """Where a run works, and within which bounds. A run and its children have the same one."""

    folder: Path
    scratch: Path
    sandbox: SandboxOptions
    protected: tuple[Path, ...]  # files that configure runs, which no run may change
    secret_files: tuple[Path, ...]  # closed even under a folder that is open
    clone: CloneSpec | None = None  # None for a run that works in place
    checkout: Path | None = None  # the user's, which a run with a clone must not see
    env: Mapping[str, str] = field(default_factory=dict)
    services: tuple[Service, ...] = ()
    fixed_paths: bool = False  # whether the sandbox shows the clone at `FIXED_WORKSPACE`
