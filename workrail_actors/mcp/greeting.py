"""What the server says of itself. A bridge answers with this while the primary starts.

So it imports only the standard library. The tools' schemas come from pydantic, and are read from a
file that `scripts/mcp-tool-list` generates.
"""

import json
from pathlib import Path
from typing import Any

NAME = "workrail-server"
INSTRUCTIONS = (
    "WorkRail guides you through a workflow, one step at a time. When your user asks for one, find "
    "it with list_workflows and begin with start_workflow. Do each step in full, then submit your "
    "notes with continue_workflow. In a long step, save progress with checkpoint_workflow. If you "
    "lose your place, call continue_workflow with only your latest token; if you have no token, "
    "call resume_session. Do not start the workflow again."
)
TAGS = {
    "uri": "workrail://tags",
    "name": "Workflow tags",
    "description": "The tags to pass to list_workflows, and when each fits.",
    "mimeType": "application/json",
}
TOOL_LIST = Path(__file__).with_name("tool_list.json")


def tool_list() -> list[dict[str, Any]]:
    return list(json.loads(TOOL_LIST.read_bytes()))
