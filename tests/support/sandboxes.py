"""Real sandboxes on a test host: an operator's home, state and workspace in a temporary folder."""

import functools
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.containers import IMAGE, WHOLE_SUITE, engine_env
from tests.support.waiting import lacking
from workrail_actors.cancel import Cancel
from workrail_actors.domain.run_settings import SandboxOptions
from workrail_actors.errors import UserError
from workrail_actors.masking import Masker
from workrail_actors.settings import load_settings
from workrail_actors.workspace.sandbox.commands import Sandbox
from workrail_actors.workspace.sandbox.probe import NoSandbox, find_backend, find_container
from workrail_actors.workspace.tools.toolbox import Toolbox

BACKENDS = ["sandbox-exec"] if sys.platform == "darwin" else ["bwrap", "sandlock"]
if WHOLE_SUITE:
    BACKENDS = ["image"]
needs_mounts = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has fixed paths")
SECRET = "dummy-secret-51c9"
# The tests' own Python, which a sandbox reaches as a toolchain on the PATH.
PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"


@functools.cache
def backend(name):
    """The named backend; with an empty name, the one that the daemon would pick."""
    if name == "image":
        env = {"PATH": PATH, "WORKRAIL_HOME": "/nonexistent"} | engine_env()
        try:
            return find_container(IMAGE, load_settings(env))
        except UserError as error:
            return lacking(str(error))
    settings = load_settings(
        {"PATH": PATH, "WORKRAIL_HOME": "/nonexistent", "WORKRAIL_SANDBOX": name}
    )
    try:
        return find_backend(settings)
    except NoSandbox as error:
        return lacking(str(error))


def use_backend(site, name):
    """Have the site's daemon, and the triggers that it is given from now on, use this backend."""
    backend(name)
    if name == "image":
        site.env |= engine_env()
        site.image = IMAGE
    else:
        site.env["WORKRAIL_SANDBOX"] = name


def git(folder, *arguments):
    """Run git as the operator would, outside any sandbox."""
    identity = ["-c", "user.name=Operator", "-c", "user.email=operator@example.invalid"]
    return subprocess.run(
        ["git", *identity, *map(str, arguments)],
        cwd=folder,
        env={"PATH": PATH, "GIT_CONFIG_NOSYSTEM": "1"},
        check=True,
        capture_output=True,
        text=True,
    ).stdout


def processes_with(marker):
    listing = subprocess.run(["ps", "-eww", "-o", "args"], capture_output=True, text=True).stdout
    return [line for line in listing.splitlines() if marker in line]


def put(path, content=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


class Host:
    """Builds sandboxes with the named backend, and runs commands and tools in them."""

    def __init__(self, root, backend_name=""):
        self.root = root.resolve()
        self.backend_name = backend_name
        self.home = self.root / "home"
        self.state = self.home / ".workrail"
        self.workspace = self.home / "project"
        self.workspace.mkdir(parents=True)
        self.state.mkdir()
        self.env = {"PATH": PATH, "HOME": str(self.home), "ANTHROPIC_API_KEY": SECRET}

    def sandbox(self, options=None, *, run="1", **more):
        off = self.backend_name == "off"
        if self.backend_name == "image":
            options = {"image": IMAGE} | (options or {})
        return Sandbox(
            None if off else backend(self.backend_name),
            SandboxOptions.model_validate("off" if off else options),
            **{"workspace": self.workspace, "scratch": self.state / "runs" / run} | more,
            settings=load_settings(self.env | {"WORKRAIL_HOME": str(self.state)}),
            masker=Masker([SECRET]),
        )

    def run(self, command, options=None, *, setup=False, timeout_s=120, **more):
        sandbox = self.sandbox(options, **more)
        return sandbox.run(command, timeout_s=timeout_s, cancel=Cancel(), setup=setup)

    def output(self, command, options=None, **more):
        """Run a command that must succeed, and return its output."""
        finished = self.run(command, options, **more)
        assert finished.exit_code == 0, finished
        return finished.output

    def tools(self, options=None, **more):
        toolbox = Toolbox(self.sandbox(options, **more))
        return lambda name, **given: toolbox.call(name, given, timeout_s=120, cancel=Cancel())

    def make_checkout(self):
        put(self.workspace / "README.md", "A project.\n")
        git(self.workspace, "init", "-qb", "main")
        git(self.workspace, "add", ".")
        git(self.workspace, "commit", "-qm", "Start")

    def add_worktree(self, name):
        path = self.state / "worktrees" / name
        git(self.workspace, "worktree", "add", "-qb", f"worktrain/{name}", path)
        return path
