"""Keeps closed paths closed when the host replaces them, for backends that work with mounts.

When a file is replaced, the kernel drops every mount over it, and a running command would see the
new file. So a read-only folder that holds a closed path is not mounted itself. Commands get a
stand-in for it, which nobody else changes, with the open entries mounted inside.
"""

import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

from workrail_actors.errors import UserError
from workrail_actors.workspace.sandbox.bounds import Access, Bounds, PathRule
from workrail_actors.workspace.sandbox.public_copy import public_copy
from workrail_actors.workspace.sandbox.system_files import ETC, is_private_system_file

MAX_MOUNTS = 1000  # bwrap takes 9,000 arguments, and each mount is slower than the last
_ETC_COPIES = Path("/run/worktrain-etc")


def with_lasting_covers(bounds: Bounds, storage: Path, cleanup: ExitStack) -> Bounds:
    """The same bounds, with stand-ins for the folders above closed paths, made in `storage`."""
    bounds = _with_public_etc(bounds, cleanup)
    folders = sorted({folder for rule in bounds.rules for folder in _folders_above(rule, bounds)})
    rules = {rule.path: rule for rule in bounds.rules}
    for folder in folders:
        stand_in = storage.joinpath(*folder.parts[1:])
        stand_in.mkdir(parents=True, exist_ok=True)
        entries = list(_fill(stand_in, folder, bounds))
        if len(entries) > MAX_MOUNTS:
            raise UserError(
                f"{folder} is readable, holds a closed path, and has over {MAX_MOUNTS:,} entries, "
                "too many to show one by one. Open only what the run needs, or move the key, "
                "checkout or state folder that is in it."
            )
        rules = {path: PathRule(path, Access.READ) for path in entries} | rules
        rules[folder] = replace(bounds.rule_for(folder), path=folder, stand_in=stand_in)
    return bounds.with_rules(rules.values())


def _with_public_etc(bounds: Bounds, cleanup: ExitStack) -> Bounds:
    """Root can read all of /etc. A shared copy is far quicker than a mount for each entry."""
    if os.geteuid() == 0 and bounds.access(ETC) is Access.READ:
        with suppress(OSError):  # /run may be read-only
            copy = cleanup.enter_context(public_copy(ETC, _ETC_COPIES))
            return bounds.with_rules([*bounds.rules, PathRule(ETC, Access.READ, copy)])
    return bounds


def _folders_above(rule: PathRule, bounds: Bounds) -> Iterator[Path]:
    """The read-only folders in which the host could replace what this rule covers."""

    def is_read_only(folder: Path) -> bool:
        outer = bounds.rule_for(folder)
        return outer.access is Access.READ and not outer.live and not outer.stand_in

    if rule.access is Access.NONE or rule.stand_in:
        yield from filter(os.path.isdir, takewhile(is_read_only, rule.path.parents))


def _fill(stand_in: Path, folder: Path, bounds: Bounds) -> Iterator[Path]:
    """Give the stand-in the folder's entries, and yield those that have to be mounted."""
    named = {rule.path for rule in bounds.rules if rule.path.parent == folder}
    listed = set(folder.iterdir()) if os.access(folder, os.R_OK) else set()
    for path in named | listed:
        entry = stand_in / path.name
        with suppress(FileNotFoundError, PermissionError):
            status = path.lstat()
            if stat.S_ISLNK(status.st_mode):
                entry.symlink_to(path.readlink())
            elif path in named or not is_private_system_file(path, status):
                entry.mkdir() if stat.S_ISDIR(status.st_mode) else entry.touch()
                yield path
