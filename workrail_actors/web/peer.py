"""Finding which user of this machine is at the other end of a loopback TCP connection.

Linux answers through sock_diag(7). /proc/net/tcp has the same facts, but is far slower to read.
"""

import ipaddress
import os
import socket
import struct
import sys

Address = tuple[str, int]

_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST = 4, 20, 1
_TCP_LISTEN = 10
_ANY = 0xFFFFFFFF
_HEADER = struct.Struct("=IHH8x")  # nlmsghdr: length, type and flags
_ANSWER = struct.Struct("=xB62xII")  # inet_diag_msg: state, uid and inode


def is_own_user(client: Address, server: Address) -> bool:
    """Whether the client's socket is open, and belongs to this process's user."""
    return _owner(client, server) == os.geteuid()


def system_can_tell() -> bool:
    """Whether `is_own_user` works here. It is tried on a connection of our own."""
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        socket.create_connection(server.getsockname()) as client,
    ):
        return is_own_user(client.getsockname(), server.getsockname())


def _owner(local: Address, remote: Address) -> int | None:
    """The uid of the open socket with these two addresses. None if none is found."""
    if sys.platform != "linux":
        return None
    source, target = ipaddress.ip_address(local[0]), ipaddress.ip_address(remote[0])
    family = socket.AF_INET if source.version == 4 else socket.AF_INET6
    query = (  # inet_diag_req_v2, for any state, any interface and any cookie
        struct.pack("=BBxxI", family, socket.IPPROTO_TCP, _ANY)
        + struct.pack("!HH16s16s", local[1], remote[1], source.packed, target.packed)
        + struct.pack("=III", 0, _ANY, _ANY)
    )
    header = _HEADER.pack(_HEADER.size + len(query), _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST)
    try:
        with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
            kernel.settimeout(1)
            kernel.send(header + query)
            answer = kernel.recv(4096)
    except OSError:
        return None
    if _HEADER.unpack_from(answer)[1] != _SOCK_DIAG_BY_FAMILY:
        return None
    state, uid, inode = _ANSWER.unpack_from(answer, _HEADER.size)
    # A closed socket has no inode, and shows as root's. With no match, a listener may be given.
    return int(uid) if inode and state != _TCP_LISTEN else None
