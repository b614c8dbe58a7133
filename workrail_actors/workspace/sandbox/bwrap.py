"""The bubblewrap backend: each sandbox has its own mount, process and network namespaces."""

import errno
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from workrail_actors.workspace.sandbox import bpf
from workrail_actors.workspace.sandbox.bounds import NOBODY, ROOT, Access, Bounds, PathRule
from workrail_actors.workspace.sandbox.launcher import Launch

_ISOLATION = (
    "--unshare-all",
    "--unshare-user",
    "--die-with-parent",
    "--as-pid-1",
    "--cap-drop",
    "ALL",  # otherwise a command run by root keeps root's capabilities
    "--disable-userns",  # from a namespace of its own, a command could rename a read-only mount
)
# The shell is process 1: it reaps orphans, no command can signal it, and when it exits the kernel
# kills every other process in the sandbox. It runs from a copy that nobody may read. The kernel
# lets no command trace such a process or its forks, nor open their memory or descriptors.
_SHELL_COPY = "/dev/.worktrain/bash"
# add_key, request_key and keyctl, by the kernel's AUDIT_ARCH value.
_KEYRING_CALLS = {
    0xC000003E: (248, 249, 250, 0x400000F8, 0x400000F9, 0x400000FA),  # x86-64 and x32
    0x40000003: (286, 287, 288),  # x86
    0xC00000B7: (217, 218, 219),  # 64-bit Arm
    0x40000028: (309, 310, 311),  # 32-bit Arm
}


@dataclass(frozen=True, slots=True)
class Bubblewrap:
    """The preferred backend on Linux. `program` is the path of `bwrap`."""

    program: str
    name = "bwrap"
    mounts = True

    def launch(self, bounds: Bounds, argv: list[str], cwd: Path) -> Launch:
        network = ["--share-net"] if bounds.network else []
        user = ["--uid", str(NOBODY), "--gid", str(NOBODY)] if os.geteuid() == 0 else []
        shell = os.open(argv[0], os.O_RDONLY)
        copy = ["--perms", "0111", "--ro-bind-data", str(shell), _SHELL_COPY]
        seccomp, writer = os.pipe()
        os.write(writer, _keyring_filter())
        os.close(writer)
        options = [*_ISOLATION, *network, *user, *_file_system(bounds), *copy, "--chdir", str(cwd)]
        command = [self.program, "--seccomp", str(seccomp), *options, "--", _SHELL_COPY, *argv[1:]]
        return Launch(command, [shell, seccomp], mounts=True, user_namespace=True)


def _keyring_filter() -> bytes:
    """A seccomp program that refuses the kernel's keyrings, which no namespace separates."""
    program = []
    for architecture, numbers in _KEYRING_CALLS.items():
        for number in numbers:
            program += [
                (bpf.LOAD, 0, 0, bpf.ARCHITECTURE_AT),
                (bpf.IF_EQUAL, 0, 3, architecture),
                (bpf.LOAD, 0, 0, bpf.NUMBER_AT),
                (bpf.IF_EQUAL, 0, 1, number),
                bpf.fail(errno.ENOSYS),
            ]
    return bpf.assemble([*program, bpf.ALLOW])


def _file_system(bounds: Bounds) -> Iterator[str]:
    """The `bwrap` options that build the file system which `bounds` describes."""
    yield from ("--proc", "/proc", "--dev", "/dev")
    hidden_folders = [ROOT]
    for rule in bounds.mounts():
        if rule.access:
            yield from _bind(rule)
        elif rule.on_host.is_dir():
            hidden_folders.append(rule.path)
            yield from ("--tmpfs", str(rule.path))
        else:
            yield from ("--ro-bind", os.devnull, str(rule.path))
    for link in bounds.aliases:
        if not bounds.access(link):
            yield from ("--symlink", str(link.readlink()), str(link))
    for folder in hidden_folders:
        yield from ("--remount-ro", str(folder))


def _bind(rule: PathRule) -> tuple[str, str, str]:
    option = "--bind" if rule.access is Access.WRITE else "--ro-bind"
    return option, str(rule.on_host), str(rule.path)
