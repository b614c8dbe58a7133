"""The backend for `sandbox.image`: each sandbox is a container of podman or Docker.

The daemon finds, measures and ends a container's processes through /proc, and reads their output
from named pipes. So the engine has to run on this machine's own kernel.
"""

import json
import os
import re
import resource
import secrets
import shlex
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from workrail_actors.errors import UserError
from workrail_actors.text import one_line
from workrail_actors.workspace.sandbox import processes
from workrail_actors.workspace.sandbox.bounds import NOBODY, ROOT, Access, Bounds, real
from workrail_actors.workspace.sandbox.launcher import Launch

_ENGINE_WAIT_S = 60
_ISOLATION = (
    *("--rm", "--interactive", "--pull=never", "--log-driver=none", "--no-healthcheck"),
    *("--read-only", "--init=false", "--ipc=private", "--cap-drop=ALL", "--pids-limit=-1"),
    *("--security-opt=no-new-privileges", "--security-opt=label=disable", "--oom-score-adj=500"),
)
_PODMAN_ISOLATION = (
    *("--pid=private", "--read-only-tmpfs=false", "--image-volume=ignore", "--systemd=false"),
    *("--env-host=false", "--http-proxy=false", "--default-mounts-file=/dev/null"),
)
# Docker would fill these from its client's settings, passwords included.
_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "FTP_PROXY", "ALL_PROXY", "NO_PROXY")
_UNUSED_IDS = 2_000_000_000  # where the image's users go on the host, if the daemon is root
_INHERITED_LIMITS = {
    "nofile": resource.RLIMIT_NOFILE,
    "nproc": resource.RLIMIT_NPROC,
    "locks": processes.RLIMIT_LOCKS,
}
_CLONE_NEWUSER = 0x10000000
_ENOSYS = 38


@dataclass(frozen=True, slots=True)
class Engine:
    """The podman or Docker client, and the variables that it needs."""

    name: str
    program: str
    env: tuple[tuple[str, str], ...]

    def ask(self, *arguments: str) -> str:
        """Run the client and return its output. Raises UserError with its message."""
        try:
            done = subprocess.run(
                [self.program, *arguments],
                env=dict(self.env),
                cwd=ROOT,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
                timeout=_ENGINE_WAIT_S,
                check=False,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise UserError(str(error)) from error
        if done.returncode:
            raise UserError(one_line(done.stderr, 300))
        return done.stdout.strip()


@dataclass(frozen=True, slots=True)
class Container:
    """Runs commands in one image, which is named by its id as a tag can move."""

    engine: Engine
    image_id: str
    mounts = True

    @property
    def name(self) -> str:
        return self.engine.name

    @property
    def has_user_namespace(self) -> bool:
        return self.name == "podman"

    def launch(self, bounds: Bounds, argv: list[str], cwd: Path) -> Launch:
        assert bounds.pipes
        folder, name = bounds.pipes, f"worktrain-{secrets.token_hex(8)}"
        (entrypoint, *arguments), interpreter = _lend_bash(Path(argv[0]), folder / "bash")
        (folder / "seccomp.json").write_text(_seccomp_profile(), encoding="ascii")
        options = [
            *_ISOLATION,
            *self._engine_options(),
            *_limit_options(),
            *_mount_options(bounds, folder / "closed"),
            f"--security-opt=seccomp={folder / 'seccomp.json'}",
            f"--network={'host' if bounds.network else 'none'}",
            f"--name={name}",
            "--workdir=/",
            f"--entrypoint={entrypoint}",
        ]
        # With -p, Bash reads no BASH_ENV and no functions from the image's variables.
        shell = [*arguments, *argv[1:], "-p"]
        return Launch(
            [self.engine.program, "run", *options, self.image_id, *shell],
            mounts=True,
            user_namespace=self.has_user_namespace,
            env=dict(self.engine.env),
            interpreter=str(interpreter),
            find_shell=partial(self._find_shell, name, bounds),
        )

    def _engine_options(self) -> list[str]:
        """On the host, commands are the daemon's user. Inside they are never root."""
        own = f"--user={os.geteuid()}:{os.getegid()}"
        if self.name == "docker":
            return [own, *(f"--env={n}" for name in _PROXIES for n in (name, name.lower()))]
        if os.geteuid():
            return [*_PODMAN_ISOLATION, own, "--userns=keep-id"]
        others = f"0:{_UNUSED_IDS}:{NOBODY}"
        return [
            *_PODMAN_ISOLATION,
            f"--user={NOBODY}:{NOBODY}",
            *(f"--uidmap={others}", f"--uidmap={NOBODY}:0:1"),
            *(f"--gidmap={others}", f"--gidmap={NOBODY}:{os.getegid()}:1"),
        ]

    def _find_shell(self, name: str, bounds: Bounds) -> int:
        """The container's first process, once the kernel confirms how it is confined."""
        pid = int(self.engine.ask("container", "inspect", "--format={{.State.Pid}}", name))
        if fault := next(_faults(pid, bounds), None):
            raise UserError(f"The container that {self.name} started cannot be used: {fault}.")
        return pid


def _faults(pid: int, bounds: Bounds) -> Iterator[str]:
    """How a started container falls short, as an engine's own settings can override options."""
    lines = (line.split() for line in processes.read(pid, "mountinfo").splitlines())
    writable = {_unescaped(fields[4]): fields[5].startswith(b"rw") for fields in lines}
    if bounds.pipes not in writable:
        yield "it runs in a virtual machine or on another host. Use an engine on this machine"
    for path in filter(writable.get, writable):
        is_kernels = path.parts[1:2] in (("dev",), ("proc",), ("sys",))
        access = bounds.access(path) or bounds.access(real(path))  # it may be an alias
        if access is Access.READ or (access is Access.NONE and not is_kernels):
            yield f"{path} is mounted writable in it"
    lines = (line.split() for line in processes.read(pid, "status").splitlines())
    status = {fields[0].decode(): fields[1:] for fields in lines}
    if set(map(int, status["Uid:"])) != {os.geteuid()}:
        yield "its user is not the daemon's, as with rootless Docker or userns-remap. Use podman"
    if status["NSpid:"][-1] != b"1":
        yield "it shares the host's processes"
    if int(status["CapBnd:"][0], 16) or status["NoNewPrivs:"] != [b"1"]:
        yield "it can gain privileges"
    if status["Seccomp:"] != [b"2"]:
        yield "it has no seccomp filter"


def _unescaped(field: bytes) -> Path:
    return Path(os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda m: bytes([int(m[1], 8)]), field)))


