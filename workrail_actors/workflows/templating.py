"""Filling `{{name}}` and `{{a.b}}` from the run's context."""

import re

from workrail_actors.workflows.conditions import Context
from workrail_actors.workflows.values import shown, type_name

TOKEN = re.compile(r"\{\{(?!wr\.)([A-Za-z_]\w*(?:\.[A-Za-z_]\w*)*)\}\}", re.ASCII)


def fill(text: str, context: Context) -> str:
    return TOKEN.sub(lambda token: _look_up(token[1], context), text)


def _look_up(path: str, context: Context) -> str:
    reached, *rest = path.split(".")
    value = context.get(reached)
    for key in rest:
        match value:
            case None:
                break
            case dict():
                value = value.get(key)
            case list() if key == "length":
                value = len(value)
            case _:
                found = f"{type_name(value)} ({shown(value)[:60]})"
                return f"[unset: {path} -- '{reached}' is {found}, not an object]"
        reached = key
    return f"[unset: {path}]" if value is None else shown(value)
