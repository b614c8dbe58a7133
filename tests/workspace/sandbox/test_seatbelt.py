"""The macOS profile as text. The other tests here run it for real, but only on a Mac."""

from pathlib import Path

from workrail_actors.workspace.sandbox.bounds import Access, Bounds, PathRule
from workrail_actors.workspace.sandbox.seatbelt import Seatbelt


def profile(*rules, network=False):
    argv = Seatbelt((3200,)).launch(Bounds(rules, network=network), ["true"], Path("/")).argv
    return argv[argv.index("-p") + 1]


def test_a_deeper_rule_comes_later_and_the_folders_above_it_cannot_be_moved():
    text = profile(PathRule(Path("/w/.git/hooks"), Access.READ), PathRule(Path("/w"), Access.WRITE))
    assert text.index("(allow file-write*") < text.index("(deny file-write*")
    assert '(deny file-write-unlink (literal "/w/.git"))' in text


def test_our_own_ports_stay_closed_even_with_the_network_open():
    text = profile(network=True)
    assert text.index('(remote ip "*:*")') < text.index('(remote ip "localhost:3200")')
    assert '"*:*"' not in profile()


def test_a_path_cannot_add_rules():
    assert r'(subpath "/a\")) (allow default) \\")' in profile(
        PathRule(Path('/a")) (allow default) \\'), Access.READ)
    )
