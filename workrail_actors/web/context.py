"""The daemon's state, as the console, the metrics and the control API read it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from workrail_actors.clock import Clock
from workrail_actors.service.config import Config
from workrail_actors.store.database import Database
from workrail_actors.supervision.tree import Tree
from workrail_actors.workflows.catalog import Listed


@dataclass(frozen=True, slots=True)
class WebContext:
    store: Database
    clock: Clock
    config: Callable[[], Config]  # a reload replaces it
    tree: Tree | None  # None in the read-only console, when no daemon runs

    def workspaces(self) -> list[Path]:
        return sorted(
            {t.workspace_path for t in self.config().triggers.values() if t.workspace_path}
        )

    def workflows(self) -> list[Listed]:
        """List the workflows that are available in any trigger's workspace."""
        config = self.config()
        folders = self.workspaces() or [config.settings.home]
        listed = {e.workflow.id: e for at in folders for e in config.catalog.listing(at).workflows}
        return [listed[name] for name in sorted(listed)]
