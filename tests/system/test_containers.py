"""`sandbox.image` with real podman, in an image that has BusyBox and git but no Bash.

A container takes a second to start, so each test covers much. TEST_IN_IMAGE=1 runs the tests of
the other backends in a container too.
"""

import os
import secrets
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from tests.support.commands import worktrain
from tests.support.containers import IMAGE, engine_env
from tests.support.model import advance, bash, results
from tests.support.sandboxes import Host, backend, git, processes_with, put, use_backend
from tests.support.waiting import eventually
from workrail_actors.cancel import Cancel
from workrail_actors.errors import UserError
from workrail_actors.workspace.sandbox.container import Container

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="images need Linux")


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path, "image")


@pytest.fixture
def project(site):
    use_backend(site, "image")
    put(site.workspace / "README.md", "A project.\n")
    git(site.workspace, "init", "-qb", "main")
    git(site.workspace, "add", ".")
    git(site.workspace, "commit", "-qm", "Start")
    return site


def containers():
    env = os.environ | engine_env()
    return subprocess.check_output(["podman", "ps", "-aq"], env=env).split()


def test_commands_get_the_image_and_stay_in_their_bounds(host):
    host.make_checkout()
    key, shared = put(host.home / "key", "private"), put(host.root / "real/shared", "shared")
    (host.root / "link").symlink_to(shared.parent)
    host.env["JAVA_HOME"] = str(host.root)
    options = {"read": [str(host.root / "link")], "hosts": ["a.example.invalid"], "memoryMb": 60}
    with closing(host.sandbox(options)) as sandbox:

        def run(command):
            return sandbox.run(command, timeout_s=60, cancel=Cancel())

        seen = run(f"echo $FROM_IMAGE ${{PATH%%:*}} $JAVA_HOME; cat {host.root}/link/shared")
        assert seen.output == "yes /tools\nshared"
        assert run("[[ $UID != 0 ]] && touch made ~/made /tmp/made && git status").exit_code == 0
        assert (host.workspace / "made").stat().st_uid == os.geteuid()
        for command in (
            f"cat {key}",
            f"echo x > {shared}",
            "touch /bin/new || touch /data/new",
            "git config core.pager more || mv .git old",
            "unshare -U true",
            "true >> /proc/1/mem || true >> /proc/$PPID/mem",
        ):
            assert run(command).exit_code == 1, command
        assert run("readlink /proc/self/ns/net").output.strip() != os.readlink("/proc/self/ns/net")  # noqa: PTH115
        assert (
            "is not in the trigger's sandbox.hosts" in run("wget http://b.example.invalid").output
        )
        hog = run("dd if=/dev/zero bs=200M count=1 | sleep 600")
        assert "limit of 60 MB of memory" in hog.output
        nap = f"sleep 600.{secrets.randbelow(10**9)}"
        assert run(f"(setsid {nap} &); echo done").output == "done\n"
        assert not processes_with(nap)
    eventually(lambda: not containers())


def test_setup_and_proof_run_in_the_image_and_a_killed_daemon_leaves_no_container(project):
    nap = f"sleep 600.{secrets.randbelow(10**9)}"
    project.trigger(
        branchStrategy="worktree",
        setup=["echo $FROM_IMAGE > ~/installed"],
        checks=["grep -q yes ~/installed && test ! -e ~/agents\ncat new | grep -q yes"],
    )
    daemon = project.start()

    run = project.finish("Add", bash("echo $FROM_IMAGE | tee new ~/agents"), advance(), advance())

    assert run.state == "success", results(project.model.last("Add"))
    assert git(project.workspace, "show", f"worktrain/{run.id}:new") == "yes\n"
    eventually(lambda: not containers())
    project.submit("Wait", bash(f"trap '' TERM; setsid {nap} & wait"))
    eventually(lambda: nap in processes_with(nap))
    daemon.kill()
    eventually(lambda: not processes_with(nap) and not containers())


def test_a_missing_image_fails_doctor_and_parks_the_run(project):
    project.trigger(sandbox={"image": "localhost/missing"})
    reason = "The image localhost/missing (sandbox.image) cannot be used."
    assert f"hook: {reason}" in worktrain(project, "doctor", status=1).stdout
    project.start_here()

    run = project.parked(project.submit("Work", bash("touch made")))

    assert run.reason == "host_fault"
    assert reason in run.detail
    assert not (project.workspace / "made").exists()


def test_a_container_that_the_engines_settings_open_further_runs_nothing(host, monkeypatch):
    real, extra = backend("image"), put(host.root / "extra/file").parent
    env = dict(real.engine.env)
    settings = Path(env["CONTAINERS_CONF"]).read_text().partition("[containers]")[0]
    settings += f'[containers]\nvolumes = ["{extra}:/extra"]\n'
    env["CONTAINERS_CONF"] = str(put(host.root / "containers.conf", settings))
    opened = replace(real, engine=replace(real.engine, env=tuple(env.items())))
    monkeypatch.setattr("tests.support.sandboxes.backend", lambda _: opened)

    finished = host.run("touch made")

    assert finished.exit_code == 126
    assert "/extra is mounted writable" in finished.output
    assert not (host.workspace / "made").exists()


def test_hosts_are_refused_under_docker(host, monkeypatch):
    docker = Container(replace(backend("image").engine, name="docker"), IMAGE)
    monkeypatch.setattr("tests.support.sandboxes.backend", lambda _: docker)
    with pytest.raises(UserError, match="hosts cannot be enforced in a Docker container"):
        host.sandbox({"hosts": ["a.example.invalid"]})
