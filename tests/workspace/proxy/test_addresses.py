"""The address check, on its own: nothing here opens a connection or asks a name server."""

import pytest

from workrail_actors.domain.hosts import Host, find_entry
from workrail_actors.workspace.proxy.addresses import destinations
from workrail_actors.workspace.proxy.errors import Refused

HOST, WILDCARD = Host("a.example.invalid", 443), "*.example.invalid"
PUBLIC = ["100.128.0.1", "2600::1"]


@pytest.mark.parametrize(
    "address",
    [
        *("127.0.0.1", "127.9.9.9", "0.0.0.0", "10.1.2.3", "172.16.0.1", "192.168.1.1"),
        *("169.254.169.254", "100.100.100.200", "224.0.0.1", "255.255.255.255"),
        *("::1", "::", "fe80::1%eth0", "fd00:ec2::254", "fec0::1", "ff02::1", "::127.0.0.1"),
        *("::ffff:127.0.0.1", "::ffff:100.64.0.1", "64:ff9b::a00:1", "2002:a9fe:a9fe::1"),
    ],
)
def test_a_wildcard_does_not_reach_a_name_with_any_address_that_is_not_public(address):
    with pytest.raises(Refused) as raised:
        destinations(HOST, WILDCARD, lambda _: [*PUBLIC, address])
    assert (raised.value.refusal.host, raised.value.refusal.reason) == (
        "a.example.invalid",
        "private_address",
    )


def test_a_name_is_resolved_once_and_only_the_checked_addresses_are_used():
    answers = [PUBLIC, ["127.0.0.1"]]
    assert destinations(HOST, WILDCARD, lambda _: answers.pop(0)) == PUBLIC
    assert answers == [["127.0.0.1"]]


def test_a_host_that_is_listed_by_its_own_name_may_be_private():
    entry = find_entry((WILDCARD, HOST.name), HOST)
    assert destinations(HOST, entry, lambda _: ["10.1.2.3"]) == [HOST.name]


@pytest.mark.parametrize(
    ("host", "entry"),
    [
        ("a.invalid:443", "a.invalid"),
        ("A.invalid.:80", "a.invalid"),
        ("a.invalid:22", None),
        ("x.a.invalid:443", None),
        ("b.invalid:8443", "b.invalid:8443"),
        ("b.invalid:443", None),
        ("x.y.c.invalid:443", "*.c.invalid"),
        ("c.invalid:443", None),
        ("xc.invalid:443", None),
        ("x.c.invalid.other.invalid:443", None),
    ],
)
def test_an_entry_allows_its_own_name_and_ports_only(host, entry):
    assert find_entry(("a.invalid", "b.invalid:8443", "*.c.invalid"), Host.parse(host)) == entry
