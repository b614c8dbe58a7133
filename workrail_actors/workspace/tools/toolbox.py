"""The tools' definitions, and the one way to call them."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from workrail_actors.cancel import Cancel
from workrail_actors.text import did_you_mean, head_and_tail, well_formed
from workrail_actors.workspace.sandbox.commands import Sandbox
from workrail_actors.workspace.tools.base import (
    LONGEST_RESULT,
    Tool,
    ToolContext,
    ToolFailure,
    ToolResult,
)
from workrail_actors.workspace.tools.bash import Bash
from workrail_actors.workspace.tools.files import Edit, Read, Write
from workrail_actors.workspace.tools.search import Glob, Grep

_BY_NAME: dict[str, type[Tool]] = {
    tool.__name__: tool for tool in (Bash, Read, Write, Edit, Glob, Grep)
}


def _definition(tool: type[Tool]) -> dict[str, Any]:
    """Pydantic's schema, less the titles, bounds and nulls that would be billed on every turn."""
    schema = tool.model_json_schema()
    properties = {
        name: {
            key: value
            for key, value in (field | field.get("anyOf", [{}])[0]).items()
            if key in ("type", "enum") or (key == "default" and value)
        }
        for name, field in schema["properties"].items()
    }
    return {
        "name": tool.__name__,
        "description": schema["description"],
        "input_schema": {
            "type": "object",
            "properties": properties,
            "required": schema["required"],
        },
    }


TOOLS = tuple(map(_definition, _BY_NAME.values()))


def summary_of(name: str, arguments: Mapping[str, Any]) -> str:
    """The command, path or pattern of a call. It is neither masked nor cut."""
    keys = {"Bash": ["command"], "Glob": ["pattern"], "Grep": ["pattern"]}
    values = (arguments.get(key) for key in keys.get(name, ["filePath", "file_path"]))
    return next((value for value in values if isinstance(value, str)), "")


class Toolbox:
    """One agent's tools. It remembers which files that agent has read."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._seen: dict[Path, tuple[int, ...]] = {}

    def call(
        self, name: str, arguments: Mapping[str, Any], *, timeout_s: float, cancel: Cancel
    ) -> ToolResult:
        """A masked, bounded result, whatever the arguments. Raises only Cancelled."""
        cancel.check()
        call = ToolContext(
            self._sandbox, self._seen, timeout_s, time.monotonic() + timeout_s, cancel
        )
        try:
            result = _parsed(name, arguments).run(call)
        except TimeoutError:
            advice = "Use a simpler pattern or a narrower path."
            result = ToolResult(f"{name} took too long. {advice}", is_error=True)
        except (ToolFailure, OSError, UnicodeError) as error:
            result = ToolResult(str(error), is_error=True)
        text = self._sandbox.masker.text(well_formed(result.text))
        return ToolResult(head_and_tail(text, LONGEST_RESULT), result.is_error)


def _parsed(name: str, arguments: Mapping[str, Any]) -> Tool:
    if name not in _BY_NAME:
        raise ToolFailure(f"There is no tool {name!r}.{did_you_mean(name, _BY_NAME)}")
    try:
        # Models send null for an argument that they mean to leave out.
        given = {key: value for key, value in arguments.items() if value is not None}
        return _BY_NAME[name].model_validate(given)
    except ValidationError as error:
        faults = "; ".join(f"{fault['loc'][0]}: {fault['msg']}" for fault in error.errors())
        raise ToolFailure(f"{name} was not run, as its arguments are wrong. {faults}.") from error
