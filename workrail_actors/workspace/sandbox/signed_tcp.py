"""TCP signatures (RFC 2385), with which the kernel keeps other processes from a loopback server.

A socket that has a key drops every packet that is not signed with it, before any `accept`.
"""

import socket
import struct

SET_KEY_OPTIONS = _TCP_MD5SIG, _TCP_MD5SIG_EXT = 14, 32
_FOR_PREFIX = 1
_ANY_IPV4 = struct.pack("H", socket.AF_INET)
_ANY_IPV6 = struct.pack("H", socket.AF_INET6)
_ANY_MAPPED_IPV4 = _ANY_IPV6 + bytes(16) + b"\xff\xff"


def sign(connection: socket.socket, key: bytes) -> None:
    """Use this key with every peer. Raises OSError."""
    peers = [_ANY_IPV4] if connection.family == socket.AF_INET else [_ANY_IPV6, _ANY_MAPPED_IPV4]
    for peer in peers:
        option = struct.pack("128sBBHi80s", peer, _FOR_PREFIX, 0, len(key), 0, key)
        connection.setsockopt(socket.IPPROTO_TCP, _TCP_MD5SIG_EXT, option)


def is_supported() -> bool:
    """Whether this kernel has TCP signatures."""
    try:
        with socket.socket() as trial:
            sign(trial, b"trial")
    except OSError:
        return False
    return True
