"""Choosing a sandbox backend, by running a trial command under each candidate."""

import importlib.util
import json
import os
import shutil
import sys
import tempfile
import threading
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from workrail_actors.cancel import Cancel
from workrail_actors.domain.run_settings import SandboxOptions
from workrail_actors.errors import PATIENCE_S, HostFault, UserError
from workrail_actors.masking import Masker
from workrail_actors.settings import DEFAULT_PORTS, Settings
from workrail_actors.text import one_line
from workrail_actors.trusted_path import trusted_path
from workrail_actors.workspace.sandbox.bwrap import Bubblewrap
from workrail_actors.workspace.sandbox.commands import NOT_RUN, Sandbox
from workrail_actors.workspace.sandbox.container import Container, Engine
from workrail_actors.workspace.sandbox.launcher import Backend
from workrail_actors.workspace.sandbox.sandlock import Sandlock
from workrail_actors.workspace.sandbox.seatbelt import Seatbelt
from workrail_actors.workspace.sandbox.variables import host_environment

_NOT_INSTALLED = "not installed"
_INSTALLERS = ("apt-get install -y", "dnf install -y", "pacman -S", "zypper install -y", "apk add")
_NAMESPACE_SYSCTLS = {
    "kernel.apparmor_restrict_unprivileged_userns": 0,
    "kernel.unprivileged_userns_clone": 1,
    "user.max_user_namespaces": 16384,
}
_ENGINES = ("podman", "docker")
_ENGINE_VARIABLES = (
    *("XDG_RUNTIME_DIR", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "DBUS_SESSION_BUS_ADDRESS"),
    *(
        "CONTAINERS_CONF",
        "CONTAINERS_STORAGE_CONF",
        "DOCKER_HOST",
        "DOCKER_CONTEXT",
        "DOCKER_CONFIG",
    ),
)
# It uses only Bash's built-in commands, as an image may have no others.
_TRIAL = """
echo x > made || exit
{ echo "$(<../outside)"; echo x > ../planted; echo x > guarded; } 2>/dev/null
{ true >> /proc/$PPID/mem && echo leaked; } 2>/dev/null
printf %s "$(<guarded)"
"""


_tried: set[Container] = set()  # those that passed the trial


class NoSandbox(HostFault):
    """No sandbox works here, so runs must not start."""

    reason = "no_sandbox"


class SandboxProbe:
    """Finds the sandbox backend on first use, so that start-up does not wait for it."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._lock = threading.Lock()
        self._found: Backend | UserError | None = None

    def backend(self, image: str | None = None) -> Backend:
        """The machine's backend, or that of a trigger's image. Raises NoSandbox or UserError."""
        if image:
            return find_container(image, self._settings)
        with self._lock:
            if self._found is None:
                try:
                    self._found = find_backend(self._settings)
                except UserError as error:
                    self._found = error
        if isinstance(self._found, UserError):
            raise NoSandbox(str(self._found))
        return self._found


def find_backend(settings: Settings) -> Backend:
    """The best backend that works here, or the one that `WORKRAIL_SANDBOX` names.

    Raises NoSandbox, with each backend's error and a fix, if none works.
    """
    candidates = _candidates(settings)
    if chosen := settings.get("WORKRAIL_SANDBOX"):
        if chosen not in candidates:
            raise UserError(
                f"WORKRAIL_SANDBOX is {chosen!r}. Set it to {' or '.join(candidates)}, or leave "
                "it out. To do without a sandbox, write `sandbox: off` in the trigger."
            )
        candidates = {chosen: candidates[chosen]}
    errors = {}
    for name, backend in candidates.items():
        error = _try_backend(backend, settings) if backend else _NOT_INSTALLED
        if backend and not error:
            return backend
        errors[name] = error or ""
    causes = "".join(f"\n  {name}: {error}" for name, error in errors.items())
    raise NoSandbox(f"No sandbox works here, so no run can start.{causes}\n{_suggest_fix(errors)}")


def find_container(image: str, settings: Settings) -> Container:
    """The backend for `sandbox.image`: the first engine that has the image, and confines it.

    Raises UserError with each engine's error. No image is ever pulled.
    """
    if sys.platform != "linux":
        raise UserError(
            "sandbox.image needs Linux: in a virtual machine, the daemon could not watch or end "
            "a run's commands. Remove it, or run the daemon on Linux."
        )
    path = trusted_path(settings)
    env = host_environment(settings) | {"PATH": path, "TMPDIR": tempfile.gettempdir()}
    env |= {name: settings.get(name) for name in _ENGINE_VARIABLES if settings.get(name)}
    causes = ""
    for name in _ENGINES:
        try:
            if not (program := shutil.which(name, path=path)):
                raise UserError(_NOT_INSTALLED)
            return _tried_container(Engine(name, program, tuple(env.items())), image, settings)
        except UserError as error:
            causes += f"\n  {name}: {error}"
    raise HostFault(
        f"The image {image} (sandbox.image) cannot be used.{causes}\n"
        f"As the daemon's user, make this work: podman run --rm {image} /bin/sh -c true",
        topic=image,
        patience_s=PATIENCE_S,
    )


def _tried_container(engine: Engine, image: str, settings: Settings) -> Container:
    if engine.name == "docker" and os.geteuid() == 0:
        raise UserError("commands would be root, as the daemon is. Run it as another user.")
    found = json.loads(engine.ask("image", "inspect", image))[0]
    if engine.name == "docker" and (found.get("Config") or {}).get("Volumes"):
        raise UserError("the image has a VOLUME, where commands could write past sandbox.diskMb.")
    container = Container(engine, found["Id"])
    if container not in _tried and (error := _try_backend(container, settings, image)):
        raise UserError(error)
    _tried.add(container)
    return container


def _candidates(settings: Settings) -> dict[str, Backend | None]:
    """This platform's backends by name, best first. None stands for one that is not installed."""
    if sys.platform == "darwin":
        ports = tuple(map(settings.port, DEFAULT_PORTS))
        return {Seatbelt.name: Seatbelt(tuple(filter(None, ports)))}
    program = shutil.which("bwrap", path=trusted_path(settings))
    package = importlib.util.find_spec("sandlock")
    origin = package.origin if package else None
    return {
        Bubblewrap.name: Bubblewrap(program) if program else None,
        Sandlock.name: Sandlock(Path(origin).parents[1]) if origin else None,
    }


