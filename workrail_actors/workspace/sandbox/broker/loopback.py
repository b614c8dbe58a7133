"""When the network is closed, gives a sandbox what looks like a loopback interface of its own.

Its servers really listen on the host's, on free ports that stand for those they asked for. Only
its own commands can connect to them, and they can connect to no others but the sandbox's proxy.
"""

import ctypes
import errno
import ipaddress
import os
import socket
import struct
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from sandlock import NotifAction

from workrail_actors.workspace.sandbox import signed_tcp
from workrail_actors.workspace.sandbox.broker.caller import (
    CONTINUE,
    Caller,
    Responder,
    check_errno,
    libc,
)

_INTERNET = (socket.AF_INET, socket.AF_INET6)
_LISTENING = "0A"

Network = ipaddress.IPv4Network | ipaddress.IPv6Network


class Loopback:
    """Handles a command's socket calls, and remembers which servers it started."""

    def __init__(self, proxy_port: int | None) -> None:
        self._proxy = ("127.0.0.1", proxy_port)
        # For each socket on which a command listens, by inode, the addresses that it takes.
        self._servers: dict[int, list[Network]] = {}
        self._ports: dict[int, int] = {}  # the real port for each one that commands see
        self._key = os.urandom(32) if signed_tcp.is_supported() else None

    def responders(self) -> dict[str, Responder]:
        """The responder for each socket system call, by name."""
        return {
            "socket": _plain_sockets_only,
            "bind": self._bind,
            "listen": self._listen,
            "connect": self._connect,
            "getsockname": partial(self._name, libc.getsockname),
            "getpeername": partial(self._name, libc.getpeername),
            "setsockopt": _keep_key,
        }

    def _bind(self, caller: Caller, fd: int, at: int, size: int, *_: int) -> NotifAction | None:
        address = caller.read(at, min(size & 0xFFFF, 128))
        if not _is_internet(address):
            return CONTINUE
        own, wanted = caller.hold(caller.borrow(fd)), _port(address)
        if real := self._ports.get(wanted):
            if libc.bind(own, _with_port(address, real), len(address)) == 0:
                return None
            if ctypes.get_errno() != errno.EADDRINUSE or _listeners(real) & self._servers.keys():
                check_errno(-1)
        check_errno(libc.bind(own, _with_port(address, 0), len(address)))
        seen = real = _port(_address_of(libc.getsockname, own))
        self._ports = {port: to for port, to in self._ports.items() if to != real}
        while seen in self._ports and seen > 1:
            seen -= 1
        self._ports[wanted or seen] = real
        return None

    def _name(
        self, call: Callable[..., int], caller: Caller, fd: int, at: int, size_at: int, *_: int
    ) -> NotifAction | None:
        address = _address_of(call, caller.hold(caller.borrow(fd)))
        if not _is_internet(address):
            return CONTINUE
        real = _port(address)
        seen = next((port for port, to in self._ports.items() if to == real), real)
        (room,) = struct.unpack("I", caller.read(size_at, 4))
        caller.write(at, _with_port(address, seen)[:room])
        caller.write(size_at, struct.pack("I", len(address)))
        return None

    def _sign(self, connection: socket.socket) -> None:
        if self._key:
            signed_tcp.sign(connection, self._key)

    def _listen(self, caller: Caller, fd: int, backlog: int, *_: int) -> None:
        with socket.socket(fileno=caller.borrow(fd)) as server:
            if server.family in _INTERNET and os.fstat(server.fileno()).st_ino not in self._servers:
                # Otherwise other machines could reach a server that listens on all addresses.
                server.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
                self._sign(server)
                self._servers[os.fstat(server.fileno()).st_ino] = _addresses_of(server)
            server.listen(ctypes.c_int(backlog).value)

    def _connect(self, caller: Caller, fd: int, at: int, size: int, *_: int) -> NotifAction | None:
        address = caller.read(at, min(size & 0xFFFF, 128))
        family = ctypes.c_ushort.from_buffer_copy(address).value
        if family not in _INTERNET:
            return CONTINUE
        host = ipaddress.ip_address(address[4:8] if family == socket.AF_INET else address[8:24])
        host = getattr(host, "ipv4_mapped", None) or host
        if not (host.is_loopback or host.is_unspecified):
            raise OSError(errno.ENETUNREACH, "")
        if (str(host), _port(address)) == self._proxy:
            check_errno(libc.connect(caller.hold(caller.borrow(fd)), address, len(address)))
            return None
        real = self._ports.get(_port(address), _port(address))
        listeners = _listeners(real)
        if host.is_unspecified:
            host += 1 if host.version == 6 else 0x7F000001
        # The kernel would not refuse a signed packet, but leave it unanswered.
        taken = (host in each for inode in listeners for each in self._servers[inode])
        if not listeners <= self._servers.keys() or not any(taken):
            raise OSError(errno.ECONNREFUSED, "")
        with socket.socket(fileno=caller.borrow(fd)) as client:
            self._sign(client)
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_SYNCNT, 2)  # if it has just closed
            check_errno(libc.connect(client.fileno(), _with_port(address, real), len(address)))
        return None


def _addresses_of(server: socket.socket) -> list[Network]:
    host = ipaddress.ip_address(server.getsockname()[0])
    host = getattr(host, "ipv4_mapped", None) or host
    if not host.is_unspecified:
        return [ipaddress.ip_network(host)]
    both = host.version == 6 and not server.getsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY)
    return [ipaddress.ip_network(f"{each}/0") for each in ((host, "0.0.0.0") if both else (host,))]


def _is_internet(address: bytes) -> bool:
    return int.from_bytes(address[:2], sys.byteorder) in _INTERNET


def _port(address: bytes) -> int:
    return int.from_bytes(address[2:4])


def _with_port(address: bytes, port: int) -> bytes:
    return address[:2] + port.to_bytes(2) + address[4:]


def _address_of(call: Callable[..., int], fd: int) -> bytes:
    address, size = ctypes.create_string_buffer(128), ctypes.c_uint(128)
    check_errno(call(fd, address, ctypes.byref(size)))
    return address.raw[: size.value]


def _keep_key(_caller: Caller, _fd: int, level: int, option: int, *_: int) -> NotifAction:
    """Refuse to change a socket's signature key, which would open a server to other users."""
    level, option = ctypes.c_int(level).value, ctypes.c_int(option).value
    if level == socket.IPPROTO_TCP and option in signed_tcp.SET_KEY_OPTIONS:
        return NotifAction.errno(errno.EPERM)
    return CONTINUE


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
        return CONTINUE
    return NotifAction.errno(errno.EPROTONOSUPPORT)
