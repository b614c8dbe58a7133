"""Choosing, reaching and pricing a model."""

import json
from pathlib import Path

import pytest

from workrail_actors.domain.run_settings import AgentConfig
from workrail_actors.errors import UserError
from workrail_actors.llm.model_info import model_info
from workrail_actors.llm.models import choose_model
from workrail_actors.service.config import load_config
from workrail_actors.settings import Settings
from workrail_actors.store.usage_totals import Usage

AWS = {"AWS_PROFILE": "work", "ANTHROPIC_API_KEY": "also-set"}
QWEN = {
    "prices": {"input": 1, "output": 4},
    "contextWindow": 30_000,
    "tiers": ["lightweight", "mid"],
}
GATEWAY = {"ANTHROPIC_AUTH_TOKEN": "t", "models": json.dumps({"anthropic/Qwen/coder": QWEN})}


def info(model):
    return model_info(Settings(Path(), GATEWAY), model)


def cost_usd(model, usage):
    return info(model).cost_usd(usage)


@pytest.mark.parametrize(
    ("variables", "config", "hints", "expected"),
    [
        ({}, {}, [], "anthropic/claude-sonnet-5-6"),
        ({}, {}, [None, "lightweight", "heavy"], "anthropic/claude-haiku-5-5"),
        ({}, {"modelTier": "heavy"}, ["lightweight"], "anthropic/claude-opus-5-6"),
        ({}, {"model": "anthropic/a/b", "modelTier": "heavy"}, ["mid"], "anthropic/a/b"),
        ({}, {"model": "amazon-bedrock/heavy"}, [], "amazon-bedrock/us.anthropic.claude-opus-5-6"),
        (AWS, {}, [], "amazon-bedrock/us.anthropic.claude-sonnet-5-6"),
        (AWS, {"model": "anthropic/claude-x"}, [], "anthropic/claude-x"),
        ({"ANTHROPIC_VERTEX_PROJECT_ID": "p"}, {}, [], "vertex/claude-sonnet-5-6"),
        ({"ANTHROPIC_FOUNDRY_API_KEY": "k"}, {}, ["heavy"], "foundry/claude-opus-5-6"),
        (GATEWAY, {}, ["lightweight"], "anthropic/Qwen/coder"),
        (GATEWAY, {}, ["heavy"], "anthropic/claude-opus-5-6"),
        (GATEWAY, {"model": "vertex/mid"}, [], "vertex/claude-sonnet-5-6"),
    ],
)
def test_the_trigger_chooses_first_and_then_the_tiers(variables, config, hints, expected, tmp_path):
    settings = Settings(Path(), {"HOME": str(tmp_path)} | variables)

    assert choose_model(settings, AgentConfig.model_validate(config), *hints) == expected


def test_cached_tokens_have_their_own_prices():
    usage = Usage(1000, 100, cache_read_tokens=10_000, cache_write_tokens=2000)

    expected = (1000 * 2 + 100 * 10 + 10_000 * 0.1 + 2000 * 2.5) / 1e6
    assert cost_usd("anthropic/claude-sonnet-5-6", usage) == pytest.approx(expected)
    bedrock = cost_usd("amazon-bedrock/us.anthropic.claude-sonnet-5-6", usage)
    assert bedrock == pytest.approx(expected * 1.1)


def test_an_unknown_model_is_priced_as_the_most_expensive():
    assert cost_usd("anthropic/not-yet-released", Usage(1000, 1000)) == pytest.approx(0.09)


def test_a_gateway_s_model_has_the_prices_in_config_json():
    usage = Usage(1000, 1000, cache_read_tokens=1000)

    assert cost_usd("anthropic/Qwen/coder", usage) == pytest.approx(0.006)


@pytest.mark.parametrize(
    ("model", "context_limit", "max_output"),
    [
        ("anthropic/claude-sonnet-5-6", 160_000, 64_000),
        ("foundry/claude-haiku-5-5", 80_000, 64_000),  # its price rises fivefold at 100,000
        ("amazon-bedrock/eu.anthropic.claude-haiku-5-5", 80_000, 64_000),
        ("vertex/claude-opus-4-1@20250805", 160_000, 32_000),
        ("anthropic/claude-opus-4-8", 160_000, 64_000),
        ("anthropic/claude-3-5-haiku-latest", 160_000, 8192),
        ("anthropic/unheard-of", 160_000, 8192),
        ("anthropic/Qwen/coder", 24_000, 8192),
    ],
)
def test_the_limits_fit_the_model_s_window_and_price(model, context_limit, max_output):
    assert (info(model).context_limit, info(model).max_output) == (context_limit, max_output)


@pytest.mark.parametrize(
    ("region", "profile"),
    [
        ("us-west-2", "us"),
        ("us-gov-west-1", "us-gov"),
        ("eu-central-1", "eu"),
        ("ap-northeast-1", "jp"),
        ("ap-southeast-2", "au"),
        ("sa-east-1", "global"),
    ],
)
def test_bedrock_uses_the_profile_of_the_region_wherever_that_is_set(tmp_path, region, profile):
    (tmp_path / ".aws").mkdir()
    (tmp_path / ".aws/config").write_text(f"[profile work]\nregion = {region}\n")

    for variables in {"AWS_REGION": region}, {"HOME": str(tmp_path)}:
        model = choose_model(Settings(Path(), AWS | variables), AgentConfig())
        assert model == f"amazon-bedrock/{profile}.anthropic.claude-sonnet-5-6"


def test_a_stored_request_with_an_unknown_provider_loads_but_gets_no_model():
    stored = AgentConfig.model_validate({"model": "openai/gpt-5"})

    with pytest.raises(UserError, match="'openai' is not a provider"):
        choose_model(Settings(Path(), AWS), stored)


@pytest.mark.parametrize(
    ("models", "message"),
    [
        (["a"], 'write "models" as'),
        ({"qwen": {}}, "Write anthropic/qwen"),
        ({"ollama/qwen": {}}, "write anthropic/ollama/qwen"),
        ({"anthropic/a": {"contextwindow": 9000}}, "Did you mean 'contextWindow'"),
        ({"anthropic/a": {"prices": {"input": 1}}}, "prices.output: This key is required"),
        ({"anthropic/a": {"prices": {"input": -1, "output": 1}}}, "prices.input"),
        ({"anthropic/a": {"tiers": "mid"}, "vertex/b": {"tiers": ["mid"]}}, "has the tier mid too"),
    ],
)
def test_a_mistake_in_models_is_reported_with_its_place(tmp_path, models, message):
    (tmp_path / "config.json").write_text(json.dumps({"models": models}))

    with pytest.raises(UserError, match=f"config.json: .*{message}"):
        load_config(environ={"WORKRAIL_HOME": str(tmp_path)}, triggers=False)
