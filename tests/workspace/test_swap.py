"""Wherever a crash cuts a swap of folders short, the agent gets its own back."""

import subprocess
import sys
from itertools import count

from workrail_actors.workspace.swap import FolderSwap

# Three swaps, of which the last reuses the first's folders. It dies before its Nth change on disk.
SWAPS = """
import os, sys
from pathlib import Path
from workrail_actors.workspace.swap import FolderSwap

root, left = Path(sys.argv[1]), int(sys.argv[2])

def die(event, _):
    global left
    if event in ("os.rename", "os.remove", "os.rmdir", "os.mkdir") and (left := left - 1) < 0:
        os._exit(9)

swap = FolderSwap(root / "work", root, root)
sys.addaudithook(die)
for key in "tree", None, "tree":
    with swap.swapped(key) as reused:
        for name in () if reused else ("work", "home", "tmp"):
            (root / name).mkdir()
            (root / name / "trial").touch()
        if key:
            swap.keep_as(key)
"""


def test_the_agents_folders_survive_a_crash_at_any_point(tmp_path):
    for point in count():
        folders = [tmp_path / str(point) / name for name in ("work", "home", "tmp")]
        for folder in folders:
            (folder / "agents").mkdir(parents=True)
        root = folders[0].parent

        swaps = subprocess.run([sys.executable, "-c", SWAPS, root, str(point)])
        FolderSwap(root / "work", root, root).recover()

        assert [[*folder.iterdir()] for folder in folders] == [[f / "agents"] for f in folders]
        if swaps.returncode != 9:
            break
    assert (swaps.returncode, point > 30) == (0, True)
