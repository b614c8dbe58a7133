"""The actors, one to a file. `supervision` starts, restarts and stops them."""

from collections.abc import Callable
from pathlib import Path

from workrail_actors.actors.logger import Logger
from workrail_actors.actors.store import Store
from workrail_actors.clock import Clock
from workrail_actors.lock import Lock
from workrail_actors.supervision.tree import Tree


def start_tree(
    database: Path,
    events_dir: Path,
    lock: Lock | None,
    on_fatal: Callable[[str], None],
    clock: Clock | None = None,
) -> Tree:
    """Start a supervisor tree with the two actors that every process needs: Logger and Store."""
    tree = Tree(database, lock, on_fatal, clock)
    tree.start(
        [Logger.spec("logger", tree.log, events_dir, tree.masker), Store.spec("store", tree.store)]
    )
    return tree
