"""`worktrain health`, for both roles."""

import os
import signal

from tests.support.waiting import eventually


def health(site, *options, home=None):
    done = site.cli("health", *options, env={"HOME": str(home)} if home else site.env)
    return done.returncode, done.stdout + done.stderr


def test_a_daemon_is_healthy_only_while_it_runs(site):
    site.trigger(hmacSecret="a-long-enough-secret")
    site.env["WORKRAIL_TRIGGER_HOST"] = "127.0.0.2"
    site.start()
    assert health(site, "--ready") == (0, "The daemon is ok.\n")

    site.stop(signal.SIGKILL)

    code, shown = health(site)
    assert (code, "No daemon or worker is running" in shown) == (1, True)


def test_a_worker_is_alive_without_its_daemon_ready_with_it_and_unhealthy_once_it_hangs(
    site, cluster
):
    site.trigger()
    worker = cluster.add_worker()
    eventually(lambda: "No daemon answers" in health(site, home=worker.home)[1])
    assert health(site, home=worker.home)[0] == 0
    assert health(site, "--ready", home=worker.home)[0] == 1

    site.start()
    eventually(lambda: health(site, "--ready", home=worker.home) == (0, "The worker is ok.\n"))
    os.utime(lock := worker.folder / "lock", (0, 0))
    eventually(lambda: lock.stat().st_mtime)

    worker.process.send_signal(signal.SIGSTOP)
    os.waitpid(worker.process.pid, os.WUNTRACED)
    os.utime(lock, (0, 0))

    code, shown = health(site, home=worker.home)
    assert (code, "The worker hangs" in shown) == (1, True)
