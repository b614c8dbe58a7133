"""Finding which user of this machine is at the other end of a loopback TCP connection.

Linux answers through sock_diag(7). Where that is missing, as in some containers, /proc/net has the
same facts, but is far slower to read.
"""

import os
import socket
import struct
import sys
from contextlib import suppress
from pathlib import Path

Address = tuple[str, int]

_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST = 4, 20, 1
_TCP_LISTEN = 10
_ANY = 0xFFFFFFFF
_HEADER = struct.Struct("=IHH8x")  # nlmsghdr: length, type and flags
_ANSWER = struct.Struct("=xB62xII")  # inet_diag_msg: state, uid and inode
# Each table, with the prefix that it puts before an IPv4 address.
_TABLES = {"/proc/net/tcp": b"", "/proc/net/tcp6": bytes(10) + b"\xff\xff"}
# The kernel returns a table in chunks, and can skip a row while sockets open and close.
_TABLE_READS = 3


def is_own_user(theirs: Address, ours: Address) -> bool:
    """Whether the other end is open, and belongs to this user. Always true outside Linux."""
    if sys.platform != "linux":
        return True
    try:
        owner = _owner_by_sock_diag(theirs, ours)
    except OSError:
        owner = _owner_in_tables(theirs, ours)
    return owner == os.geteuid()


def system_can_tell() -> bool:
    """Whether `is_own_user` works here. It is tried on a connection of our own."""
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        socket.create_connection(server.getsockname()) as client,
    ):
        return sys.platform == "linux" and is_own_user(client.getsockname(), server.getsockname())


def _owner_by_sock_diag(local: Address, remote: Address) -> int | None:
    """The uid of the socket with these two addresses, if it is open. Raises OSError."""
    query = (  # inet_diag_req_v2, for any state, any interface and any cookie
        struct.pack("=BBxxI", _family(local), socket.IPPROTO_TCP, _ANY)
        + struct.pack("!HH16s16s", local[1], remote[1], _packed(local), _packed(remote))
        + struct.pack("=III", 0, _ANY, _ANY)
    )
    header = _HEADER.pack(_HEADER.size + len(query), _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
        kernel.settimeout(1)
        kernel.send(header + query)
        answer = kernel.recv(4096)
    if _HEADER.unpack_from(answer)[1] != _SOCK_DIAG_BY_FAMILY:
        raise OSError("there is no such socket, or no sock_diag for TCP")  # both give ENOENT
    state, uid, inode = _ANSWER.unpack_from(answer, _HEADER.size)
    # A closed socket has no inode, and shows as root's. With no match, a listener may be given.
    return int(uid) if inode and state != _TCP_LISTEN else None


def _owner_in_tables(local: Address, remote: Address) -> int | None:
    for table, prefix in [*_TABLES.items()] * _TABLE_READS:
        with suppress(OSError), Path(table).open(encoding="ascii") as rows:
            ends = f" {_as_in_table(local, prefix)} {_as_in_table(remote, prefix)} "
            for row in rows:
                if ends in row and (columns := row.split())[9] != "0":  # the inode
                    return int(columns[7])
    return None


def _as_in_table(address: Address, ipv4_prefix: bytes) -> str:
    prefix = ipv4_prefix if _family(address) == socket.AF_INET else b""
    words = struct.iter_unpack("=I", prefix + _packed(address))
    return f"{''.join(f'{word:08X}' for (word,) in words)}:{address[1]:04X}"


def _family(address: Address) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in address[0] else socket.AF_INET


def _packed(address: Address) -> bytes:
    return socket.inet_pton(_family(address), address[0])
