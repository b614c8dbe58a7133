"""The control API's GET routes. Each gives the `data` of its answer."""

from typing import Any

from pydantic import Field
from starlette.requests import Request

from workrail_actors.store import overview, reports, runs
from workrail_actors.store.records import as_record
from workrail_actors.store.runs import State
from workrail_actors.triggers.fields import Block
from workrail_actors.web.scene import Scene


class RunQuery(Block):
    """The query string of a list of runs, here and in the console."""

    state: State | None = None
    trigger: str = ""
    workflow: str = ""
    q: str = ""
    page: int = Field(1, ge=1, le=10**9)
    limit: int = Field(50, ge=1, le=1000)

    @property
    def wanted(self) -> overview.RunFilter:
        states = (self.state,) if self.state else ()
        return overview.RunFilter(states, self.trigger, self.workflow, self.q.strip())

    @property
    def offset(self) -> int:
        return (self.page - 1) * self.limit


def tree(scene: Scene, _request: Request) -> Any:
    return as_record(scene.tree.children() if scene.tree else [])


def triggers(scene: Scene, _request: Request) -> Any:
    config = scene.config()
    listed = [
        {
            "id": trigger.id,
            "provider": trigger.provider,
            "workflowId": trigger.workflow_id,
            "workspacePath": str(trigger.workspace_path),
            "goal": trigger.goal or trigger.goal_template or "",
            "sandboxOff": trigger.sandbox.off,
        }
        for trigger in config.triggers.values()
    ]
    return {"triggers": listed, "problems": config.warnings}


def sessions(scene: Scene, request: Request) -> Any:
    query = RunQuery.model_validate(dict(request.query_params))
    with scene.store.reading() as db:
        page = overview.page(db, query.wanted, query.limit, query.offset)
    return {"sessions": as_record(page.runs), "totalCount": page.total}


def session(scene: Scene, request: Request) -> Any:
    with scene.store.reading() as db:
        return as_record(reports.report(db, runs.find(db, request.path_params["id"])))


def workflows(scene: Scene, _request: Request) -> Any:
    listed = [
        entry.workflow.model_dump(include={"id", "name", "description", "version"})
        | {"source": entry.source.category}
        for entry in scene.workflows()
    ]
    return {"workflows": listed}


QUESTIONS = {
    "/api/v2/tree": tree,
    "/api/v2/triggers": triggers,
    "/api/v2/sessions": sessions,
    "/api/v2/sessions/{id}": session,
    "/api/v2/workflows": workflows,
}
