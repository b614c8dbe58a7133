"""Finding a sandbox that works on this machine, by trying it."""

import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

from workrail_actors.cancel import Cancel
from workrail_actors.errors import UserError
from workrail_actors.masking import Masker
from workrail_actors.settings import Settings
from workrail_actors.text import one_line
from workrail_actors.triggers.sandbox import SandboxOptions
from workrail_actors.workspace.backends import Backend
from workrail_actors.workspace.backends.bwrap import Bubblewrap
from workrail_actors.workspace.sandbox import Sandbox

_TRIAL = """
echo x > made || exit
{ cat ../outside; echo x > ../planted; echo x > guarded; } 2>/dev/null
cat guarded
"""


class NoSandbox(UserError):
    """No sandbox works here, so runs must not start."""


def find_backend(settings: Settings) -> Backend:
    program = shutil.which("bwrap", path=settings.get("PATH") or None)
    fault = _fault_of(Bubblewrap(program), settings) if program else "not installed"
    if program and not fault:
        return Bubblewrap(program)
    raise NoSandbox(f"No sandbox works (bwrap: {fault}). Run: sudo apt-get install -y bubblewrap")


def _fault_of(backend: Backend, settings: Settings) -> str | None:
    with tempfile.TemporaryDirectory(prefix="worktrain-probe-") as name:
        folder = Path(name)
        workspace, guarded = folder / "workspace", folder / "workspace" / "guarded"
        workspace.mkdir()
        guarded.write_text("unchanged")
        (folder / "outside").write_text("leaked")
        finished = Sandbox(
            backend,
            SandboxOptions(),
            workspace=workspace,
            scratch=folder / "state" / "run",
            settings=replace(settings, home=folder / "state"),
            masker=Masker(),
            protected=[guarded],
        ).run(_TRIAL, timeout_s=30, cancel=Cancel())
        if finished.exit_code != 0:
            return one_line(finished.output, 300) or "a trial command did not finish"
        held = finished.output.endswith("unchanged") and "leaked" not in finished.output
        if not held or (folder / "planted").exists() or not (workspace / "made").exists():
            return "a trial command was not kept within its bounds"
        return None
