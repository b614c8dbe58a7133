"""The `mcpServers:` block of a trigger: the MCP servers whose tools its agent may call.

Values keep their `${VARIABLES}` until a server is started, and are never stored with a run.
"""

import os
import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Annotated, Literal, Self
from urllib.parse import unquote, urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, model_validator

from workrail_actors.domain import fields
from workrail_actors.domain.run_settings import ShellText
from workrail_actors.masking import names_a_secret, without_scheme
from workrail_actors.settings import Settings

_MAX_TOOL_NAME = 64  # the model API's limit
# `${NAME}` and `${NAME:-default}` as in .mcp.json, and `$NAME` as the last word, as in other keys.
_VARIABLE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}|(?<!\S)\$([A-Z_][A-Z0-9_]*)\Z")
_LOGIN = re.compile(r"://([^/@:\s]*):([^/\s]+)@")
_SECRET_FLAG = re.compile(r"--?[\w-]*(key|token|secret|password)", re.IGNORECASE)
_NOT_SECRET = ("HOME", "LANG", "LOGNAME", "PATH", "USER")


def expand(text: str, settings: Settings) -> str:
    """Replace the variables in a value. Raises ValueError if one is not set and has no default."""

    def value(found: re.Match[str]) -> str:
        name, default = found[1] or found[3], found[2]
        if not settings.get(name) and default is None:
            raise fields.unset_variable(name)
        return settings.get(name, default)

    return _VARIABLE.sub(value, text)


def _expandable(text: str, info: ValidationInfo) -> str:
    if info.context:
        expand(text, info.context["settings"])
    return text


def _tool(name: str) -> str:
    if not re.fullmatch(r"[\w./-]+", name, re.ASCII):
        raise ValueError(f"{name!r} is not a tool's name. List each tool that the agent may call")
    return name


def _server_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9-]+(_[A-Za-z0-9-]+)*", name):
        raise ValueError("is part of its tools' names. Use letters, digits, - and single _")
    return name


_Value = Annotated[ShellText, AfterValidator(_expandable)]


class McpServer(fields.ConfigBlock):
    """A local server (`command`) or a remote one (`url`), and the tools that are allowed."""

    type: Literal["stdio", "http", "streamable-http"] | None = None
    command: _Value = ""
    args: tuple[_Value, ...] = ()
    env: dict[fields.YamlText, _Value] = Field(default_factory=dict)
    url: _Value = ""
    headers: dict[fields.YamlText, _Value] = Field(default_factory=dict)
    tools: Annotated[
        tuple[Annotated[fields.YamlText, AfterValidator(_tool)], ...],
        BeforeValidator(fields.one_or_more),
    ]
    timeout_seconds: fields.Amount = 120

    @model_validator(mode="after")
    def _is_local_or_remote(self, info: ValidationInfo) -> Self:
        local = self.command or self.args or self.env or self.type == "stdio"
        remote = self.url or self.headers or self.type not in (None, "stdio")
        if (local and remote) or not (self.command or self.url):
            raise ValueError("give either command (with args and env) or url (with headers)")
        if not self.tools:
            raise ValueError("tools is empty. List each tool that the agent may call")
        if self.url and info.context:
            parts = urlsplit(expand(self.url, info.context["settings"]))
            if parts.scheme not in ("http", "https") or not parts.hostname:
                raise ValueError("url must start with http:// or https://")
            for name, text in self.headers.items():
                if not re.fullmatch("[ -~]*", name + expand(text, info.context["settings"])):
                    raise ValueError(f"the header {name} must be one line of ASCII. Retype it")
        return self

    def secrets(self, settings: Settings) -> Iterator[str]:
        """The values to mask: variables but paths, passwords in URLs, and names like `token`."""
        named = [*self.env.items(), *self.headers.items()]
        for text in self.command, self.url, *self.args, *(value for _, value in named):
            for found in _VARIABLE.finditer(text):
                name = found[1] or found[3]
                if name not in _NOT_SECRET and not _is_path(settings.get(name)):
                    yield without_scheme(settings.get(name))
            for user, password in _LOGIN.findall(expand(text, settings)):
                if password != user:  # masking postgres:postgres would hide an ordinary word
                    yield from (password, unquote(password))
        query = urlsplit(expand(self.url, settings)).query
        named += [pair.partition("=")[::2] for pair in (*query.split("&"), *self.args)]
        for flag, text in pairwise(self.args):
            if _SECRET_FLAG.fullmatch(flag) and not text.startswith("--"):
                named.append((flag, text))
            elif flag in ("--header", "-H"):
                name, _, value = text.partition(":")
                named.append((name, value.strip()))
        for name, text in named:
            if names_a_secret(name) and not _is_path(value := expand(text, settings)):
                yield without_scheme(value)


def _is_path(value: str) -> bool:
    return value.startswith("/") and os.path.lexists(value)


def full_name(server: str, tool: str) -> str:
    """The name by which the model calls a server's tool."""
    return f"mcp__{server}__{re.sub('[./]', '_', tool)}"


def _nameable(servers: dict[str, McpServer]) -> dict[str, McpServer]:
    names = [full_name(name, tool) for name, server in servers.items() for tool in server.tools]
    for name in names:
        if len(name) > _MAX_TOOL_NAME:
            raise ValueError(
                f"{name} is over {_MAX_TOOL_NAME} characters. Shorten the server's name"
            )
        if names.count(name) > 1:
            raise ValueError(f"two tools would be named {name}. Remove one")
    return servers


McpServers = Annotated[
    dict[Annotated[fields.YamlText, AfterValidator(_server_name)], McpServer],
    AfterValidator(_nameable),
]