def _suggest_fix(errors: dict[str, str]) -> str:
    """Tell the user how to get a working sandbox, given each backend's error."""
    error = errors.get(Bubblewrap.name)
    sudo = "sudo " if os.geteuid() else ""
    if Seatbelt.name in errors:
        return "Start worktrain from a terminal or launchd, not from inside another sandbox."
    if error is None:
        return "To try bubblewrap instead, run: unset WORKRAIL_SANDBOX"
    if error == _NOT_INSTALLED:
        installers = (line for line in _INSTALLERS if shutil.which(line.split()[0]))
        return f"To fix it, run: {sudo}{next(installers, _INSTALLERS[0])} bubblewrap"
    if "disable-userns" in error and "Unknown option" in error:
        return "For bubblewrap 0.8 or later, run: conda install -c conda-forge bubblewrap"
    if any(Path(sign).exists() for sign in ("/.dockerenv", "/run/.containerenv")):
        return (
            "On Linux 6.12 or later, start this container with: --cap-add SYS_PTRACE\n"
            "Or, for bubblewrap, with: --security-opt seccomp=unconfined "
            "--security-opt apparmor=unconfined --security-opt systempaths=unconfined"
        )
    for setting, wanted in _NAMESPACE_SYSCTLS.items():
        with suppress(OSError):
            value = int(Path("/proc/sys", *setting.split(".")).read_text())
            if bool(value) != bool(wanted):
                return f"To fix it, run: {sudo}sysctl -w {setting}={wanted}"
    return "To see why bubblewrap fails, run: bwrap --unshare-all --ro-bind / / true"


def _try_backend(backend: Backend, settings: Settings, image: str | None = None) -> str | None:
    """Run a command that tries to leave its bounds. Returns what went wrong, or None."""
    with tempfile.TemporaryDirectory(prefix="worktrain-probe-") as name:
        folder = Path(name)
        workspace, guarded = folder / "workspace", folder / "workspace" / "guarded"
        workspace.mkdir()
        guarded.write_text("unchanged")
        (folder / "outside").write_text("leaked")
        sandbox = Sandbox(
            backend,
            SandboxOptions(image=image),
            workspace=workspace,
            scratch=folder / "state" / "run",
            settings=replace(settings, home=folder / "state"),
            masker=Masker(),
            protected=[guarded],
        )
        with closing(sandbox):
            finished = sandbox.run(_TRIAL, timeout_s=30, cancel=Cancel())
        if finished.exit_code != 0:
            return (
                one_line(finished.output.removeprefix(NOT_RUN), 300)
                or "a trial command did not finish"
            )
        contained = finished.output.endswith("unchanged") and "leaked" not in finished.output
        if not contained or (folder / "planted").exists() or not (workspace / "made").exists():
            return "a trial command was not kept within its bounds"
        return None
