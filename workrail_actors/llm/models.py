"""Which model a run uses, and with which credentials."""

from workrail_actors.domain.run_settings import AgentConfig
from workrail_actors.errors import UserError
from workrail_actors.settings import Settings

BEDROCK = "amazon-bedrock"
TIERS = {"lightweight": "claude-haiku-5-5", "mid": "claude-sonnet-5-6", "heavy": "claude-opus-5-6"}


def _prefers_bedrock(settings: Settings) -> bool:
    return bool(settings.get("AWS_PROFILE") or settings.get("AWS_ACCESS_KEY_ID"))


def require_credentials(settings: Settings) -> None:
    """Raise UserError unless the settings say how to reach a model."""
    if not (settings.get("ANTHROPIC_API_KEY") or _prefers_bedrock(settings)):
        raise UserError(
            f"There is no model key. Set ANTHROPIC_API_KEY in the environment or in "
            f"{settings.home / '.env'}; for Amazon Bedrock, AWS_PROFILE or AWS_ACCESS_KEY_ID. "
            "`worktrain demo` needs none."
        )
    if not settings.get("ANTHROPIC_BASE_URL", "https://").startswith(("http://", "https://")):
        raise UserError("ANTHROPIC_BASE_URL is not a URL. Start it with https:// or http://.")


def choose_model(settings: Settings, config: AgentConfig, *hints: str | None) -> str:
    """Pick a `provider/model-id`: the trigger's choice, or else the first tier in `hints`."""
    if config.model:
        provider, _, name = config.model.partition("/")
    else:
        provider = BEDROCK if _prefers_bedrock(settings) else "anthropic"
        name = next(filter(None, (config.model_tier, *hints)), "mid")
    if provider != BEDROCK:
        return f"anthropic/{TIERS.get(name, name)}"
    return f"{BEDROCK}/us.anthropic.{TIERS[name]}" if name in TIERS else f"{BEDROCK}/{name}"
