"""A trigger's `sandbox:` block: what its commands may reach beyond the workspace."""

import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    model_validator,
)
from pydantic.alias_generators import to_camel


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


class SandboxOptions(BaseModel):
    """Names and paths only, never a secret's value: this is stored with each run."""

    model_config = ConfigDict(
        frozen=True,
        extra="ignore",
        alias_generator=to_camel,
        validate_by_name=True,
        hide_input_in_errors=True,
    )

    off: bool = False
    network: bool = False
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
