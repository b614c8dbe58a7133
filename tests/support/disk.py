"""A small disk that a test can fill, and damage to a database."""

import os
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing, suppress
from functools import cache

import pytest

from tests.support.waiting import lacking

MB = 1 << 20
_UNSHARE = ["unshare", "--map-root-user", "--mount"]


@cache
def _may_mount(*prefix):
    with tempfile.TemporaryDirectory() as folder, suppress(FileNotFoundError):
        command = [*prefix, "sh", "-c", 'mount -t tmpfs test "$0" && umount "$0"', folder]
        return subprocess.run(command, capture_output=True).returncode == 0
    return False


def run_where_it_may_mount(item):
    """If this user may not mount, run the test in a user namespace, and return True."""
    if _may_mount():
        return None
    if sys.platform != "linux":
        pytest.skip("only Linux has tmpfs")
    if not _may_mount(*_UNSHARE):
        lacking("this user may not mount a tmpfs, even in a user namespace")
    with tempfile.TemporaryDirectory() as folder:
        command = [*_UNSHARE, sys.executable, "-m", "pytest", f"--basetemp={folder}", item.nodeid]
        done = subprocess.run(command, cwd=item.config.rootpath, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return True


def mount_small_disk(site, folder, size_mb=64):
    """Its test needs the mark `mounts`."""
    command = ["mount", "-t", "tmpfs", "-o", f"size={size_mb}m,mode=700", "test", folder]
    subprocess.run(command, check=True)
    site.cleanup.callback(subprocess.run, ["umount", "--lazy", folder], check=True)


class SmallDisk:
    """A tmpfs under the site's whole state folder. Its test needs the mark `mounts`."""

    def __init__(self, site, size_mb=64):
        self.folder, before = site.state, site.state.rename(site.root / "state-before")
        self.folder.mkdir()
        mount_small_disk(site, self.folder, size_mb)
        subprocess.run(["cp", "-a", f"{before}/.", self.folder], check=True)
        self._filler = self.folder / "filler"

    def fill(self, leave_mb=0):
        disk = os.statvfs(self.folder)
        with self._filler.open("ab", buffering=0) as file, suppress(OSError):
            file.write(bytes(disk.f_bavail * disk.f_frsize - int(leave_mb * MB)))

    def free(self):
        self._filler.unlink(missing_ok=True)


def damage_table(database, table):
    """Overwrite the first page of a table, as a failing disk might."""
    with closing(sqlite3.connect(database)) as db:
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        [page] = db.execute("SELECT rootpage FROM sqlite_schema WHERE name = ?", [table]).fetchone()
        [size] = db.execute("PRAGMA page_size").fetchone()
    with database.open("r+b") as file:
        file.seek((page - 1) * size)
        file.write(b"\xa5" * size)
