"""The entry point for calling a workspace tool, with plain data in and out."""

import json
import threading
import time
from collections import ChainMap
from collections.abc import Mapping, MutableMapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from workrail_actors.cancel import Cancel
from workrail_actors.text import did_you_mean, head_and_tail, well_formed
from workrail_actors.workspace.sandbox.commands import Sandbox
from workrail_actors.workspace.tools import base
from workrail_actors.workspace.tools.bash import Bash
from workrail_actors.workspace.tools.files import Edit, Read, Write
from workrail_actors.workspace.tools.search import Glob, Grep

WORKSPACE_TOOLS: dict[str, type[base.WorkspaceTool]] = {
    tool.name: tool for tool in (Bash, Read, Write, Edit, Glob, Grep)
}
_SEEN_FILES_SAVED = 200


def summary_of(name: str, arguments: Mapping[str, Any]) -> str:
    """The command, path or pattern of a call to a workspace tool; "" for any other tool."""
    return WORKSPACE_TOOLS[name].summarise(arguments) if name in WORKSPACE_TOOLS else ""


class Toolbox:
    """Runs one agent's workspace tools, and remembers which files that agent has read."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._seen_files: dict[Path, base.SeenFile] = {}
        # Searches take turns. Side by side they would pass the GIL back and forth at each system
        # call, and take two to three times as long.
        self._searching = threading.Lock()

    def save_seen_files(self) -> str:
        """What the agent has read of its latest files, as JSON for `restore_seen_files`."""
        latest = [*self._seen_files.items()][-_SEEN_FILES_SAVED:]
        return json.dumps({str(path): seen for path, seen in latest})

    def restore_seen_files(self, saved: str) -> None:
        for path, (version, *rest) in json.loads(saved).items():
            self._seen_files[Path(path)] = base.SeenFile(tuple(version), *rest)

    def call(
        self, name: str, arguments: Mapping[str, Any], *, timeout_s: float, cancel: Cancel
    ) -> base.ToolResult:
        """Run a tool, and return its result masked and shortened. Raises only Cancelled."""
        return self._call((name, arguments), self._seen_files, timeout_s, cancel)

    def call_together(
        self, calls: Sequence[base.ToolCall], *, timeout_s: float, cancel: Cancel
    ) -> list[base.ToolResult]:
        """Run calls that only read, each on a thread, with the effect of running them in order."""
        assert all(WORKSPACE_TOOLS[name].only_reads for name, _ in calls)
        run = partial(self._call, timeout_s=timeout_s, cancel=cancel)
        views = [ChainMap({}, self._seen_files) for _ in calls]
        with ThreadPoolExecutor(len(calls), "read") as pool:
            results = list(pool.map(run, calls, views))
        read: set[Path] = set()
        for index, seen in enumerate(view.maps[0] for view in views):
            if read.isdisjoint(seen):
                self._seen_files.update(seen)
            else:  # what a second page adds to the agent's knowledge depends on the first
                results[index] = run(calls[index], self._seen_files)
            read.update(seen)
        return results

    def _call(
        self,
        asked: base.ToolCall,
        seen_files: MutableMapping[Path, base.SeenFile],
        timeout_s: float,
        cancel: Cancel,
    ) -> base.ToolResult:
        cancel.check()
        name, arguments = asked
        deadline = time.monotonic() + timeout_s
        call = base.ToolContext(self._sandbox, seen_files, timeout_s, deadline, cancel)
        try:
            if name not in WORKSPACE_TOOLS:
                hint = did_you_mean(name, WORKSPACE_TOOLS)
                raise base.ToolFailure(f"There is no tool {name!r}.{hint}")
            tool = WORKSPACE_TOOLS[name].parse(arguments)
            with self._searching if isinstance(tool, Glob | Grep) else nullcontext():
                result = tool.run(call)
        except TimeoutError:
            advice = "Use a simpler pattern or a narrower path."
            result = base.ToolResult(f"{name} took too long. {advice}", is_error=True)
        except (base.ToolFailure, OSError, UnicodeError) as error:
            result = base.ToolResult(str(error), is_error=True)
        text = self._sandbox.masker.text(well_formed(result.text))
        return replace(result, text=head_and_tail(text, base.LONGEST_RESULT))
