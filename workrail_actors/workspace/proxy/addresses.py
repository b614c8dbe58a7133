"""Keeps a wildcard in `sandbox.hosts` from reaching this machine or a private network."""

import socket
from collections.abc import Callable
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from workrail_actors.domain.hosts import Host, is_wildcard
from workrail_actors.workspace.proxy.errors import Refused

_NAT64 = ip_network("64:ff9b::/96")


def is_public(text: str) -> bool:
    """False for loopback, private, link-local, multicast and reserved addresses."""
    address = ip_address(text)
    if isinstance(address, IPv6Address):
        # These forms carry an IPv4 address, which is where the packets end up.
        translated = IPv4Address(address.packed[-4:]) if address in _NAT64 else None
        if inner := address.ipv4_mapped or address.sixtofour or translated:
            return is_public(str(inner))
        if address.is_site_local:
            return False
    return address.is_global and not (address.is_multicast or address.is_reserved)


def _resolve(name: str) -> list[str]:
    return [str(found[4][0]) for found in socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)]


def destinations(
    host: Host, entry: str, resolve: Callable[[str], list[str]] = _resolve
) -> list[str]:
    """What to connect to for `host`, which `entry` allows. Raises Refused or OSError.

    A host that is listed by its own name may have any address, so the name is returned. Any other
    is resolved here, and only these addresses may be used: a second lookup could give others.
    """
    if not is_wildcard(entry):
        return [host.name]
    found = resolve(host.name)
    if not all(map(is_public, found)):
        detail = (
            f"{host.entry} has a loopback, private or link-local address, "
            "so sandbox.hosts must list it by its own name."
        )
        raise Refused(host.entry, "private_address", detail)
    return found
