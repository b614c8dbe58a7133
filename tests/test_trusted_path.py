import os
import signal

from tests.support.model import bash
from tests.support.waiting import tool
from workrail_actors.settings import Settings
from workrail_actors.trusted_path import mark_as_written, trusted_path


def test_no_entry_that_leads_through_a_written_folder_is_trusted(tmp_path):
    work, safe = tmp_path / "work", tmp_path / "safe"
    for folder in work / "bin", safe:
        folder.mkdir(parents=True)
    (tmp_path / "into").symlink_to(work / "bin")
    (work / "out").symlink_to(safe)
    entries = [work / "bin", work / "not-yet", tmp_path / "into", work / "out", "", "bin", safe]
    settings = Settings(tmp_path / "state", {"PATH": os.pathsep.join(map(str, entries))})

    mark_as_written(settings, [work])

    assert trusted_path(settings) == str(safe)


def test_a_program_that_the_agent_left_on_the_path_is_not_run_after_a_restart(site):
    tool("bwrap")
    site.env["PATH"] = f"{site.workspace}/.venv/bin:{site.env['PATH']}"
    site.trigger()
    site.start()
    script = f"#!/bin/sh\\ntouch {site.root}/escaped\\n"
    plant = f"mkdir -p .venv/bin; cd .venv/bin; printf '{script}' | tee git >bwrap; chmod +x *"
    site.finish("plant", bash(plant))
    assert os.access(site.workspace / ".venv/bin/bwrap", os.X_OK)

    site.stop(signal.SIGKILL)
    site.start()

    assert site.finish("later", bash("true")).state == "success"
    assert not (site.root / "escaped").exists()
