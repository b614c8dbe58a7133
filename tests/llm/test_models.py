"""Choosing, reaching and pricing a model."""

import base64
import json
import struct
import zlib
from pathlib import Path

import pytest

from tests.support.model import advance
from workrail_actors.demo.model import reply_events
from workrail_actors.demo.server import Response
from workrail_actors.domain.run_settings import AgentConfig
from workrail_actors.llm.models import choose_model
from workrail_actors.llm.pricing import cost_usd
from workrail_actors.settings import Settings
from workrail_actors.store.usage_totals import Usage

AWS = {"AWS_PROFILE": "work", "ANTHROPIC_API_KEY": "also-set"}


@pytest.mark.parametrize(
    ("variables", "config", "hints", "expected"),
    [
        ({}, {}, [], "anthropic/claude-sonnet-5-6"),
        ({}, {}, [None, "lightweight", "heavy"], "anthropic/claude-haiku-5-5"),
        ({}, {"modelTier": "heavy"}, ["lightweight"], "anthropic/claude-opus-5-6"),
        ({}, {"model": "other/a/b", "modelTier": "heavy"}, ["mid"], "anthropic/a/b"),
        ({}, {"model": "amazon-bedrock/heavy"}, [], "amazon-bedrock/us.anthropic.claude-opus-5-6"),
        (AWS, {}, [], "amazon-bedrock/us.anthropic.claude-sonnet-5-6"),
        (AWS, {"model": "anthropic/claude-x"}, [], "anthropic/claude-x"),
    ],
)
def test_the_trigger_chooses_first_and_then_the_tiers(variables, config, hints, expected):
    settings = Settings(Path(), variables)

    assert choose_model(settings, AgentConfig.model_validate(config), *hints) == expected


def test_cached_tokens_have_their_own_prices():
    usage = Usage(1000, 100, cache_read_tokens=10_000, cache_write_tokens=2000)

    expected = (1000 * 2 + 100 * 10 + 10_000 * 0.1 + 2000 * 2.5) / 1e6
    assert cost_usd("anthropic/claude-sonnet-5-6", usage) == pytest.approx(expected)
    bedrock = cost_usd("amazon-bedrock/us.anthropic.claude-sonnet-5-6", usage)
    assert bedrock == pytest.approx(expected * 1.1)


def test_an_unknown_model_is_priced_as_the_most_expensive():
    assert cost_usd("anthropic/not-yet-released", Usage(1000, 1000)) == pytest.approx(0.09)


def _frame(event):
    """One message of AWS's event stream format."""
    named = {":message-type": "event", ":event-type": "chunk"}
    headers = b"".join(
        bytes([len(k)]) + k.encode() + struct.pack(">BH", 7, len(v)) + v.encode()
        for k, v in named.items()
    )
    payload = json.dumps({"bytes": base64.b64encode(json.dumps(event).encode()).decode()}).encode()
    prelude = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + payload
    return message + struct.pack(">I", zlib.crc32(message))


def test_bedrock_gets_signed_requests_and_needs_no_anthropic_key(site, model):
    seen = []

    def bedrock(_method, path, headers, body):
        seen.append((path, headers["authorization"], json.loads(body)))
        return Response(200, b"".join(map(_frame, reply_events([advance()]))))

    model.answer = bedrock
    (site.state / ".env").write_text(
        "AWS_ACCESS_KEY_ID=AKIADUMMY\nAWS_SECRET_ACCESS_KEY=dummy-aws-secret\n"
        f"AWS_REGION=us-east-1\nANTHROPIC_BEDROCK_BASE_URL={model.url}\n"
    )
    del site.env["ANTHROPIC_API_KEY"]
    site.trigger()
    site.start_here()

    assert site.finish("go").state == "success"
    path, authorization, body = seen[0]
    assert path == "/model/us.anthropic.claude-sonnet-5-6/invoke-with-response-stream"
    assert authorization.startswith("AWS4-HMAC-SHA256 Credential=AKIADUMMY/")
    assert "model" not in body
    assert body["anthropic_version"]
