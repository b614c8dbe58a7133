"""Compiles a definition with its routines, bindings and references, and caches the result."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Literal

from workrail_actors.errors import UserError
from workrail_actors.workflows.compiled import Workflow
from workrail_actors.workflows.compiler import FindRoutine, compile_workflow
from workrail_actors.workflows.definition import Definition
from workrail_actors.workflows.loader import read_definition
from workrail_actors.workflows.sources.files import read_file, real_path

PACKAGE_ROOT = real_path(Path(__file__)).parents[1]
MAX_CACHED = 512

parse = lru_cache(maxsize=MAX_CACHED)(read_definition)


@dataclass(frozen=True, slots=True)
class _Linked:
    workflow: Workflow
    # The inputs. Definitions are compared by identity, since `parse` caches them by text.
    definition: Definition
    routines: Mapping[str, Definition | None]
    bindings: Mapping[str, str]
    references: Mapping[tuple[str, str], str | None]


class Linker:
    """Compiles a definition again only when it, or something that it used, has changed."""

    def __init__(self) -> None:
        self._linked: dict[str, _Linked] = {}

    def link(self, definition: Definition, workspace: Path, routine: FindRoutine) -> Workflow:
        """`workspace` is a real path. Raises InvalidWorkflow, or UserError for bad bindings."""
        bindings = read_bindings(definition.id, workspace) if definition.extension_points else {}
        references: dict[tuple[str, str], str | None] = {
            (item.source, item.resolve_from): _resolve(item.source, item.resolve_from, workspace)
            for item in definition.references
        }
        origin = definition.document.origin
        last = self._linked.get(origin)
        if (
            last
            and last.definition is definition
            and (last.bindings, last.references) == (bindings, references)
            and all(routine(name) is used for name, used in last.routines.items())
        ):
            return last.workflow

        routines: dict[str, Definition | None] = {}

        def find_and_record(name: str) -> Definition | None:
            routines[name] = routine(name)  # the compiler asks only once for each
            return routines[name]

        workflow = compile_workflow(
            definition,
            routine=find_and_record,
            bindings=bindings,
            resolve_reference=lambda source, base: references[source, base],
        )
        if len(self._linked) >= MAX_CACHED:
            self._linked.clear()
        self._linked[origin] = _Linked(workflow, definition, routines, bindings, references)
        return workflow


def read_bindings(workflow_id: str, workspace: Path) -> dict[str, str]:
    """The values that the workspace gives to a workflow's slots. Raises UserError."""
    path = workspace / ".workrail/bindings.json"
    if not os.path.lexists(path):
        return {}
    fix = f'Write it as {{"{workflow_id}": {{"slot": "value"}}}}.'
    try:
        document = json.loads(read_file(path, real_path(workspace)).strip() or "{}")
    except json.JSONDecodeError as error:
        raise UserError(f"{path}:{error.lineno}: not valid JSON: {error.msg}. {fix}") from error
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path}: holds a value that is too long or too deep. {fix}") from error
    if not isinstance(document, dict):
        raise UserError(f"{path}: must hold one object. {fix}")
    if workflow_id not in document and all(isinstance(v, dict) for v in document.values()):
        return {}
    slots = document.get(workflow_id, document)
    if not (isinstance(slots, dict) and all(isinstance(value, str) for value in slots.values())):
        raise UserError(f"{path}: each slot's value must be text. {fix}")
    return slots


def _resolve(source: str, base: Literal["workspace", "package"], workspace: Path) -> str | None:
    root = workspace if base == "workspace" else PACKAGE_ROOT
    try:
        path = real_path(root / source)
        return str(path) if path.is_relative_to(root) and path.exists() else None
    except (OSError, ValueError):  # a name too long, or with a NUL in it
        return None
