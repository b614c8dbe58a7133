import sys

import pytest

from tests.support.sandboxes import PATH, backend, put
from workrail_actors.errors import UserError
from workrail_actors.settings import load_settings
from workrail_actors.workspace.sandbox.probe import NoSandbox, find_backend

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these are Linux's backends")


def find(tmp_path, **environment):
    return find_backend(load_settings({"WORKRAIL_HOME": str(tmp_path), "PATH": PATH} | environment))


def with_bwrap(tmp_path, script):
    put(tmp_path / "bin" / "bwrap", f"#!/bin/sh\n{script}\n").chmod(0o755)
    return f"{tmp_path}/bin:{PATH}"


def test_bubblewrap_is_preferred(tmp_path):
    assert find(tmp_path) == backend("bwrap")


def test_sandlock_steps_in_when_bubblewrap_does_not_work(tmp_path):
    assert backend("sandlock") == find(tmp_path, PATH=with_bwrap(tmp_path, "exit 1"))


def test_a_sandbox_that_confines_nothing_fails_the_probe(tmp_path):
    script = 'while [ "$1" != --chdir ]; do shift; done; cd "$2"; shift 4; exec bash "$@"'
    with pytest.raises(NoSandbox, match="not kept within its bounds"):
        find(tmp_path, PATH=with_bwrap(tmp_path, script), WORKRAIL_SANDBOX="bwrap")


def test_with_no_sandbox_the_message_gives_the_cause_and_the_command(tmp_path):
    with pytest.raises(NoSandbox, match=r"bwrap: not installed\nTo fix it, run: .* bubblewrap$"):
        find(tmp_path, PATH=str(tmp_path), WORKRAIL_SANDBOX="bwrap")


def test_the_setting_cannot_turn_the_sandbox_off(tmp_path):
    with pytest.raises(UserError, match="Set it to bwrap or sandlock"):
        find(tmp_path, WORKRAIL_SANDBOX="off")
