import json

import pytest

from tests.support.catalogs import put
from tests.support.editors import line_of_steps
from workrail_actors.actors import start_tree
from workrail_actors.mcp.replies import Failure
from workrail_actors.mcp.tools import Tools
from workrail_actors.settings import load_settings


class Agent:
    """Calls the tools directly, over a real store."""

    def __init__(self, root, environ):
        self.home, self.workspace = root / "home", root / "workspace"
        self.workspace.mkdir(exist_ok=True)
        self.add(line_of_steps(3))
        settings = load_settings({"WORKRAIL_HOME": str(self.home)} | environ)
        self.tree = start_tree(settings.database, root / "events", None, pytest.fail)
        self.tools = Tools(settings, self.tree)

    def add(self, workflow):
        put(self.home / "workflows" / f"{workflow['id']}.json", workflow)
        return workflow["id"]

    def call(self, name, key="", **arguments):
        """The reply or the failure as JSON, or else the reply's text items."""
        try:
            texts = self.tools.call(name, arguments, key)
        except Failure as failure:
            return json.loads(json.dumps(failure.body))
        return json.loads(texts[0]) if texts[0].startswith("{") else texts

    def here(self, name, **arguments):
        return self.call(name, **{"workspacePath": str(self.workspace)} | arguments)

    def start(self, workflow_id="team.line", goal="Test", **more):
        return self.here("start_workflow", workflowId=workflow_id, goal=goal, **more)

    def go(self, step, **arguments):
        token = step if isinstance(step, str) else step["continueToken"]
        return self.call("continue_workflow", continueToken=token, **arguments)

    def sql(self, query):
        return self.tree.store.write(lambda db: [tuple(row) for row in db.execute(query)])


@pytest.fixture
def connect(tmp_path):
    """Each call gives another server on the same home."""
    agents = []

    def connect(**environ):
        agents.append(Agent(tmp_path.resolve(), environ))
        return agents[-1]

    yield connect
    for agent in agents:
        agent.tree.stop()


@pytest.fixture
def agent(connect):
    return connect(WORKRAIL_JSON_RESPONSES="true")
