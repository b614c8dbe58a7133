"""When the network is closed, lets a command connect to its own local servers and no others."""

import ctypes
import errno
import ipaddress
import os
import socket
from contextlib import suppress
from pathlib import Path

from sandlock import NotifAction

from workrail_actors.workspace.sandbox.broker.caller import Caller, Responder, check_errno, libc

_INTERNET = (socket.AF_INET, socket.AF_INET6)
_LISTENING = "0A"


class Loopback:
    """Handles a command's socket calls, and remembers which servers it started."""

    def __init__(self) -> None:
        self._servers: set[int] = set()  # inodes of the sockets on which the command listens

    def responders(self) -> dict[str, Responder]:
        """The responder for each socket system call, by name."""
        return {"socket": _plain_sockets_only, "listen": self._listen, "connect": self._connect}

    def _listen(self, caller: Caller, fd: int, backlog: int, *_: int) -> None:
        with socket.socket(fileno=caller.borrow(fd)) as server:
            if server.family in _INTERNET and os.fstat(server.fileno()).st_ino not in self._servers:
                # Otherwise other machines could reach a server that listens on all addresses.
                server.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
                self._servers.add(os.fstat(server.fileno()).st_ino)
            server.listen(ctypes.c_int(backlog).value)

    def _connect(self, caller: Caller, fd: int, at: int, size: int, *_: int) -> NotifAction | None:
        address = caller.read(at, min(size & 0xFFFF, 128))
        family = ctypes.c_ushort.from_buffer_copy(address).value
        if family not in _INTERNET:
            return NotifAction.continue_()
        host = ipaddress.ip_address(address[4:8] if family == socket.AF_INET else address[8:24])
        host = getattr(host, "ipv4_mapped", None) or host
        if not (host.is_loopback or host.is_unspecified):
            raise OSError(errno.ENETUNREACH, "")
        listeners = _listeners(int.from_bytes(address[2:4]))
        if not listeners or not listeners <= self._servers:
            raise OSError(errno.ECONNREFUSED, "")
        check_errno(libc.connect(caller.hold(caller.borrow(fd)), address, len(address)))
        return None


def _listeners(port: int) -> set[int]:
    """The inodes of all TCP sockets that listen on this port."""
    inodes = set()
    for table in ("tcp", "tcp6"):
        with suppress(FileNotFoundError):
            for row in map(str.split, Path("/proc/net", table).read_text().splitlines()):
                if row[3] == _LISTENING and row[1].endswith(f":{port:04X}"):
                    inodes.add(int(row[9]))
    return inodes


def _plain_sockets_only(
    _caller: Caller, family: int, kind: int, protocol: int, *_: int
) -> NotifAction:
    """Allow only Unix, netlink and plain TCP sockets. Landlock does not check multipath TCP."""
    tcp = kind & 0xF == socket.SOCK_STREAM and protocol in (0, socket.IPPROTO_TCP)
    if family in (socket.AF_UNIX, socket.AF_NETLINK) or (family in _INTERNET and tcp):
        return NotifAction.continue_()
    return NotifAction.errno(errno.EPROTONOSUPPORT)
