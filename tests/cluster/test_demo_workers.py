"""`worktrain demo --workers`."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.waiting import tool


def test_the_demo_kills_a_worker_and_finishes_on_the_other_without_repeating_a_step(site):
    tool("temporal")
    before = sorted(site.home.rglob("*"))
    users_own = {"TEMPORAL_NAMESPACE": "production", "WORKRAIL_CLUSTER_KEY": "short"}

    done = site.cli("demo", "--workers", "2", env=site.env | users_own, timeout=170)

    assert done.returncode == 0, done.stdout + done.stderr
    story = (
        r"The run is on (\S+)\n.*▸ Make the change.*kill -9 \1\n.*The run is on (?!\1)worker"
        r".*from its last checkpoint.*Evidence: Proved.*\+    def test_no_cent_is_lost"
        r".*It now raises a ValueError"
    )
    assert re.search(story, done.stdout, re.DOTALL), done.stdout
    assert done.stdout.count("Edit   test_bill.py") == 2  # the first step's, and the follow-up's
    assert done.stdout.count("kill -9") == 1
    assert sorted(site.home.rglob("*")) == before


@pytest.mark.parametrize(
    ("temporal", "prelude", "message"),
    [
        (None, "", "`temporal` is not on the PATH"),
        ("echo no such flag; exit 1", "", "Temporal did not start:\nno such flag"),
        ("exit 1", "sys.modules['temporalio'] = None", "workrail-actors[cluster]"),
    ],
)
def test_the_demo_says_what_its_workers_lack(site, tmp_path, temporal, prelude, message):
    (programs := tmp_path / "programs").mkdir()
    for name in filter(None, map(shutil.which, ("git", "bash", "bwrap"))):
        (programs / Path(name).name).symlink_to(name)
    if temporal:
        (programs / "temporal").write_text(f"#!/bin/sh\n{temporal}\n")
        (programs / "temporal").chmod(0o755)
    code = f"import sys\n{prelude}\nfrom workrail_actors.cli.worktrain import main\nmain()"

    done = subprocess.run(
        [sys.executable, "-c", code, "demo", "--workers", "2"],
        env=site.env | {"PATH": str(programs)},
        capture_output=True,
        text=True,
    )

    assert (done.returncode, done.stdout) == (1, "")
    assert message in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("typed", "extra"),
    [
        ("demo --workers 2", "cluster"),
        ("demo --live --workers=2", "cluster"),
        ("worker", "cluster"),
        ("demo", ""),
        ("tell worker --workers", ""),
    ],
)
def test_the_checkouts_script_installs_the_extra_only_for_workers(tmp_path, typed, extra):
    for name, text in {"scripts/setup": 'echo "[$*]"', ".venv/bin/worktrain": 'echo "$*"'}.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)
    script = shutil.copy(Path(__file__).parents[2] / "scripts/worktrain", tmp_path / "scripts")

    assert subprocess.check_output([script, *typed.split()], text=True) == f"[{extra}]\n{typed}\n"
