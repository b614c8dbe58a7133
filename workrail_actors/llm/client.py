"""One run's connection to the model. Importing the SDK takes a second: import this lazily."""

import socket
import ssl
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import Any

import anthropic
import httpx2
import pydantic_core

from workrail_actors.cancel import Cancel
from workrail_actors.http import ca_bundle, proxy_for
from workrail_actors.llm import replies
from workrail_actors.llm.models import BEDROCK
from workrail_actors.settings import Settings

CONNECT_TIMEOUT_S = 10
# A stream that sends only pings may be writing a long tool call, so it gets a longer timeout.
PINGS_ONLY_FACTOR = 3

_Sdk = anthropic.Anthropic | anthropic.AnthropicBedrock


@cache
def tls_context(bundle: str | None) -> ssl.SSLContext:
    """Trusts the default CAs and those in `bundle`. Shared, as loading certificates is slow."""
    # A bundle may hold only a private forge's CA, so it must not replace the public ones.
    context = httpx2.create_ssl_context()
    try:
        if bundle and Path(bundle).is_dir():
            context.load_verify_locations(capath=bundle)
        elif bundle:
            context.load_verify_locations(cafile=bundle)
    except OSError as error:
        raise OSError(f"the CA certificates in {bundle} cannot be loaded: {error}") from None
    return context


class _DeadlineStream(httpx2.SyncByteStream):
    """Enforces a deadline on a reply: pings restart the read timeout, and the SDK hides them."""

    def __init__(self, stream: httpx2.SyncByteStream, overdue: Callable[[], bool]) -> None:
        self._stream, self._overdue = stream, overdue

    def __iter__(self) -> Iterator[bytes]:
        for chunk in self._stream:
            yield chunk
            if self._overdue():
                raise httpx2.ReadTimeout("the reply made no progress")

    def close(self) -> None:
        self._stream.close()


class ModelClient:
    """Calls the model. It shares no connection, since cancelling a call shuts down the socket."""

    def __init__(self, settings: Settings, cancel: Cancel, stall_s: float) -> None:
        self._settings, self._cancel, self._stall_s = settings, cancel, stall_s
        self._socket: socket.socket | None = None
        self._give_up_at = 0.0
        self._sdks: dict[str, _Sdk] = {}
        self._http_clients = ExitStack()

    def call(
        self, model: str, body: Mapping[str, Any], into: replies.ReplyAssembler, limit_s: float
    ) -> replies.Reply | replies.Fault:
        """Make one attempt. A complete reply is returned even after a cancel: it was paid for."""
        provider, _, name = model.partition("/")
        try:
            with self._cancel.interrupting(self._disconnect):
                self._stream(provider, {"model": name, "stream": True, **body}, into, limit_s)
        except anthropic.APIStatusError as error:
            wait = error.response.headers.get("retry-after")
            return replies.classify(error.status_code, error.body, wait)
        except (anthropic.APIConnectionError, httpx2.TransportError, OSError) as error:
            cause = error.__cause__ or error
            fault: replies.Fault = replies.Transient(
                f"the connection failed: {type(cause).__name__}: {cause}"
            )
        except Exception as error:
            # Before any request is sent, these come from boto3's search for credentials.
            if provider == BEDROCK and self._socket is None:
                fault = replies.CredentialsRejected(str(error))
            else:
                fault = replies.Transient(f"a garbled reply: {error!r}")
        else:
            return into.reply()
        return reply if isinstance(reply := into.reply(), replies.Reply) else fault

    def close(self) -> None:
        self._http_clients.close()

    def _stream(
        self, provider: str, body: dict[str, Any], into: replies.ReplyAssembler, limit_s: float
    ) -> None:
        deadline = time.monotonic() + limit_s

        def extend_deadline() -> None:
            self._give_up_at = min(time.monotonic() + self._stall_s * PINGS_ONLY_FACTOR, deadline)

        extend_deadline()
        timeout = httpx2.Timeout(min(self._stall_s, limit_s), connect=CONNECT_TIMEOUT_S)
        # Given a mapping, the SDK walks and copies the whole conversation at each turn. Only
        # Bedrock needs one, as the model's name has to be moved into the address.
        encoded = None if provider == BEDROCK else pydantic_core.to_json(body)
        with self._sdk(provider).post(
            "/v1/messages",
            body=None if encoded else body,
            content=encoded,
            cast_to=object,
            stream=True,
            stream_cls=anthropic.Stream[Any],
            options={"timeout": timeout},
        ) as events:
            for event in events:
                into.add(event)
                extend_deadline()

    def _sdk(self, provider: str) -> _Sdk:
        if provider not in self._sdks:
            # The SDK works out the address, and the address decides whether a proxy applies.
            sdk = self._new_sdk(provider, self._new_http_client(None))
            if proxy := proxy_for(self._settings, str(sdk.base_url)):
                sdk = self._new_sdk(provider, self._new_http_client(proxy))
            self._sdks[provider] = sdk
        return self._sdks[provider]

    def _new_http_client(self, proxy: str | None) -> httpx2.Client:
        tls = tls_context(ca_bundle(self._settings))
        proxy_tls = tls if proxy and proxy.startswith("https:") else None
        try:
            client = anthropic.DefaultHttpxClient(
                verify=tls,
                proxy=httpx2.Proxy(proxy, ssl_context=proxy_tls) if proxy else None,
                trust_env=False,
                follow_redirects=False,  # a redirect would take the API key with it
                event_hooks={"request": [self._add_trace], "response": [self._add_deadline]},
            )
        except (ValueError, ImportError, httpx2.InvalidURL):  # their text can quote a password
            raise OSError("the proxy is not usable. Set HTTPS_PROXY to http://HOST:PORT") from None
        return self._http_clients.enter_context(client)

    def _new_sdk(self, provider: str, http: httpx2.Client) -> _Sdk:
        get = self._settings.values.get  # the SDK would look only in the environment, not in .env
        if provider == BEDROCK:
            return anthropic.AnthropicBedrock(
                aws_access_key=get("AWS_ACCESS_KEY_ID"),
                aws_secret_key=get("AWS_SECRET_ACCESS_KEY"),
                aws_session_token=get("AWS_SESSION_TOKEN"),
                aws_profile=get("AWS_PROFILE"),
                aws_region=get("AWS_REGION") or get("AWS_DEFAULT_REGION"),
                base_url=get("ANTHROPIC_BEDROCK_BASE_URL"),
                http_client=http,
                max_retries=0,
            )
        return anthropic.Anthropic(
            api_key=get("ANTHROPIC_API_KEY", "").strip() or "unset",
            base_url=get("ANTHROPIC_BASE_URL"),
            http_client=http,
            max_retries=0,
        )

    def _add_trace(self, request: httpx2.Request) -> None:
        request.extensions["trace"] = self._trace

    def _add_deadline(self, response: httpx2.Response) -> None:
        assert isinstance(response.stream, httpx2.SyncByteStream)
        response.stream = _DeadlineStream(
            response.stream, lambda: time.monotonic() > self._give_up_at
        )

    def _trace(self, event: str, info: Mapping[str, Any]) -> None:
        if event.endswith(("connect_tcp.complete", "start_tls.complete")):
            self._socket = info["return_value"].get_extra_info("socket")
            if self._cancel.is_set():
                self._disconnect()

    def _disconnect(self) -> None:
        with suppress(OSError):
            if self._socket:
                # SSLSocket.shutdown would also clear TLS state that the reading thread is using.
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)
