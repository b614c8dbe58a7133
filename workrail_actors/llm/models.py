"""Which model a run uses, and which providers the settings give access to."""

import re
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from workrail_actors.domain.run_settings import (
    ANTHROPIC,
    BEDROCK,
    FOUNDRY,
    VERTEX,
    AgentConfig,
    known_provider,
)
from workrail_actors.errors import UserError
from workrail_actors.settings import Settings

if TYPE_CHECKING:
    from workrail_actors.llm.model_config import ModelConfig

TIERS = {"lightweight": "claude-haiku-5-5", "mid": "claude-sonnet-5-6", "heavy": "claude-opus-5-6"}
# The settings that select each provider. The first that is set gives the default provider.
_SELECTED_BY = {
    "AWS_PROFILE": BEDROCK,
    "AWS_ACCESS_KEY_ID": BEDROCK,
    "ANTHROPIC_API_KEY": ANTHROPIC,
    "ANTHROPIC_AUTH_TOKEN": ANTHROPIC,
    "ANTHROPIC_VERTEX_PROJECT_ID": VERTEX,
    "ANTHROPIC_FOUNDRY_API_KEY": FOUNDRY,
    "AWS_BEARER_TOKEN_BEDROCK": BEDROCK,
}
BASE_URL_SETTINGS = {
    ANTHROPIC: "ANTHROPIC_BASE_URL",
    BEDROCK: "ANTHROPIC_BEDROCK_BASE_URL",
    VERTEX: "ANTHROPIC_VERTEX_BASE_URL",
    FOUNDRY: "ANTHROPIC_FOUNDRY_BASE_URL",
}
# Bedrock's inference profile for the regions that start with these. Others have only `global`.
_GEOGRAPHIES = {
    "us-gov": ("us-gov-",),
    "us": ("us-", "ca-"),
    "eu": ("eu-",),
    "jp": ("ap-northeast-1", "ap-northeast-3"),
    "au": ("ap-southeast-2", "ap-southeast-4", "ap-southeast-6"),
}


def configured_providers(settings: Settings) -> list[str]:
    """The providers that have credentials, with the default one first."""
    return list(dict.fromkeys(p for name, p in _SELECTED_BY.items() if settings.get(name)))


def require_credentials(settings: Settings) -> None:
    """Raise UserError unless the settings say how to reach a model."""
    if not configured_providers(settings):
        raise UserError(
            f"There is no model key. Set ANTHROPIC_API_KEY in the environment or in "
            f"{settings.home / '.env'}; for a gateway, ANTHROPIC_AUTH_TOKEN; for Amazon Bedrock, "
            "AWS_PROFILE or AWS_ACCESS_KEY_ID; for Vertex AI, ANTHROPIC_VERTEX_PROJECT_ID; for "
            "Foundry, ANTHROPIC_FOUNDRY_API_KEY. `worktrain demo` needs none."
        )
    for name in BASE_URL_SETTINGS.values():
        if not settings.get(name, "https://").startswith(("http://", "https://")):
            raise UserError(f"{name} is not a URL. Start it with https:// or http://.")


def uses_auth_token(settings: Settings) -> bool:
    """Whether to send ANTHROPIC_AUTH_TOKEN. A gateway that has a token must not get the API key."""
    key, token, gateway = (
        settings.get(f"ANTHROPIC_{name}").strip() for name in ("API_KEY", "AUTH_TOKEN", "BASE_URL")
    )
    return bool(token and (gateway or not key))


def custom_headers(settings: Settings) -> dict[str, str]:
    """The headers in ANTHROPIC_CUSTOM_HEADERS. Raises UserError, which quotes no value."""
    headers = {}
    for number, line in enumerate(settings.get("ANTHROPIC_CUSTOM_HEADERS").splitlines(), 1):
        if found := re.fullmatch(r"([\w-]+)\s*:\s*([ -~]*)", line.strip(), re.ASCII):
            headers[found[1]] = found[2]
        elif line.strip():
            raise UserError(
                f"Line {number} of ANTHROPIC_CUSTOM_HEADERS is not a header. "
                "Write `Name: value` in ASCII, one on each line."
            )
    return headers


def described_models(settings: Settings) -> Mapping[str, "ModelConfig"]:
    """The `models` of config.json, by `provider/model-id`. Raises UserError."""
    if not (text := settings.get("models")):
        return {}
    from workrail_actors.llm.model_config import parse_models  # imported late: it is rarely set

    return parse_models(text, settings.config_file)


def choose_model(settings: Settings, config: AgentConfig, *hints: str | None) -> str:
    """Pick a `provider/model-id`: the trigger's choice, or else the first tier in `hints`."""
    if not config.model:
        return model_of_tier(settings, next(filter(None, (config.model_tier, *hints)), "mid"))
    try:
        provider, _, name = known_provider(config.model).partition("/")
    except ValueError as error:  # an earlier release stored the request without this check
        raise UserError(f"agentConfig.model: {error}.") from None
    return model_of_tier(settings, name, provider) if name in TIERS else config.model


def model_of_tier(settings: Settings, tier: str, provider: str | None = None) -> str:
    """The model that config.json gives this tier, or else the provider's Claude model."""
    for model, described in described_models(settings).items():
        if tier in described.tiers and provider in (None, provider_of(model)):
            return model
    provider = provider or next(iter(configured_providers(settings)), ANTHROPIC)
    if provider != BEDROCK:
        return f"{provider}/{TIERS[tier]}"
    region = aws_region(settings) or "us-"
    geography = next((g for g, start in _GEOGRAPHIES.items() if region.startswith(start)), "global")
    return f"{BEDROCK}/{geography}.anthropic.{TIERS[tier]}"


def provider_of(model: str) -> str:
    return model.partition("/")[0]


def aws_region(settings: Settings) -> str | None:
    """The AWS region: from the settings, or else from the profile in AWS's own config file."""
    if region := settings.get("AWS_REGION") or settings.get("AWS_DEFAULT_REGION"):
        return region
    path = aws_file(settings, "AWS_CONFIG_FILE", "config")
    try:
        return _profile_region(path, path.stat().st_mtime, settings.get("AWS_PROFILE", "default"))
    except OSError:
        return None


def aws_file(settings: Settings, setting: str, name: str) -> Path:
    return settings.path(setting) or Path(settings.get("HOME", "~")).expanduser() / ".aws" / name


@lru_cache(maxsize=8)
def _profile_region(path: Path, _modified: float, profile: str) -> str | None:
    from botocore.configloader import load_config
    from botocore.exceptions import BotoCoreError

    try:
        region: str | None = load_config(str(path))["profiles"].get(profile, {}).get("region")
    except BotoCoreError:
        return None  # the first model call reports the broken file
    return region
