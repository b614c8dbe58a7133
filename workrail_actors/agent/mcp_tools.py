"""The agent's MCP tools. The host calls the servers, so their secrets stay out of the sandbox."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from workrail_actors.agent.context import AgentContext
from workrail_actors.agent.prompt import untrusted
from workrail_actors.domain.mcp_servers import full_name
from workrail_actors.domain.request import Request
from workrail_actors.store.runs import Parked, ParkReason
from workrail_actors.text import head_and_tail, some_of
from workrail_actors.trusted_path import mark_as_written
from workrail_actors.workspace.tools.base import PAGE, Tool, ToolResult

if TYPE_CHECKING:
    from workrail_actors.agent.mcp_client import McpConnection

RETRY_AFTER_S = 60
_LONGEST_DESCRIPTION = 2_000
# The model API refuses these at the top of a schema. The server still checks the arguments.
_UNSUPPORTED_KEYWORDS = ("oneOf", "anyOf", "allOf")


class McpTool(Tool):
    """Stands for any MCP tool in the dispatcher. Its server has its schema."""

    name = "mcp"

    @classmethod
    def summarise(cls, arguments: Mapping[str, Any]) -> str:
        return json.dumps(arguments, ensure_ascii=False) if arguments else ""


class McpTools:
    """One run's connections to its trigger's servers, each made when it is first needed."""

    def __init__(self, request: Request, workspace: Path, ctx: AgentContext) -> None:
        trigger, allowed = ctx.trigger(), request.allowed_tools
        self._ctx, self._servers = ctx, trigger.mcp_servers if trigger else {}
        self._writable = (workspace, *request.settings.sandbox.write)
        self._connections: dict[str, McpConnection] = {}
        # The server and the tool that each name stands for.
        self.names = {
            full_name(name, tool): (name, tool)
            for name, server in self._servers.items()
            for tool in server.tools
            if allowed is None or full_name(name, tool) in allowed
        }

    def close(self) -> None:
        while self._connections:
            self._connections.popitem()[1].close()

    def definitions(self) -> list[dict[str, Any]] | Parked:
        """The tools' entries in a request to the model."""
        if parked := self.connect([*self.names]):
            return parked
        definitions = []
        for name, (server, tool) in self.names.items():
            offered = self._connections[server].tools[tool]
            schema = {
                k: v for k, v in offered.input_schema.items() if k not in _UNSUPPORTED_KEYWORDS
            }
            description = self._ctx.masker.json(offered.description or tool)
            definitions.append(
                {
                    "name": name,
                    "description": head_and_tail(description, _LONGEST_DESCRIPTION),
                    "input_schema": self._ctx.masker.json(schema) | {"type": "object"},
                }
            )
        return definitions

    def connect(self, names: Sequence[str]) -> Parked | None:
        """Make sure that these tools' servers answer now, so that no call goes to a dead one."""
        for server in dict.fromkeys(self.names[name][0] for name in names):
            with self._ctx.waiting():
                problem = self._connect(server)
            if problem:
                detail = f"The MCP server {server} cannot be used. Retrying every minute. {problem}"
                return Parked(ParkReason.MCP, detail, self._ctx.clock.now() + RETRY_AFTER_S)
        return None

    def _connect(self, name: str) -> str | None:
        """Returns what is wrong, if anything."""
        from workrail_actors.agent.mcp_client import McpConnection, McpFailure  # loads the SDK

        ctx, server, connection = self._ctx, self._servers[name], self._connections.get(name)
        if not (connection and connection.answers()):
            if connection:
                connection.close()
            mark_as_written(ctx.settings, self._writable)
            connection = McpConnection(server, ctx.settings, ctx.masker, ctx.cancel)
            self._connections[name] = connection
            try:
                connection.open()
            except McpFailure as error:
                return str(error)
        if missing := [tool for tool in server.tools if tool not in connection.tools]:
            offered = some_of([*connection.tools], 50) or "none"
            fix = "Correct `tools`, and reload"
            return f"It has no tool {some_of(missing)}. {fix}. It has: {offered}."
        return None

    def call(self, name: str, arguments: dict[str, Any]) -> ToolResult:
        """Call a tool once, after `connect`. Raises Cancelled."""
        server, tool = self.names[name]
        with self._ctx.waiting():
            result = self._connections[server].call(tool, arguments)
        text = head_and_tail(self._ctx.masker.json(result.text), PAGE)
        return replace(result, text=untrusted(name, text))