def _limit_options() -> Iterator[str]:
    for name, number in _INHERITED_LIMITS.items():
        soft, hard = resource.getrlimit(number)
        if name == "nproc":  # podman lowers its own limit to this, and may not raise it again
            most = int(Path("/proc/sys/kernel/pid_max").read_bytes())
            soft, hard = (n if 0 <= n < most else most for n in (soft, hard))
        yield f"--ulimit={name}={soft}:{hard}"


def _mount_options(bounds: Bounds, empty: Path) -> Iterator[str]:
    """The mounts that `bounds` describes. A closed path gets a stand-in below `empty`."""
    mounts: dict[Path, tuple[Path, Access]] = {}
    for rule in bounds.mounts():
        # The engine cannot make a mount point inside a read-only stand-in.
        stand_in = empty / rule.path.relative_to(ROOT)
        stand_in.parent.mkdir(parents=True, exist_ok=True)
        if rule.on_host.is_dir():
            stand_in.mkdir(exist_ok=True)
        else:
            stand_in.touch(0)
        mounts[rule.path] = rule.on_host if rule.access else stand_in, rule.access
    for link in (link for link in bounds.aliases if not bounds.access(link)):
        if bounds.rule_for(link).path != ROOT and any(map(link.is_relative_to, mounts)):
            stand_in = empty / link.relative_to(ROOT)
            stand_in.parent.mkdir(parents=True, exist_ok=True)
            stand_in.symlink_to(link.readlink())
        else:  # no symlink can be added to the image, so the same mounts go there too
            below = [path for path in mounts if path.is_relative_to(real(link))]
            mounts |= {link / path.relative_to(real(link)): mounts[path] for path in below}
    for path, (source, access) in mounts.items():
        if re.search(r'[,"\r\n]', f"{source}{path}"):
            raise UserError(
                f"{path} cannot be mounted in a container, as its path holds a comma, a double "
                "quote or a line break. Rename it."
            )
        mode = "" if access is Access.WRITE else ",readonly"
        yield f"--mount=type=bind,source={source},target={path}{mode}"


def _seccomp_profile() -> str:
    """Forbid user namespaces, from which a command could rename a read-only mount, and keyrings."""
    new_user = {"value": _CLONE_NEWUSER, "valueTwo": _CLONE_NEWUSER, "op": "SCMP_CMP_MASKED_EQ"}
    clone_flags = 1 if os.uname().machine.startswith("s390") else 0
    rules: list[dict[str, object]] = [
        {"names": ["unshare"], "args": [{"index": 0, **new_user}]},
        {"names": ["clone"], "args": [{"index": clone_flags, **new_user}]},
        # A filter cannot read the flags of clone3. With this error, libc uses clone instead.
        {"names": ["clone3", "add_key", "keyctl", "request_key"], "errnoRet": _ENOSYS},
    ]
    refused = [rule | {"action": "SCMP_ACT_ERRNO"} for rule in rules]
    return json.dumps({"defaultAction": "SCMP_ACT_ALLOW", "syscalls": refused})


def _lend_bash(bash: Path, folder: Path) -> tuple[list[str], Path]:
    """Copy the host's Bash and its libraries, so that the image needs only /bin/sh.

    Returns how to start the sandbox's shell, and a script that runs a command with the image's
    Bash or else with this one. The shell starts from a file that nobody may read, so the kernel
    lets no command trace it.
    """
    loader, libraries = _linked_files(bash)
    folder.mkdir()
    for file in (bash, loader, *libraries):
        shutil.copy(file, folder)
    unreadable, script = folder / "shell", folder / "run"
    shutil.copy(loader, unreadable)
    unreadable.chmod(0o111)
    arguments = ["--library-path", str(folder), str(folder / bash.name)]
    lent = shlex.join([str(folder / loader.name), *arguments])
    script.write_text(
        f'#!/bin/sh\n[ -x /bin/bash ] && exec /bin/bash "$@"\nexec {lent} "$@" bash\n',
        encoding="utf-8",
    )
    script.chmod(0o555)
    return [str(unreadable), *arguments], script


@cache
def _linked_files(program: Path) -> tuple[Path, Sequence[Path]]:
    """The dynamic loader and the libraries of a program."""
    env = {"PATH": os.defpath}
    listing = subprocess.run(["ldd", program], env=env, capture_output=True, text=True, check=False)
    loader = re.search(r"^\s*(/\S+)", listing.stdout, re.MULTILINE)
    if not loader:
        raise UserError(f"`ldd {program}` names no loader, so Bash cannot be put in a container.")
    return Path(loader[1]), [Path(name) for name in re.findall(r"=> (/\S+)", listing.stdout)]
