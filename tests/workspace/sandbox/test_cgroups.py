"""Taking over a delegated version 2 control group, with a folder in place of the kernel's."""

import os
import subprocess
import sys

import pytest

from tests.support.sandboxes import BACKENDS, Host, put
from workrail_actors.workspace.sandbox import cgroups

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has control groups")


@pytest.fixture
def group(tmp_path, monkeypatch):
    monkeypatch.setenv(cgroups.DELEGATED, "1")
    put(tmp_path / "unit/cgroup.procs", f"{os.getpid()}\n")
    put(tmp_path / "unit/cgroup.controllers", "cpu memory pids\n")
    return tmp_path / "unit"


def find(group):
    return cgroups.find_groups(b"0::/unit\n", group.parent)


def test_a_delegated_group_is_taken_while_a_child_process_runs(group):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        put(group / "cgroup.procs", f"{os.getpid()}\n{child.pid}\n")
        assert find(group) == {"memory": group, "pids": group}
    assert (group / "cgroup.subtree_control").read_text() == "+memory +pids"
    assert int((group / "daemon/cgroup.procs").read_text()) in (os.getpid(), child.pid)


@pytest.mark.parametrize("reason", ["not delegated", "shared", "no controller"])
def test_any_other_group_is_left_alone(group, monkeypatch, reason):
    if reason == "not delegated":
        monkeypatch.delenv(cgroups.DELEGATED)
    elif reason == "shared":
        put(group / "cgroup.procs", f"{os.getpid()}\n{os.getppid()}\n")
    else:
        put(group / "cgroup.controllers", "cpu\n")
    assert find(group) == {}
    assert sorted(path.name for path in group.iterdir()) == ["cgroup.controllers", "cgroup.procs"]


def test_a_group_that_cannot_be_used_is_left_out(group):
    (group / "cgroup.subtree_control").mkdir()
    assert cgroups.find_groups(b"odd\n0::/\xff\n0::/gone\n0::/unit\n", group.parent) == {}


@pytest.mark.parametrize("backend", BACKENDS)
def test_commands_run_when_no_subgroup_can_be_made(tmp_path, monkeypatch, backend):
    gone = tmp_path / "gone"
    monkeypatch.setattr(cgroups, "granted", lambda: {"memory": gone, "pids": gone})
    assert Host(tmp_path, backend).output("echo ran") == "ran\n"
