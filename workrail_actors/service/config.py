"""The daemon's configuration: settings, triggers and workflows. A reload replaces it as a whole."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from pydantic import BaseModel, SecretStr

from workrail_actors.agent.prompt import default_soul_file
from workrail_actors.cluster import settings as cluster_settings
from workrail_actors.cluster.settings import ClusterSettings
from workrail_actors.domain.forges import FORGES
from workrail_actors.domain.run_settings import SandboxOptions
from workrail_actors.errors import UserError
from workrail_actors.git import has_commits_in
from workrail_actors.llm.models import custom_headers, described_models
from workrail_actors.masking import Masker, names_a_secret, without_scheme
from workrail_actors.settings import ALL_ADDRESSES, LOOPBACK, Settings, load_settings
from workrail_actors.triggers.file import (
    TriggerFile,
    TriggerProblem,
    check_soul_file,
    load_triggers,
    search_path,
)
from workrail_actors.triggers.sources import GitHubAccess
from workrail_actors.triggers.trigger import Trigger
from workrail_actors.views.config_status import ConfigStatus
from workrail_actors.workflows.catalog import Catalog
from workrail_actors.workspace.sandbox.limits import refuse_unenforced
from workrail_actors.workspace.sandbox.probe import SandboxProbe
from workrail_actors.workspace.sandbox.variables import refuse_secrets

_FIXED_AT_START = (
    "WORKRAIL_TRIGGER_HOST",
    "WORKRAIL_TRIGGER_PORT",
    "WORKRAIL_CONSOLE_HOST",
    "WORKRAIL_CONSOLE_PORT",
    "WORKRAIL_DATA_DIR",
    "TEMPORAL_ADDRESS",
    cluster_settings.KEY,
    cluster_settings.URL,
    cluster_settings.TIMEOUT,
)
_SECRET_VARIABLES = (
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_AUTH_TOKEN",
    "ANTHROPIC_FOUNDRY_API_KEY",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_BEARER_TOKEN_BEDROCK",
    *(forge.token_variable for forge in FORGES.values()),
    "BITBUCKET_TOKEN",
    "GIT_TOKEN",
    "WORKFLOW_GIT_AUTH_TOKEN",
    "WORKFLOW_REGISTRY_API_KEY",
    "WORKTRAIN_NOTIFY_WEBHOOK",
    *cluster_settings.SECRET_VARIABLES,
)
# Tokens in WORKFLOW_GIT_REPOS: a URL's password, a very long user name, or an `authToken` field.
_SOURCE_TOKEN = re.compile(
    r'://[^/@:\s]*:([^/@\s]+)@|://([^/@:\s]{20,})@|"authToken"\s*:\s*"([^"]+)"'
)


@dataclass(frozen=True, slots=True)
class Config:
    settings: Settings
    catalog: Catalog
    probe: SandboxProbe
    file: TriggerFile
    protected: tuple[Path, ...]  # triggers.yml, and the paths that are searched before it
    host: str
    max_concurrent: int
    max_daily_cost_usd: float
    retention_days: float
    secrets: tuple[str, ...] = field(repr=False)
    key_files: tuple[Path, ...]  # all triggers' signing keys and App keys: no run may read any
    cluster: ClusterSettings | None  # None on one machine
    environ: Mapping[str, str] = field(repr=False)
    digests: Mapping[Path, bytes | None] = field(repr=False)  # of the files, as they were loaded
    refused_reload: str | None = None

    @property
    def triggers(self) -> Mapping[str, Trigger]:
        return self.file.triggers

    @property
    def workspaces(self) -> list[Path]:
        """The folders that triggers name."""
        return sorted({t.workspace_path for t in self.triggers.values() if t.workspace_path})

    @property
    def warnings(self) -> list[str]:
        return [*self.settings.warnings, *(problem.message for problem in self.file.problems)]

    def changed_files(self) -> list[Path]:
        return [
            path for path, now in file_digests(self.digests).items() if now != self.digests[path]
        ]

    def status(self) -> ConfigStatus:
        return replace(
            ConfigStatus.of(self.file, self.settings),
            console_url=self.settings.console_url,
            refused_reload=self.refused_reload,
            not_reloaded=self._describe_changes(),
        )

    def _describe_changes(self) -> str | None:
        if not (changed := self.changed_files()):
            return None
        caps = ""
        with suppress(UserError):  # a reload says what is wrong with the file
            if (cap := load_settings(self.environ).max_daily_cost_usd) != self.max_daily_cost_usd:
                caps = f" The daily cap in force is ${self.max_daily_cost_usd:g}, not ${cap:g}."
        names = " and ".join(map(str, changed))
        return f"Changes to {names} are not in force.{caps} To apply them: worktrain daemon reload"


def file_digests(paths: Iterable[Path]) -> dict[Path, bytes | None]:
    """A digest of each file, or None if it cannot be read."""
    digests: dict[Path, bytes | None] = dict.fromkeys(paths)
    for path in digests:
        with suppress(OSError):
            if path.is_file():
                digests[path] = hashlib.sha256(path.read_bytes()).digest()
    return digests


def load_config(
    named: Path | None = None, environ: Mapping[str, str] = os.environ, *, triggers: bool = True
) -> Config:
    """Load everything. `named` is a triggers.yml or its folder. Raises UserError on a bad file."""
    settings = load_settings(environ)
    described_models(settings)  # a mistake in them is reported now, and not by the first run
    catalog = Catalog(settings)
    paths = search_path(settings, named)
    digests = file_digests([*paths, settings.config_file, settings.env_file])
    file = load_triggers(paths[-1], settings, catalog.load) if triggers else TriggerFile(paths[-1])
    if not triggers or not all(trigger.soul_file for trigger in file.triggers.values()):
        check_soul_file(default_soul_file(settings))
    secrets = (*secret_settings(settings), *_secrets_in(list(file.triggers.values())))
    servers = (server for one in file.triggers.values() for server in one.mcp_servers.values())
    secrets += tuple(secret for server in servers for secret in server.secrets(settings))
    index_tokens = tuple(_secrets_in([one.sandbox.credentials for one in file.triggers.values()]))
    host = settings.get("WORKRAIL_TRIGGER_HOST", "127.0.0.1")
    if host not in LOOPBACK:
        _require_hmac_secrets(file, host)
    _check_console_address(settings)
    if (retention_days := settings.number("retentionDays", 30)) <= 0:
        raise UserError(f"{settings.config_file}: retentionDays must be above 0.")
    if settings.number("minFreeDiskMb", 0) < 0:
        raise UserError(f"{settings.config_file}: minFreeDiskMb must be 0 or more.")
    if settings.setup_cache_mb < 0:
        raise UserError(f"{settings.config_file}: setupCacheMb must be 0 or more.")
    cluster = ClusterSettings.load(settings) if settings.get(cluster_settings.KEY) else None
    return Config(
        settings,
        catalog,
        SandboxProbe(settings),
        _skip_leaking_triggers(file, settings, Masker(secrets), Masker(index_tokens)),
        protected=tuple(paths),
        host=host,
        max_concurrent=max(int(settings.number("maxConcurrentSessions", 3)), 1),
        max_daily_cost_usd=settings.max_daily_cost_usd,
        retention_days=retention_days,
        secrets=(*secrets, *index_tokens),
        key_files=(*_signing_keys(file), *_app_keys(file), *(cluster.key_files if cluster else ())),
        cluster=cluster,
        environ=environ,
        digests=digests,
    )


def check_reload(old: Config, new: Config) -> None:
    """Raise UserError if a reload would drop a working trigger by mistake, or needs a restart."""
    if old.triggers and not new.file.path.is_file():
        raise UserError(f"{old.file.path} is gone. Restore it, or write `triggers: []` in it.")
    for name in _FIXED_AT_START:
        if new.settings.get(name) != old.settings.get(name):
            raise UserError(f"{name} has changed. Restart the daemon for that.")
    lost = old.triggers.keys() - new.triggers
    if lost:
        lost.add("")  # a broken trigger whose id is unreadable may be one of the lost
    if broken := [problem.message for problem in new.file.problems if problem.skipped in lost]:
        raise UserError("\n".join(broken))


def secret_settings(settings: Settings) -> Iterator[str]:
    yield from map(settings.get, _SECRET_VARIABLES)
    for name, value in custom_headers(settings).items():
        if names_a_secret(name):
            yield without_scheme(value)
    yield from (v for name, v in settings.values.items() if re.fullmatch(r"GIT_\w+_TOKEN", name))
    sources = f"{settings.get('WORKFLOW_GIT_REPOS')} {settings.get('WORKFLOW_GIT_REPO_URL')}"
    for found in _SOURCE_TOKEN.finditer(sources):
        token = next(filter(None, found.groups()))
        yield from {token, unquote(token)}


def _secrets_in(value: Any) -> Iterator[str]:
    match value:
        case SandboxOptions():
            return  # an index's token is not the daemon's own secret: `setup` may be given it
        case SecretStr():
            yield value.get_secret_value()
        case BaseModel():
            yield from _secrets_in(list(vars(value).values()))
        case list() | tuple():
            for item in value:
                yield from _secrets_in(item)


def _require_hmac_secrets(file: TriggerFile, host: str) -> None:
    generic = (trigger for trigger in file.triggers.values() if trigger.provider == "generic")
    if unsigned := [trigger.id for trigger in generic if not trigger.hmac_secret]:
        raise UserError(
            f"{file.path}: WORKRAIL_TRIGGER_HOST is {host}, so anyone who reaches it could start "
            f"{', '.join(unsigned)}. Give each an hmacSecret, or listen on 127.0.0.1."
        )


def _check_console_address(settings: Settings) -> None:
    host = settings.console_host
    if not settings.console_url and host not in (*LOOPBACK, *ALL_ADDRESSES):
        raise UserError(
            f"WORKRAIL_CONSOLE_HOST is {host}, but the console answers only to localhost and to "
            f"consoleUrl. Set consoleUrl in {settings.config_file} to the address that people open."
        )


def _signing_keys(file: TriggerFile) -> tuple[Path, ...]:
    return tuple(key for trigger in file.triggers.values() if (key := trigger.commit.signing_key))


def _app_keys(file: TriggerFile) -> Iterator[Path]:
    for trigger in file.triggers.values():
        if isinstance(trigger.source, GitHubAccess) and trigger.source.private_key_file:
            yield trigger.source.private_key_file


def _refuse_keys_in_repository(folder: Path | None, keys: Iterable[Path]) -> None:
    """Hiding the file would not be enough: a commit or a backup could hold a copy."""
    for key in keys:
        if folder and key.resolve().is_relative_to(folder.resolve()) and has_commits_in(folder):
            raise UserError(f"its repository holds the signing key {key}. Move it to ~/.ssh.")


def _skip_leaking_triggers(
    file: TriggerFile, settings: Settings, known: Masker, index_tokens: Masker
) -> TriggerFile:
    """Skip the triggers whose sandbox would expose a secret of the daemon's, or lack a limit."""
    kept, problems = {}, list(file.problems)
    for trigger in file.triggers.values():
        # `setup` may be given secrets, but not the daemon's own.
        env = (*trigger.sandbox.env, *trigger.sandbox.setup_env)
        try:
            refuse_secrets(trigger.sandbox.model_copy(update={"env": env}), settings, known)
            refuse_secrets(trigger.sandbox, settings, index_tokens)
            if not trigger.worker_label:
                refuse_unenforced(trigger.sandbox)
            elif not settings.get(cluster_settings.KEY):
                raise UserError(
                    f"it has runsOn, but the daemon has no workers. Set {cluster_settings.KEY} and "
                    "TEMPORAL_ADDRESS, and restart it."
                )
            _refuse_keys_in_repository(trigger.workspace_path, _signing_keys(file))
            kept[trigger.id] = trigger
        except UserError as error:
            message = f"{file.path}: trigger {trigger.id!r} is skipped: {error}"
            problems.append(TriggerProblem(message, trigger.id))
    return replace(file, triggers=kept, problems=tuple(problems))
