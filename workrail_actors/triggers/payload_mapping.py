"""Turning a JSON payload into a goal and a context, by a trigger's paths and templates."""

import json
import re
from collections.abc import Mapping
from typing import Any

from workrail_actors.domain.request import Request
from workrail_actors.triggers.trigger import DEFAULT_GOAL, DispatchCondition, Trigger

_MISSING = object()
_PLACEHOLDER = re.compile(r"\{\{([^{}]*)\}\}")


def _lookup(payload: Any, path: str) -> Any:
    value = payload
    for segment in path.strip().removeprefix("$").removeprefix(".").split("."):
        if isinstance(value, dict) and segment in value:
            value = value[segment]
        elif isinstance(value, list) and segment.isdecimal() and int(segment) < len(value):
            value = value[int(segment)]
        else:
            return _MISSING
    return value


def _as_text(value: Any) -> str:
    match value:
        case str():
            return value
        case float() if value.is_integer():
            return str(int(value))
        case list() if not any(isinstance(item, dict | list) for item in value):
            return ",".join(map(_as_text, value))
        case _:
            return json.dumps(value, ensure_ascii=False)


def goal_of(trigger: Trigger, payload: Mapping[str, Any]) -> str:
    """The filled-in template; or, if any of its values is missing, the plain goal."""
    template = trigger.goal_template or (None if trigger.goal else "{{$.goal}}")
    if template:
        values = {path: _lookup(payload, path) for path in _PLACEHOLDER.findall(template)}
        if not any(value is None or value is _MISSING for value in values.values()):
            goal = _PLACEHOLDER.sub(lambda match: _as_text(values[match[1]]), template)
            if goal.strip():
                return goal
    return trigger.goal or DEFAULT_GOAL


def context_of(trigger: Trigger, payload: Mapping[str, Any]) -> dict[str, Any]:
    if not trigger.context_mapping:
        return {"payload": payload}
    values = {name: _lookup(payload, path) for name, path in trigger.context_mapping.items()}
    return {name: value for name, value in values.items() if value is not _MISSING}


def should_dispatch(trigger: Trigger, payload: Mapping[str, Any]) -> bool:
    condition = trigger.dispatch_condition
    if condition is None:
        return True
    value = _lookup(payload, condition.payload_path)
    return isinstance(value, str | int | float) and _as_text(value) == condition.equals


def why_unmet(condition: DispatchCondition, payload: Mapping[str, Any]) -> str:
    """Explain why a payload does not meet the trigger's dispatchCondition."""
    path = condition.payload_path
    found = "missing" if (value := _lookup(payload, path)) is _MISSING else repr(_as_text(value))
    found = found if len(found) <= 200 else "something long"  # a cut could leave half a secret
    return f"dispatchCondition wants {path} to be {condition.equals!r}, not {found}"


def new_request(trigger: Trigger, payload: Mapping[str, Any], dedupe_key: str | None) -> Request:
    return Request(
        trigger_id=trigger.id,
        workflow_id=trigger.workflow_id,
        goal=goal_of(trigger, payload),
        context=context_of(trigger, payload),
        settings=trigger.run_settings,
        dedupe_key=dedupe_key,
        lane=trigger.lane,
        queue_limit=trigger.queue_limit,
    )
