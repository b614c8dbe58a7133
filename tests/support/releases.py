"""Released versions of the product, taken from git history so that tests can run them."""

import subprocess
import sys
from pathlib import Path

from tests.support.waiting import lacking

# Add each release's commit here. The upgrade test then covers the state that it writes.
# Releases run in today's virtual environment: if the product drops a dependency that one of them
# imports, move it to the `dev` extra.
RELEASES = ["09dd4e8"]
_PROJECT = Path(__file__).parents[2]
# Today's code is installed in the same Python, so each process checks which one it imported.
_LAUNCHER = """
import sys
sys.path.insert(0, {folder!r})
import workrail_actors.cli.{program} as program
assert program.__file__.startswith({folder!r}), f"not the released code: {{program.__file__}}"
program.main()
"""


class Release:
    """One commit, unpacked into `folder`. `worktrain` and `workrail` are its command lines."""

    def __init__(self, commit, folder):
        archive = subprocess.run(
            ["git", "archive", commit, "workrail_actors"], cwd=_PROJECT, capture_output=True
        )
        if archive.returncode:
            lacking(
                f"git cannot read the released commit {commit}: {archive.stderr.decode().strip()}. "
                "Use a clone with the whole history (git fetch --unshallow)."
            )
        folder.mkdir()
        subprocess.run(["tar", "-x"], cwd=folder, input=archive.stdout, check=True)
        self.worktrain = _command(folder, "worktrain")
        self.workrail = _command(folder, "workrail")


def _command(folder, program):
    return [sys.executable, "-P", "-c", _LAUNCHER.format(folder=f"{folder}/", program=program)]
