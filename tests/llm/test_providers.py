"""Reaching each provider with settings that are only in .env. All are loopback stand-ins."""

import base64
import json
import struct
import zlib

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.support.commands import as_json
from tests.support.model import advance, bash, results
from workrail_actors.demo.model import reply, reply_events
from workrail_actors.demo.server import Response


def dotenv(site, **values):
    site.env.pop("ANTHROPIC_API_KEY", None)
    (site.state / ".env").write_text("".join(f"{k}={json.dumps(v)}\n" for k, v in values.items()))


@pytest.fixture
def clouds(model):
    """Answers as Bedrock, Google's sign-in, or any other provider. Lists what was asked."""
    seen = []

    def answer(_method, path, headers, body):
        seen.append((path, headers, body))
        if path.endswith("/token"):
            return Response(200, b'{"access_token": "dummy-google-token", "expires_in": 3600}')
        if path.startswith("/model/"):
            return Response(200, b"".join(map(_frame, reply_events([advance()]))))
        return reply(advance())

    model.answer = answer
    return seen


def service_account(site, token_uri):
    key = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    account = {"type": "service_account", "project_id": "shop", "client_email": "a@shop.test"}
    path = site.root / "account.json"
    path.write_text(json.dumps(account | {"private_key": key.decode(), "token_uri": token_uri}))
    return str(path)


def succeeds(site):
    site.trigger()
    site.start_here()
    return site.finish("go").state == "success"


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


def test_bedrock_takes_keys_and_region_from_a_profile(site, model, clouds):
    (config := site.root / "aws-config").write_text(
        "[profile work]\nregion = eu-west-1\n"
        "aws_access_key_id = AKIAPROFILE\naws_secret_access_key = dummy\n"
    )
    dotenv(
        site, AWS_PROFILE="work", AWS_CONFIG_FILE=str(config), ANTHROPIC_BEDROCK_BASE_URL=model.url
    )

    assert succeeds(site)
    path, headers, body = clouds[0]
    assert path.startswith("/model/eu.anthropic.claude-sonnet-5-6/")
    assert "Credential=AKIAPROFILE/" in headers["authorization"]
    assert "fallbacks" not in json.loads(body)


def test_vertex_signs_in_once_through_the_proxy(site, model, clouds):
    dotenv(
        site,
        ANTHROPIC_VERTEX_PROJECT_ID="shop",
        CLOUD_ML_REGION="europe-west1",
        ANTHROPIC_VERTEX_BASE_URL=f"{model.url}/v1",
        GOOGLE_APPLICATION_CREDENTIALS=service_account(site, f"{model.url}/token"),
        HTTP_PROXY=model.url,
    )

    assert succeeds(site)
    place = "projects/shop/locations/europe-west1/publishers/anthropic"
    predict = f"{model.url}/v1/{place}/models/claude-sonnet-5-6:streamRawPredict"
    # Only a proxy is sent the whole URL.
    assert [path for path, _, _ in clouds] == [f"{model.url}/token", predict, predict]
    assert clouds[1][1]["authorization"] == "Bearer dummy-google-token"


def test_foundry_gets_its_own_key(site, model, clouds):
    url = f"{model.url}/anthropic"
    dotenv(site, ANTHROPIC_FOUNDRY_API_KEY="dummy-foundry-key", ANTHROPIC_FOUNDRY_BASE_URL=url)

    assert succeeds(site)
    path, headers, body = clouds[0]
    assert (path, headers["x-api-key"]) == ("/anthropic/v1/messages", "dummy-foundry-key")
    assert json.loads(body)["model"] == "claude-sonnet-5-6"


@pytest.mark.parametrize(
    ("credential", "betas"),
    [("ANTHROPIC_AUTH_TOKEN", "b"), ("ANTHROPIC_API_KEY", "b,server-side-fallback-2026-07-01")],
)
def test_the_credential_and_headers_are_sent_and_secrets_masked(site, model, credential, betas):
    seen, answer = [], model.answer
    model.answer = lambda *request: seen.append(request[2]) or answer(*request)
    dotenv(
        site,
        **{credential: "dummy-gateway-token"},
        ANTHROPIC_WORKSPACE_ID="wrkspc_1",
        ANTHROPIC_CUSTOM_HEADERS="X-Team: payments-eu\nX-Key: dummy-header-key\nAnthropic-Beta: b",
    )
    (site.workspace / "leak").write_text("payments-eu dummy-header-key")
    site.trigger()
    site.start_here()

    site.finish("go", bash("cat leak"))

    names = ("authorization", "anthropic-workspace-id", "x-team")
    assert [seen[0][n] for n in names] == [
        "Bearer dummy-gateway-token",
        "wrkspc_1",
        "payments-eu",
    ]
    assert seen[0]["anthropic-beta"] == betas
    assert ("fallbacks" in model.last("go")) == (credential == "ANTHROPIC_API_KEY")
    assert results(model.last("go"))[0]["content"].strip() == "payments-eu [secret]"


def test_a_gateway_with_a_token_of_its_own_is_not_sent_the_anthropic_key(site, clouds):
    site.env["ANTHROPIC_AUTH_TOKEN"] = "dummy-gateway-token"

    assert succeeds(site)

    _, headers, body = clouds[0]
    assert headers["authorization"] == "Bearer dummy-gateway-token"
    assert site.env["ANTHROPIC_API_KEY"] not in str(dict(headers))
    assert "fallbacks" not in json.loads(body)


def test_a_provider_without_credentials_parks_the_run_and_nothing_is_sent(site, clouds):
    site.trigger(agentConfig={"model": "vertex/claude-sonnet-5-6"})
    site.start_here()

    parked = site.parked(site.submit("go"))

    assert (parked.reason, clouds) == ("credentials", [])
    assert "needs ANTHROPIC_VERTEX_PROJECT_ID" in parked.detail


def test_doctor_calls_each_configured_provider_and_model(site, model, clouds):
    dotenv(
        site,
        ANTHROPIC_AUTH_TOKEN="dummy-gateway-token",
        AWS_BEARER_TOKEN_BEDROCK="dummy-bedrock-token",
        AWS_REGION="ap-northeast-1",
        ANTHROPIC_BEDROCK_BASE_URL=model.url,
        ANTHROPIC_VERTEX_PROJECT_ID="shop",
        ANTHROPIC_VERTEX_BASE_URL=f"{model.url}/v1",
        GOOGLE_APPLICATION_CREDENTIALS=service_account(site, f"{model.url}/token"),
        ANTHROPIC_FOUNDRY_API_KEY="dummy-foundry-key",
    )
    site.configure(models={"anthropic/local": {"contextWindow": 32_000}})
    site.trigger()

    findings = as_json(site, "doctor", status=1)["findings"]

    found = [f"{f['verdict']} {f['message']}" for f in findings if f["area"] == "model"]
    expected = [
        "ok anthropic/claude-sonnet-5-6 answers",
        "ok anthropic/local answers",
        "warning anthropic/local has no known price",
        "ok vertex/claude-sonnet-5-6 answers",
        "failed foundry/claude-sonnet-5-6: the provider foundry needs ANTHROPIC_FOUNDRY_RESOURCE",
        "ok amazon-bedrock/jp.anthropic.claude-sonnet-5-6 answers",
    ]
    assert [line[: len(start)] for line, start in zip(found, expected, strict=True)] == expected
