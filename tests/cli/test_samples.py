"""The samples in conf/ say what the code reads and writes."""

import json
import plistlib
import shutil
from pathlib import Path

import pytest

from tests.support.commands import worktrain
from workrail_actors.cli.worktrain import service_manager
from workrail_actors.cli.worktrain.service_manager import Launchd
from workrail_actors.service.config import load_config
from workrail_actors.settings import CONFIG_KEYS, Settings

CONF = Path(__file__).parents[2] / "conf"


def test_the_sample_triggers_load_without_a_warning(site):
    (site.home / "src" / "shop").mkdir(parents=True)
    (site.state / ".env").write_text("WEBHOOK_SECRET=dummy-secret\nGITHUB_TOKEN=dummy-token\n")
    shutil.copy(CONF / "triggers.yml", site.state)

    result = worktrain(site, "trigger", "validate")

    assert result.stdout.splitlines() == [
        "ok: fix-alert (generic) runs wr.coding-task",
        "ok: fix-issue (github_issues_poll) runs wr.coding-task",
        f"{site.triggers_file}: 2 triggers can start.",
    ]


def test_the_sample_config_explains_each_key_and_holds_the_defaults(site):
    def in_force():
        config = load_config(site.triggers_file, site.env)
        assert config.warnings == []
        return config.max_concurrent, config.max_daily_cost_usd, config.retention_days, config.host

    site.trigger()
    defaults = in_force()
    sample = json.loads(Path(shutil.copy(CONF / "config.json", site.state)).read_text())
    comments = "\n".join(sample.pop("//"))

    assert in_force() == defaults
    assert [key for key in sample if key not in CONFIG_KEYS or key not in comments] == []


@pytest.mark.parametrize(
    ("kind", "home", "read"),
    [
        (service_manager.Systemd, "/home/you", lambda unit: unit[unit.index(b"[Unit]") :]),
        (Launchd, "/Users/you", plistlib.loads),
    ],
)
def test_a_sample_service_is_what_install_writes(monkeypatch, kind, home, read):
    program = (f"{home}/workrail-actors/.venv/bin/python", *service_manager.WORKTRAIN[1:])
    monkeypatch.setattr(service_manager, "WORKTRAIN", program)
    monkeypatch.setenv("HOME", home)
    monkeypatch.setenv("PATH", "/usr/local/bin:/usr/bin:/bin")
    manager = kind(Settings(Path(home, ".workrail")))
    command = [*program, "daemon", "--config", f"{home}/.workrail/triggers.yml"]

    written = manager.definition(command, manager.environment)

    assert read((CONF / manager.file.name).read_bytes()) == read(written)
