"""The service managers are stand-ins that record their calls. The daemon is real."""

import os
import plistlib
import subprocess
import threading

import pytest

from tests.support.commands import as_json, worktrain
from tests.support.site import API_KEY
from tests.support.waiting import eventually, tool
from workrail_actors.cli.worktrain import service_manager
from workrail_actors.cli.worktrain.service_manager import Launchd, Systemd
from workrail_actors.lock import Lock
from workrail_actors.workspace.sandbox import cgroups

_STAND_IN = """#!/bin/sh
echo "${0##*/} $*" >> "$HOME/calls"
cat "$HOME/${0##*/}.says" 2>/dev/null
! test -e "$HOME/${0##*/}.fails"
"""


@pytest.fixture
def unit(site, monkeypatch):
    """Where the unit goes, on a site with a trigger, a key in .env and stand-ins on the PATH."""
    folder = site.root / 'odd "bin" 100% $HOME'
    folder.mkdir()
    for name in "systemctl", "loginctl", "launchctl":
        (folder / name).write_text(_STAND_IN)
        (folder / name).chmod(0o755)
    site.env["PATH"] = f"{folder}:.:{site.env['PATH']}"
    site.trigger()
    (site.state / ".env").write_text("".join(f"{k}={v}\n" for k, v in site.env.items() if "_" in k))
    monkeypatch.setattr(service_manager, "platform_manager", Systemd)
    return site.home / ".config/systemd/user/worktrain.service"


def calls(site):
    return (site.home / "calls").read_text().splitlines()


def test_systemd_accepts_the_unit_which_records_the_path_and_no_secret(site, unit):
    odd = site.triggers_file.rename(site.state / "50% $off.yml")

    worktrain(site, "daemon", "install", "--config", str(odd), GITHUB_TOKEN="dummy-token")

    env = site.env | {"XDG_RUNTIME_DIR": str(site.root)}
    verify = [tool("systemd-analyze"), "--user", "verify", unit]
    verified = subprocess.run(verify, env=env, capture_output=True, text=True)
    assert (verified.returncode, verified.stderr) == (0, "")
    env["SYSTEMD_LOG_LEVEL"] = "debug"  # at which it prints the unit as it understood it
    understood = subprocess.run(verify, env=env, capture_output=True, text=True).stdout
    assert f"Environment: PATH={site.env['PATH'].split(':')[0]}:/" in understood
    assert "50% \\$off.yml" in understood
    assert "Delegate: yes" in understood
    assert f"Environment: {cgroups.DELEGATED}=1" in understood
    assert not any(secret in unit.read_text() for secret in (API_KEY, "dummy-token"))
    assert calls(site)[:2] == [
        "systemctl --user daemon-reload",
        f"systemctl --user enable {unit.name}",
    ]


def test_install_says_what_the_service_will_lack(site, unit):
    site.trigger(hmacSecret="$SHELL_ONLY")
    shell = {"SHELL_ONLY": "dummy-secret", "HTTPS_PROXY": "http://proxy.test"}
    shell["TEMPORAL_ADDRESS"] = "127.0.0.1:7233"

    warned = worktrain(site, "daemon", "install", **shell).stderr
    (site.home / "loginctl.says").write_text("Linger=yes")
    again = worktrain(site, "daemon", "--install").stderr

    assert "will not get HTTPS_PROXY, TEMPORAL_ADDRESS from this shell" in warned
    assert "SHELL_ONLY is not set" in warned
    assert ["loginctl enable-linger" in text for text in (warned, again)] == [True, False]


def test_start_refuses_a_key_that_is_only_in_the_shell(site, unit):
    (site.state / ".env").unlink()
    worktrain(site, "daemon", "install")

    assert "Put ANTHROPIC_API_KEY" in worktrain(site, "daemon", "start", status=1).stderr


