"""What the console, the metrics and the control API's questions look at."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from workrail_actors.clock import Clock
from workrail_actors.service.config import Config
from workrail_actors.store.database import Database
from workrail_actors.supervision.tree import Tree
from workrail_actors.workflows.listing import Listed


@dataclass(frozen=True, slots=True)
class WebContext:
    store: Database
    clock: Clock
    config: Callable[[], Config]  # a reload replaces it
    tree: Tree | None  # None: no daemon runs, and all is read-only

    def workspaces(self) -> list[Path]:
        return sorted({trigger.workspace_path for trigger in self.config().triggers.values()})

    def workflows(self) -> list[Listed]:
        """Those that can be started in some trigger's workspace, or anywhere."""
        config = self.config()
        places = self.workspaces() or [config.settings.home]
        listed = {e.workflow.id: e for at in places for e in config.catalog.listing(at).workflows}
        return [listed[name] for name in sorted(listed)]
