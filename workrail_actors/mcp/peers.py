"""Whose process is at the other end of a loopback connection. Only Linux tells."""

import os
import socket
import struct
import sys
from contextlib import suppress
from pathlib import Path

Address = tuple[str, int]

# An IPv6 socket that talks to an IPv4 address is listed in the second, with this before it.
_TABLES = {"/proc/net/tcp": b"", "/proc/net/tcp6": bytes(10) + b"\xff\xff"}
# The kernel hands a table out in pieces, and may skip a row if others come and go meanwhile.
_LOOKS = 3


def is_own_user(theirs: Address, ours: Address) -> bool:
    if sys.platform != "linux":
        return True
    for _ in range(_LOOKS):
        for table, prefix in _TABLES.items():
            ends = f" {_spelt(prefix, theirs)} {_spelt(prefix, ours)} "
            with suppress(OSError), Path(table).open(encoding="ascii") as rows:
                for row in rows:
                    # A socket that was closed has no inode, and is listed as root's.
                    if ends in row and (columns := row.split())[9] != "0":
                        return int(columns[7]) == os.geteuid()
    return False


def _spelt(prefix: bytes, address: Address) -> str:
    words = struct.iter_unpack("=I", prefix + socket.inet_aton(address[0]))
    return f"{''.join(f'{word:08X}' for (word,) in words)}:{address[1]:04X}"
