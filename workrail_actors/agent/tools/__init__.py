"""The tools with which the agent works on its workspace."""

from workrail_actors.agent.tools.base import ToolResult
from workrail_actors.agent.tools.toolbox import TOOLS, Toolbox, summary_of

__all__ = ["TOOLS", "ToolResult", "Toolbox", "summary_of"]