def test_install_keeps_another_programs_file_and_leaves_none_if_it_fails(site, unit):
    (site.home / "systemctl.fails").touch()
    assert "foreground" in worktrain(site, "daemon", "install", status=1).stderr
    assert not unit.exists()

    unit.write_text("ExecStart=/usr/bin/node")
    worktrain(site, "daemon", "install", status=1)
    worktrain(site, "daemon", "uninstall")
    assert unit.read_text() == "ExecStart=/usr/bin/node"


def test_a_unit_that_fails_to_start_points_to_its_journal_and_can_be_removed(site, unit):
    worktrain(site, "daemon", "install")
    (site.home / "systemctl.fails").touch()
    failed = worktrain(site, "daemon", "start", status=1).stderr
    (site.home / "systemctl.fails").unlink()
    worktrain(site, "daemon", "--uninstall")

    assert "journalctl --user -u worktrain.service" in failed
    assert [call.split()[2] for call in calls(site)[-4:]] == [
        "start",
        "stop",
        "disable",
        "daemon-reload",
    ]
    assert not unit.exists()


def test_a_second_home_gets_a_service_of_its_own(site, unit):
    worktrain(site, "daemon", "install")
    other = str(site.root / "other")

    assert as_json(site, "daemon", "status", WORKRAIL_HOME=other)["installed"] is False
    worktrain(site, "daemon", "stop", WORKRAIL_HOME=other)
    assert not any("stop" in call for call in calls(site))


def test_a_launchd_agent_is_installed_started_stopped_and_removed(site, unit, monkeypatch):
    monkeypatch.setattr(service_manager, "platform_manager", Launchd)
    file = site.home / "Library/LaunchAgents/io.worktrain.daemon.plist"
    worktrain(site, "daemon", "install")
    agent = plistlib.loads(file.read_bytes())

    def as_launchd():
        eventually(lambda: f"launchctl bootstrap gui/{os.getuid()} {file}" in calls(site))
        env = agent["EnvironmentVariables"] | {"HOME": str(site.home)}
        site.process = site.spawn(command=agent["ProgramArguments"], env=env, cwd="/")

    threading.Thread(target=as_launchd).start()
    assert "The daemon is running" in worktrain(site, "daemon", "start").stdout
    running = as_json(site, "daemon", "status")
    worktrain(site, "daemon", "stop")
    worktrain(site, "daemon", "uninstall")

    assert (running["running"], running["installed"]) == (True, True)
    assert running["triggersFile"] == str(site.triggers_file)
    assert site.process.wait(30) == 0
    assert API_KEY not in str(agent)
    assert calls(site)[-1] == f"launchctl bootout gui/{os.getuid()}/io.worktrain.daemon"
    assert as_json(site, "daemon", "status") == {"running": False, "installed": False}


def test_a_daemon_started_by_hand_is_reloaded_and_stopped(site):
    site.trigger()
    site.start()
    site.trigger("second", colour="red")

    taken = worktrain(site, "daemon", "reload")
    site.triggers_file.write_text("triggers: [")
    refused = worktrain(site, "daemon", "reload", status=1)

    assert taken.stdout == "Reloaded, with 2 triggers.\n"
    assert "colour" in taken.stderr
    assert f"the old configuration stays.\n{site.triggers_file}:1" in refused.stderr
    assert site.finish("Still served", trigger_id="second").state == "success"
    assert f"Running (pid {site.process.pid})" in worktrain(site, "daemon", "--status").stdout
    assert worktrain(site, "daemon", "stop").stdout == "The daemon has stopped.\n"
    assert site.process.wait(30) == 0
    assert worktrain(site, "daemon", "stop").stdout == "No daemon is running.\n"


@pytest.mark.parametrize("verb", ["stop", "reload"])
def test_no_signal_goes_to_a_worktrain_run_that_holds_the_lock(site, verb):
    lock = Lock(site.settings.daemon_lock, "worktrain run")
    site.cleanup.callback(lock.release)
    sleeper = site.spawn(command=["sleep", "600"])
    lock.publish({"consolePort": 1, "pid": sleeper.pid})

    assert "`worktrain run`" in worktrain(site, "daemon", verb, status=1).stderr
    assert sleeper.poll() is None
