"""The keys of a trigger that a run keeps for its whole life. No secret is stored with them."""

from typing import Annotated, Literal

from pydantic import AfterValidator

from workrail_actors.triggers.delivery import DeliveryKeys
from workrail_actors.triggers.fields import Amount, Block, Commands, Count, Flag, Place, Text, Urls
from workrail_actors.triggers.sandbox import SandboxOptions

Tier = Literal["lightweight", "mid", "heavy"]


def _model(name: str) -> str:
    provider, _, model_id = name.partition("/")
    if not (provider and model_id):
        raise ValueError(f"needs a provider and a model id. Write anthropic/{name.strip('/')}")
    return name


class AgentConfig(Block):
    model: Annotated[Text, AfterValidator(_model)] | None = None
    model_tier: Tier | None = None
    max_session_minutes: Amount = 60
    max_turns: Count = 200
    max_output_tokens: Count = 8192
    max_cost_usd: Amount = 10
    max_subagent_depth: Count = 3
    stall_timeout_seconds: Count = 120
    stuck_abort_policy: Literal["abort", "notify_only"] = "abort"
    no_progress_abort_enabled: Flag = False


class RunSettings(DeliveryKeys):
    workspace_path: Place
    soul_file: Place | None = None
    reference_urls: Urls = ()
    agent_config: AgentConfig = AgentConfig()
    setup: Commands = ()
    checks: Commands = ()
    sandbox: SandboxOptions = SandboxOptions()
    confirmations: Literal["pass", "ask"] = "pass"
