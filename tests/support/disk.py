"""A small disk that a test can fill, and damage to a database."""

import os
import sqlite3
import subprocess
from contextlib import closing, suppress

import pytest

MB = 1 << 20


class SmallDisk:
    """A tmpfs under the site's whole state folder. It takes the right to mount, or skips."""

    def __init__(self, site, size_mb=64):
        self.folder, before = site.state, site.state.rename(site.root / "state-before")
        self.folder.mkdir()
        command = ["mount", "-t", "tmpfs", "-o", f"size={size_mb}m,mode=700", "test", self.folder]
        if subprocess.run(command, capture_output=True).returncode:
            pytest.skip("this user may not mount a tmpfs")
        site.cleanup.callback(subprocess.run, ["umount", "--lazy", self.folder], check=True)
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
