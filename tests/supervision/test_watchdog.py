import socket
import tempfile
import threading

from workrail_actors.supervision import actor


def test_systemd_is_told_of_readiness_and_gets_no_ping_while_a_core_actor_hangs(site, monkeypatch):
    folder = site.cleanup.enter_context(tempfile.TemporaryDirectory())  # a socket's path is short
    systemd = site.cleanup.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
    systemd.bind(f"{folder}/notify")
    systemd.settimeout(60)
    notices = iter(lambda: systemd.recv(1000).decode(), None)
    site.env |= {"NOTIFY_SOCKET": f"{folder}/notify", "WATCHDOG_USEC": "200000"}
    site.trigger()
    monkeypatch.setattr(actor, "HANG_TIMEOUT_S", 0.5)
    store, freed = site.start_here().service.store, threading.Event()

    assert next(notices) == "READY=1"
    assert any(notice.startswith("WATCHDOG=1") for notice in notices)
    threading.Thread(target=store.write, args=[lambda _db: freed.wait(60)]).start()
    assert any(notice.startswith("STATUS=Hung") and "store" in notice for notice in notices)
    assert not any("WATCHDOG" in next(notices) for _ in range(3))
    freed.set()
    assert any(notice.startswith("WATCHDOG=1") for notice in notices)
