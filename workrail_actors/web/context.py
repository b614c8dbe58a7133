"""The daemon's state, as the console, the metrics and the control API read it."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from workrail_actors.clock import Clock
from workrail_actors.domain.users import User
from workrail_actors.errors import UserError
from workrail_actors.service.config import Config
from workrail_actors.service.faults import Fault
from workrail_actors.service.operator_orders import request_to_retry
from workrail_actors.store.database import Database, Db
from workrail_actors.store.runs import Run
from workrail_actors.supervision.tree import Tree
from workrail_actors.views.advice import has_undelivered_result
from workrail_actors.web.errors import ErrorResponse
from workrail_actors.workflows.catalog import Listed


@dataclass(frozen=True, slots=True)
class WebContext:
    store: Database
    clock: Clock
    config: Callable[[], Config]  # a reload replaces it
    tree: Tree | None  # None in the read-only console, when no daemon runs
    faults: Callable[[], list[Fault]] = list

    def workspaces(self) -> list[Path]:
        return self.config().workspaces

    def allowed_folder(self, user: User, folder: Path) -> Path:
        """The folder for this user's run. Raises ErrorResponse if they may not use it."""
        if user.is_owner:
            return folder
        # Compared as text, so that the answer says nothing of what else is on the disk.
        named, wanted = self.workspaces(), Path(os.path.normpath(folder))
        if found := next((one for one in named if wanted in (one, one.resolve())), None):
            return found
        listed = ", ".join(map(str, named)) or "there is none"
        message = f"Only the owner can start a run outside a folder that a trigger names: {listed}."
        raise ErrorResponse(403, message)

    def why_no_retry(self, db: Db, user: User, run: Run) -> str | None:
        """Why this user's order to retry a failed root run would be refused, if it would."""
        try:
            if not has_undelivered_result(db, run):
                request_to_retry(db, run, self.config(), by_owner=user.is_owner)
        except UserError as refusal:
            return str(refusal)
        return None

    def workflows(self) -> list[Listed]:
        """List the workflows that are available in any trigger's workspace."""
        config = self.config()
        folders = self.workspaces() or [config.settings.home]
        listed = {e.workflow.id: e for at in folders for e in config.catalog.listing(at).workflows}
        return [listed[name] for name in sorted(listed)]
