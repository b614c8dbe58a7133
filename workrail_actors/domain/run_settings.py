"""The keys of a trigger that are stored with each of its runs, without their secrets."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    ValidationInfo,
    model_validator,
)

from workrail_actors.domain import fields
from workrail_actors.domain.delivery_settings import DeliverySettings, without_credentials
from workrail_actors.domain.hosts import Credentials, Host, Hosts, find_entry

Tier = Literal["lightweight", "mid", "heavy"]
Effort = Literal["low", "medium", "high", "xhigh", "max"]
PROVIDERS = ANTHROPIC, BEDROCK, VERTEX, FOUNDRY = "anthropic", "amazon-bedrock", "vertex", "foundry"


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


def _as_list(value: Any) -> Any:
    return (value,) if isinstance(value, str) else () if value is None else value


Paths = Annotated[tuple[Annotated[Path, AfterValidator(_absolute)], ...], BeforeValidator(_as_list)]
Names = Annotated[tuple[Annotated[str, AfterValidator(_variable)], ...], BeforeValidator(_as_list)]


def _image_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._:/@-]{0,511}", name):
        raise ValueError("must name a container image, such as node:22")
    return name


class SandboxOptions(fields.ConfigBlock):
    """The `sandbox:` block: what commands may access outside the workspace."""

    off: fields.YamlFlag = False
    network: fields.YamlFlag = False
    image: Annotated[fields.YamlText, AfterValidator(_image_name)] | None = None
    hosts: Hosts = ()
    # Not stored with a run, which reads them from the current trigger.
    credentials: Credentials = Field(default=(), exclude=True)
    read: Paths = ()
    write: Paths = ()
    env: Names = ()
    setup_env: Names = ()
    setup_read: Paths = ()
    memory_mb: fields.Count | None = None
    max_processes: fields.Count | None = None
    disk_mb: fields.Count | None = None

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

    @model_validator(mode="after")
    def _keys_can_apply(self) -> Self:
        if self.image and self.off:
            raise ValueError("with off, commands do not run in the image. Keep only one")
        if self.hosts and (self.network or self.off):
            raise ValueError("hosts limits nothing while the whole network is open. Keep only one")
        for host in (Host.of_url(credential.url) for credential in self.credentials):
            if not find_entry(self.hosts, host):
                raise ValueError(f"credentials are given for {host.entry}. Add it to hosts")
        return self


def _service_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}", name):
        raise ValueError("names the service's log file. Use up to 64 letters, digits, - and _")
    return name


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("must not hold a NUL character")
    return text


def _settable(name: str) -> str:
    if name in ("HOME", "TMPDIR"):
        raise ValueError(f"{name} is the run's own folder, and cannot be set. Remove it")
    return _variable(name)


ShellText = Annotated[fields.YamlText, AfterValidator(_without_nul)]


class Service(fields.ConfigBlock):
    """An entry of `services:`: a server that runs in the sandbox for a run's commands to use."""

    name: Annotated[fields.YamlText, AfterValidator(_service_name)]
    command: ShellText
    ready: ShellText = "true"
    ready_seconds: fields.Amount = 60


def _distinct(services: tuple[Service, ...]) -> tuple[Service, ...]:
    names = [service.name for service in services]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"two services are named {repeated[0]}. Rename one")
    return services


def known_provider(name: str) -> str:
    """Return a model's name if it is `provider/model-id`. Raises ValueError."""
    provider, _, model_id = name.partition("/")
    if not (provider and model_id):
        raise ValueError(f"needs a provider and a model id. Write anthropic/{name.strip('/')}")
    if provider not in PROVIDERS:
        raise ValueError(
            f"{provider!r} is not a provider. Use {', '.join(PROVIDERS)}. For a gateway's model, "
            f"set ANTHROPIC_BASE_URL and write anthropic/{name}"
        )
    return name


def _model(name: str, info: ValidationInfo) -> str:
    # Only triggers.yml has a context. A stored request must load, whatever it names.
    return known_provider(name) if info.context else name


class AgentConfig(fields.ConfigBlock):
    """The `agentConfig:` block: the model, and a run's limits."""

    model: Annotated[fields.YamlText, AfterValidator(_model)] | None = None
    model_tier: Tier | None = None
    effort: Effort | None = None
    max_session_minutes: fields.Amount = 60
    max_turns: fields.Count = 200
    max_output_tokens: fields.Count | None = None
    max_cost_usd: fields.Amount = 10
    max_subagent_depth: fields.Count = 3
    stall_timeout_seconds: fields.Count = 120
    stuck_abort_policy: Literal["abort", "notify_only"] = "abort"
    no_progress_abort_enabled: fields.YamlFlag = False


def _repository(address: str) -> str:
    if re.match(r"https?://[^/]*@|\w+://[^/]*:[^/]*@", address):
        raise ValueError("must hold no user or password. Put the token in delivery.token")
    if not re.fullmatch(
        r"((https?|ssh|git|file)://|/|(\w[\w.-]*@)?\w[\w.-]*:(?![:/]/|:)).+", address
    ):
        raise ValueError("must be an address to clone, such as https://github.com/acme/shop.git")
    return address


def worker_label(name: str) -> str:
    """Return a worker's label in lower case. Raises ValueError."""
    if not re.fullmatch(r"[a-z0-9][a-z0-9._-]{0,62}", label := name.strip().lower()):
        raise ValueError("a label is one word of up to 63 letters, digits, dots, - and _")
    return label


# A run stores them without passwords and queries, and reads those from its trigger.
_ReferenceUrls = Annotated[
    fields.Urls, PlainSerializer(lambda urls: tuple(map(without_credentials, urls)))
]


class RunSettings(DeliverySettings):
    workspace_path: fields.ConfigPath | None = None
    repository: Annotated[fields.YamlText, AfterValidator(_repository)] | None = None
    soul_file: fields.ConfigPath | None = None
    reference_urls: _ReferenceUrls = ()
    agent_config: AgentConfig = AgentConfig()
    setup: fields.CommandList = ()
    checks: fields.CommandList = ()
    proof: Literal["full", "checks"] = "full"
    test_paths: fields.CommandList = ()
    services: Annotated[tuple[Service, ...], AfterValidator(_distinct)] = ()
    env: dict[Annotated[str, AfterValidator(_settable)], ShellText] = Field(default_factory=dict)
    sandbox: SandboxOptions = SandboxOptions()
    confirmations: Literal["pass", "ask"] = "pass"
    runs_on: Annotated[fields.YamlText, AfterValidator(worker_label)] | None = None

    @property
    def worker_label(self) -> str | None:
        """The label of the workers that its runs go to. A run in place stays with the daemon."""
        return None if self.branch_strategy == "none" else self.runs_on
