import socket
import tempfile
import threading

import pytest

from tests.support.waiting import eventually
from workrail_actors import daemon
from workrail_actors.actors.cron import Cron
from workrail_actors.actors.for_triggers import restart_trigger_actors
from workrail_actors.supervision import actor


@pytest.fixture
def notices(site, monkeypatch):
    """What systemd is told by the site's daemon, whose actors soon count as hung."""
    folder = site.cleanup.enter_context(tempfile.TemporaryDirectory())  # a socket's path is short
    systemd = site.cleanup.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
    systemd.bind(f"{folder}/notify")
    systemd.settimeout(60)
    site.env |= {"NOTIFY_SOCKET": f"{folder}/notify", "WATCHDOG_USEC": "200000"}
    monkeypatch.setattr(actor, "HANG_TIMEOUT_S", 0.5)
    return iter(lambda: systemd.recv(1000).decode(), None)


def test_systemd_is_told_of_readiness_and_gets_no_ping_while_a_core_actor_hangs(site, notices):
    site.trigger()
    store, freed = site.start_here().service.store, threading.Event()

    assert next(notices) == "READY=1"
    assert any(notice.startswith("WATCHDOG=1") for notice in notices)
    threading.Thread(target=store.write, args=[lambda _db: freed.wait(60)]).start()
    assert any(notice.startswith("STATUS=Hung") and "store" in notice for notice in notices)
    assert not any("WATCHDOG" in next(notices) for _ in range(3))
    freed.set()
    assert any(notice.startswith("WATCHDOG=1") for notice in notices)


def test_a_triggers_hung_actor_does_not_make_systemd_restart_the_daemon(site, notices, monkeypatch):
    def start_at_once(service, since):
        restart_trigger_actors(service, since)
        eventually(lambda: any(one.name == "poller:hook" for one in service.tree.actors()))

    site.trigger(provider="schedule", source={"cron": "0 0 1 1 *"})
    site.cleanup.callback((freed := threading.Event()).set)
    monkeypatch.setattr(daemon, "restart_trigger_actors", start_at_once)
    monkeypatch.setattr(Cron, "handle", lambda *_: freed.wait(60))
    tree = site.start_here().service.tree

    eventually(lambda: ("poller:hook", "hung") in [(one.name, one.state) for one in tree.actors()])

    # More than can have been sent before it hung.
    assert not any("poller" in next(notices) for _ in range(30))
