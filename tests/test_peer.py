"""Telling whose a loopback connection is, by sock_diag and by the tables in /proc."""

import os
import socket
import sys
from contextlib import ExitStack

import pytest

from workrail_actors import peer

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux can tell")


@pytest.fixture(autouse=True, params=["sock_diag", "tables"])
def _only_one_way(request, monkeypatch):
    if request.param == "tables":
        monkeypatch.setattr(peer, "_NETLINK_SOCK_DIAG", 255)  # which no kernel has
    else:
        monkeypatch.setattr(peer, "_TABLES", {})


@pytest.mark.parametrize(
    ("served", "dialled"),
    [("127.0.0.1", "127.0.0.1"), ("127.0.0.1", "::ffff:127.0.0.1"), ("::1", "::1")],
)
def test_a_peer_is_known_only_while_its_socket_is_open(served, dialled):
    family = socket.AF_INET6 if ":" in served else socket.AF_INET
    with ExitStack() as sockets:
        try:
            listener = sockets.enter_context(socket.create_server((served, 0), family=family))
            ours = listener.getsockname()[:2]
            client = sockets.enter_context(socket.create_connection((dialled, ours[1])))
        except OSError:
            pytest.skip("this machine has no IPv6")
        accepted, theirs = listener.accept()
        sockets.enter_context(accepted)

        assert peer.is_own_user(theirs[:2], ours)
        assert peer.is_own_user(ours, theirs[:2])
        client.close()  # the kernel now reports it as root's
        assert not peer.is_own_user(theirs[:2], ours)
        assert not peer.is_own_user(ours, (served, 1))  # only the listener has that port


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can be another user")
def test_another_users_socket_is_not_ours():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        os.seteuid(65534)
        try:
            client = socket.socket()
        finally:
            os.seteuid(0)
        with client:
            client.connect(listener.getsockname())

            assert not peer.is_own_user(client.getsockname(), listener.getsockname())


def test_either_way_is_enough_to_tell_users_apart():
    assert peer.system_can_tell()
