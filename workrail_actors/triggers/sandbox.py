"""A trigger's `sandbox:` block: what its commands may reach beyond the workspace."""

import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BeforeValidator,
    model_validator,
)

from workrail_actors.triggers.fields import Block, Flag


def _absolute(path: Path) -> Path:
    try:
        path = path.expanduser()
    except RuntimeError as error:
        raise ValueError(f"{path} names the home of a user who does not exist") from error
    if not path.is_absolute() or not str(path).isprintable():
        raise ValueError(f"{str(path)!r} must be a path that starts with / or ~/")
    return path


def _variable(name: str) -> str:
    # The message leaves the text out: in `NAME=value` it may be a secret.
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise ValueError("give only a variable's name, such as NPM_TOKEN, with no $ and no value")
    return name


def _listed(value: Any) -> Any:
    return () if value is None else (value,) if isinstance(value, str) else value


Paths = Annotated[tuple[Annotated[Path, AfterValidator(_absolute)], ...], BeforeValidator(_listed)]
Names = Annotated[tuple[Annotated[str, AfterValidator(_variable)], ...], BeforeValidator(_listed)]


class SandboxOptions(Block):
    """Names and paths only, never a secret's value: this is stored with each run."""

    off: Flag = False
    network: Flag = False
    read: Paths = ()
    write: Paths = ()
    env: Names = ()
    setup_env: Names = ()
    setup_read: Paths = ()

    @model_validator(mode="before")
    @classmethod
    def _from_scalar(cls, value: Any) -> Any:
        match value.lower() if isinstance(value, str) else value:
            case False | "off" | "false":
                return {"off": True}
            case None | True | "on" | "true":
                return {}
            case dict() | SandboxOptions():
                return value
            case _:
                raise ValueError("write `off`, or a block with keys such as network, read and env")
