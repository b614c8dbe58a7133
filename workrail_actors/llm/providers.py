"""The SDK's client for each provider, and its credentials.

Every value is passed in from the settings: the SDKs would look in the environment, but not in .env.
"""

from collections.abc import Callable, Mapping
from contextlib import closing
from types import SimpleNamespace
from typing import Any, cast

import anthropic
import httpx2

from workrail_actors.cancel import Cancel
from workrail_actors.domain.run_settings import BEDROCK, FOUNDRY, VERTEX
from workrail_actors.errors import UserError
from workrail_actors.http import HttpClient, TryLater, ca_bundle, proxy_for
from workrail_actors.llm.models import (
    BASE_URL_SETTINGS,
    aws_file,
    aws_region,
    custom_headers,
    uses_auth_token,
)
from workrail_actors.settings import Settings

Sdk = anthropic.Anthropic | anthropic.AnthropicBedrock | anthropic.AnthropicVertex
# Gives an SDK client fresh credentials before a call. Raises OSError if that is worth retrying.
SignIn = Callable[[Any], None]

_GOOGLE_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]


def new_sdk(provider: str, settings: Settings, http: httpx2.Client) -> Sdk:
    """Build the provider's client. Raises UserError if a setting that it needs is missing."""

    def get(name: str) -> str | None:
        return settings.get(name).strip() or None

    def required(name: str) -> str:
        if not (value := get(name)):
            raise UserError(f"the provider {provider} needs {name}, which is not set")
        return value

    base_url, headers = get(BASE_URL_SETTINGS[provider]), custom_headers(settings)
    common: dict[str, Any] = {
        "base_url": base_url,
        "default_headers": headers,
        "http_client": http,
        "max_retries": 0,
    }
    if provider == BEDROCK:
        return anthropic.AnthropicBedrock(
            api_key=get("AWS_BEARER_TOKEN_BEDROCK"),
            aws_region=aws_region(settings) or required("AWS_REGION"),
            **common,
        )
    if provider == VERTEX:
        return anthropic.AnthropicVertex(
            project_id=required("ANTHROPIC_VERTEX_PROJECT_ID"),
            region=get("CLOUD_ML_REGION") or "global",
            **common,
        )
    if provider == FOUNDRY:
        return anthropic.AnthropicFoundry(
            api_key=required("ANTHROPIC_FOUNDRY_API_KEY"),
            resource=None if base_url else required("ANTHROPIC_FOUNDRY_RESOURCE"),
            **common,
        )
    if workspace := get("ANTHROPIC_WORKSPACE_ID"):
        headers["anthropic-workspace-id"] = workspace
    if uses_auth_token(settings):
        return anthropic.Anthropic(auth_token=get("ANTHROPIC_AUTH_TOKEN"), **common)
    # A gateway may need no key. Without either, nothing may be sent to Anthropic.
    key = (get("ANTHROPIC_API_KEY") or "unset") if base_url else required("ANTHROPIC_API_KEY")
    return anthropic.Anthropic(api_key=key, **common)


def new_sign_in(provider: str, settings: Settings, cancel: Cancel) -> SignIn:
    """Find the credentials of a provider whose tokens expire."""
    if provider == VERTEX:
        return _google_sign_in(settings, cancel)
    if provider == BEDROCK and not settings.get("AWS_BEARER_TOKEN_BEDROCK"):
        return _aws_sign_in(settings)
    return lambda _sdk: None


def _aws_sign_in(settings: Settings) -> SignIn:
    from botocore.config import Config
    from botocore.credentials import Credentials
    from botocore.exceptions import ConnectionError as BotoConnectionError
    from botocore.exceptions import HTTPClientError
    from botocore.session import Session

    get = settings.values.get
    if key := get("AWS_ACCESS_KEY_ID"):
        if not (secret := get("AWS_SECRET_ACCESS_KEY")):
            raise UserError("AWS_ACCESS_KEY_ID is set, but AWS_SECRET_ACCESS_KEY is not")
        credentials = Credentials(key, secret, get("AWS_SESSION_TOKEN"))
    else:
        session, region = Session(profile=get("AWS_PROFILE")), aws_region(settings)
        for variable, value in {
            "config_file": aws_file(settings, "AWS_CONFIG_FILE", "config"),
            "credentials_file": aws_file(settings, "AWS_SHARED_CREDENTIALS_FILE", "credentials"),
            "ca_bundle": get("AWS_CA_BUNDLE") or ca_bundle(settings),
            "region": region,
        }.items():
            if value:
                session.set_config_variable(variable, str(value))
        # A profile that assumes a role, or uses single sign-on, makes requests of its own.
        if proxy := proxy_for(settings, f"https://sts.{region}.amazonaws.com"):
            session.set_default_client_config(Config(proxies={"https": proxy}))
        if not (credentials := session.get_credentials()):
            raise UserError("no AWS credentials were found")

    def sign_in(sdk: anthropic.AnthropicBedrock) -> None:
        try:
            current = credentials.get_frozen_credentials()
        except (BotoConnectionError, HTTPClientError) as error:
            raise OSError(f"AWS's sign-in cannot be reached: {type(error).__name__}") from None
        sdk.aws_access_key, sdk.aws_secret_key = current.access_key, current.secret_key
        sdk.aws_session_token = current.token

    return sign_in


def _google_sign_in(settings: Settings, cancel: Cancel) -> SignIn:
    try:
        import google.auth
        from google.auth.exceptions import RefreshError, TransportError
    except ImportError:
        raise UserError("Vertex AI needs: pip install 'workrail-actors[vertex]'") from None

    def request(
        url: str,
        method: str = "GET",
        body: bytes | None = None,
        headers: Mapping[str, str] | None = None,
        **_options: object,
    ) -> SimpleNamespace:
        """google-auth's transport, over our HTTP client so that the proxy and the CA apply."""
        try:
            with closing(HttpClient(settings, cancel)) as http:
                response = http.exchange(method, url, headers, body)
        except TryLater as error:
            raise TransportError(str(error)) from None
        return SimpleNamespace(status=response.status, headers=response.headers, data=response.body)

    if file := settings.path("GOOGLE_APPLICATION_CREDENTIALS"):
        # Deprecated for files from strangers. This one is the operator's, and of any type.
        credentials, _ = google.auth.load_credentials_from_file(
            str(file), _GOOGLE_SCOPES, request=request
        )
    else:
        credentials, _ = google.auth.default(_GOOGLE_SCOPES, request=cast(Any, request))

    def sign_in(sdk: anthropic.AnthropicVertex) -> None:
        try:
            if not credentials.valid:
                credentials.refresh(request)
        except (TransportError, RefreshError) as error:
            if isinstance(error, TransportError) or error.retryable:
                raise OSError(f"Google's sign-in failed: {error}") from None
            raise
        sdk.access_token = credentials.token

    return sign_in
