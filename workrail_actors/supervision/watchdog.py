"""The Watchdog: tells systemd that the daemon is ready, and then that it is still healthy."""

import socket
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass

from workrail_actors.settings import Settings
from workrail_actors.supervision.actor import ActorSpec, Incarnation, SupervisedActor
from workrail_actors.supervision.tree import Tree

PINGS_PER_DEADLINE = 4


@dataclass(frozen=True, slots=True)
class Ping:
    pass


def with_watchdog(core: Sequence[ActorSpec], tree: Tree, settings: Settings) -> list[ActorSpec]:
    """Return the core actors, followed by a Watchdog if running under systemd."""
    if not settings.get("NOTIFY_SOCKET"):
        return [*core]
    names = {actor.name for actor in tree.actors()} | {spec.name for spec in core}
    return [*core, Watchdog.spec("watchdog", tree, names, settings)]


class Watchdog(SupervisedActor[Ping]):
    """Stops pinging while a core actor hangs, so that systemd restarts the process."""

    def __init__(
        self, incarnation: Incarnation, tree: Tree, core: Collection[str], settings: Settings
    ) -> None:
        super().__init__(incarnation)
        self._tree, self._core = tree, core
        address = settings.get("NOTIFY_SOCKET")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self._every_s = settings.number("WATCHDOG_USEC", 0) / 1e6 / PINGS_PER_DEADLINE

    def begin(self) -> None:
        self._send("READY=1")
        if self._every_s:
            self.handle(Ping())

    def handle(self, message: Ping) -> None:
        hung = [a.name for a in self._tree.actors() if a.state == "hung" and a.name in self._core]
        self._send(f"STATUS=Hung: {', '.join(hung)}" if hung else "WATCHDOG=1\nSTATUS=Serving")
        self._tree.tell_later(self.incarnation, self._every_s, message)

    def _send(self, status: str) -> None:
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
            sender.sendto(status.encode(), socket.MSG_DONTWAIT, self._address)
