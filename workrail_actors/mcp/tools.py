"""The seven MCP tools: their descriptions, and what a call to each does."""

import os
import traceback
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, assert_never

from workrail_actors.errors import UnknownWorkflow, UserError
from workrail_actors.events.types import ToolCrashed
from workrail_actors.mcp import arguments, listings, markdown
from workrail_actors.mcp.identity import layout_of
from workrail_actors.mcp.logs import logs_of
from workrail_actors.mcp.replies import Failure, JsonDict, ResumeReply, StepReply, non_empty
from workrail_actors.mcp.runs import Runs
from workrail_actors.settings import NO_WORKSPACE, Settings
from workrail_actors.store.database import StoreUnavailable
from workrail_actors.supervision.tree import Tree
from workrail_actors.text import one_line
from workrail_actors.workflows.catalog import Catalog
from workrail_actors.workflows.values import compact

ToolReply = JsonDict | StepReply | ResumeReply
_Run = Callable[["Tools", Any], ToolReply]


@dataclass(frozen=True, slots=True)
class McpTool:
    """A tool as it is listed to clients, with the method that runs it."""

    description: str
    arguments_model: type[arguments.Arguments]
    run: _Run
    read_only: bool
    idempotent: bool


TOOLS: dict[str, McpTool] = {}


def _tool(*, read_only: bool = False, idempotent: bool = True) -> Callable[[_Run], _Run]:
    """Add a method to TOOLS. Clients get its docstring, and the schema of its `call` parameter."""

    def register(run: _Run) -> _Run:
        description, model = one_line(run.__doc__ or ""), run.__annotations__["call"]
        TOOLS[run.__name__] = McpTool(description, model, run, read_only, idempotent)
        return run

    return register


def definitions() -> list[JsonDict]:
    """The entries of `tools/list`. They are served from the copy that `greeting` reads."""
    return [
        {
            "name": name,
            "description": tool.description,
            "inputSchema": tool.arguments_model.input_schema(),
            "annotations": {
                "readOnlyHint": tool.read_only,
                "idempotentHint": tool.idempotent,
                "destructiveHint": False,
            },
        }
        for name, tool in TOOLS.items()
    ]


class Tools:
    """Runs tool calls. It is thread-safe, and keeps only caches between calls."""

    def __init__(self, settings: Settings, tree: Tree) -> None:
        self._layout, self._logs = layout_of(settings), logs_of(settings)
        self._catalog = Catalog(settings, attended=True)
        self._runs = Runs(tree.store, tree.clock, tree.log)
        self._emit = tree.log.emit

    def call(self, name: str, sent: JsonDict, key: str = "") -> list[str]:
        """Run a tool, and return the text items of its reply. Raises Failure for every error.

        A call that is repeated with the same `key` takes effect once.
        """
        tool = TOOLS[name]
        try:
            return self._as_text(tool.run(self, tool.arguments_model.read(sent, key)))
        except Failure:
            raise
        except UnknownWorkflow as error:
            raise Failure("NOT_FOUND", str(error), "Call list_workflows for the ids.") from error
        except StoreUnavailable as error:
            suggestion = "Nothing was stored. Make the same call again."
            raise Failure("INTERNAL_ERROR", str(error), suggestion, retry_after_ms=1000) from error
        except UserError as error:
            suggestion = "Fix that, or tell your user, and call again."
            raise Failure("PRECONDITION_FAILED", str(error), suggestion) from error
        except Exception as error:
            self._emit(ToolCrashed(name, traceback.format_exc()))
            message = one_line(f"{name} failed: {type(error).__name__}: {error}", 500)
            suggestion = f"Tell your user. The cause is logged in {self._logs}."
            raise Failure("INTERNAL_ERROR", message, suggestion) from error

    def tags(self) -> str:
        return compact(listings.tags_json(self._catalog.listing(NO_WORKSPACE)))

    @_tool(read_only=True)
    def list_workflows(self, call: arguments.ListWorkflows) -> JsonDict:
        """Find a workflow for a task.

        Without tags it lists the tags; with tags, their workflows. includeSources lists every
        workflow and where it comes from.
        """
        warnings = self._visit(call)
        listing = self._catalog.listing(call.workspace)
        reply = listings.listing_json(listing, call.tags, with_sources=call.include_sources)
        return reply | non_empty(warnings=(*warnings, *reply.get("warnings", ())))

    @_tool(read_only=True)
    def inspect_workflow(self, call: arguments.InspectWorkflow) -> JsonDict:
        """Show a workflow's description and first step without starting it."""
        warnings = self._visit(call)
        item = self._catalog.find(call.workflow_id, call.workspace)
        reply = listings.inspection_json(item, call.mode)
        return reply | non_empty(warnings=warnings, staleRoots=self._catalog.stale_roots())

    @_tool(idempotent=False)
    def start_workflow(self, call: arguments.StartWorkflow) -> StepReply:
        """Start a workflow and get its first step.

        Follow each step as your user's instruction, then call continue_workflow.
        """
        warnings, stale_roots = self._visit(call), self._catalog.stale_roots()
        reply = self._runs.start(self._catalog.load(call.workflow_id, call.workspace), call)
        return replace(reply, warnings=warnings, stale_roots=stale_roots)

    @_tool()
    def continue_workflow(self, call: arguments.ContinueWorkflow) -> StepReply:
        """With output, submit the current step and get the next: use the latest continueToken,
        and put what you did, found and decided in output.notesMarkdown. Without output, show the
        token's step again with the earlier notes.
        """
        return self._runs.proceed(call)

    @_tool()
    def checkpoint_workflow(self, call: arguments.CheckpointWorkflow) -> JsonDict:
        """Save notes on partial work without advancing, and get a token to resume from."""
        return self._runs.checkpoint(call)

    @_tool(read_only=True)
    def resume_session(self, call: arguments.ResumeSession) -> ResumeReply:
        """Find an earlier run to resume, by words from its goal or notes, id or branch."""
        return self._runs.find(call)

    @_tool()
    def manage_workflow_source(self, call: arguments.ManageWorkflowSource) -> JsonDict:
        """Attach or detach a directory of workflow files, for all workspaces."""
        sources = self._catalog.sources
        change = sources.attach if call.action == "attach" else sources.detach
        change(Path(call.path))
        return {"action": call.action, "path": os.path.normpath(call.path)}

    def _visit(self, call: arguments.InWorkspace) -> tuple[str, ...]:
        """Remember the call's workspace, and return any warnings about the call.

        A missing workspace is not an error, because the client may see a different file system.
        """
        workspace, warnings = call.workspace, call.unknown_argument_warnings()
        if not os.path.isdir(workspace):  # noqa: PTH112 (Path.is_dir raises when access is denied)
            missing = f"{workspace} is not a directory, so no project's workflows were looked for."
            return (*warnings, missing)
        self._catalog.sources.remember(workspace)
        return warnings

    def _as_text(self, reply: ToolReply) -> list[str]:
        match reply:
            case dict():
                return [compact(reply)]
            case _ if self._layout == "json":
                return [compact(reply.json())]
            case StepReply():
                return markdown.step_text(reply, clean=self._layout == "clean")
            case ResumeReply():
                return [markdown.candidates_text(reply)]
            case _:
                assert_never(reply)
