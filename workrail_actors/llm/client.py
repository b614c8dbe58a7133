"""One run's connection to the model. Importing the SDK takes a second: import this lazily."""

import socket
import ssl
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, cast

import anthropic
import httpx2
import pydantic_core

from workrail_actors.cancel import Cancel
from workrail_actors.http import ca_bundle, proxy_for
from workrail_actors.llm import replies
from workrail_actors.llm.models import custom_headers
from workrail_actors.llm.providers import Sdk, SignIn, new_sdk, new_sign_in
from workrail_actors.llm.request import FALLBACK_BETA, RequestEncoder
from workrail_actors.settings import Settings

CONNECT_TIMEOUT_S = 10
# No read of a TLS socket returns more, and each waiting run holds a buffer of the size it asks for.
_TLS_RECORD_BYTES = 16 * 1024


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


class ModelClient:
    """Calls the model. It shares no connection, since cancelling a call shuts down the socket."""

    def __init__(self, settings: Settings, cancel: Cancel, stall_s: float) -> None:
        self._settings, self._cancel, self._stall_s = settings, cancel, stall_s
        self._socket: socket.socket | None = None
        self._read_timeout_s: Callable[[], float] = lambda: stall_s
        self._providers: dict[str, tuple[Sdk, SignIn]] = {}
        self._http_clients = ExitStack()
        self._encoder = RequestEncoder()

    def call(
        self, model: str, body: Mapping[str, Any], into: replies.ReplyAssembler, limit_s: float
    ) -> replies.Reply | replies.Fault:
        """Make one attempt. A complete reply is returned even after a cancel: it was paid for."""
        provider, _, name = model.partition("/")
        sdk = None
        try:
            with self._cancel.interrupting(self._disconnect):
                sdk = self._signed_in(provider)
                self._send(sdk, {"model": name, **body}, into, limit_s)
        except anthropic.APIStatusError as error:
            wait = error.response.headers.get("retry-after")
            return replies.classify(error.status_code, error.body, wait)
        except (anthropic.APIConnectionError, httpx2.TransportError, OSError) as error:
            cause = error.__cause__ or error
            fault: replies.Fault = replies.Transient(
                f"the connection failed: {type(cause).__name__}: {cause}",
                timed_out=any(isinstance(e, httpx2.ReadTimeout) for e in (error, cause)),
            )
        except Exception as error:
            # Each cloud's library has errors of its own for credentials that it cannot use.
            if sdk is None:
                fault = replies.CredentialsRejected(str(error))
            else:
                fault = replies.Transient(f"a garbled reply: {error!r}")
        else:
            return into.reply(body)
        return reply if isinstance(reply := into.reply(body), replies.Reply) else fault

    def close(self) -> None:
        self._http_clients.close()
        # The clients' hooks refer back to us, so this would hold the conversation until a full GC.
        self._encoder = RequestEncoder()

    def _send(
        self, sdk: Sdk, body: dict[str, Any], into: replies.ReplyAssembler, limit_s: float
    ) -> None:
        # Hidden thinking sends nothing but pings, or nothing at all, for as long as it lasts.
        longest_s = self._stall_s + body["max_tokens"] / replies.TOKENS_PER_SECOND
        last_event = time.monotonic()
        deadline = last_event + limit_s

        def read_timeout_s() -> float:
            left_s = min(last_event + longest_s, deadline) - time.monotonic()
            return left_s if into.may_be_silent else min(left_s, self._stall_s)

        self._read_timeout_s = read_timeout_s
        # A request for no tokens only refreshes the cache, and may not be streamed.
        if streamed := body["max_tokens"] > 0:
            body["stream"] = True
        # Given a mapping, the SDK walks and copies the whole conversation at each turn. Bedrock
        # and Vertex AI need one, as the model's name has to be moved into the address.
        encoded = self._encoder.encode(body) if isinstance(sdk, anthropic.Anthropic) else None
        post = partial(
            sdk.post,
            "/v1/messages",
            body=None if encoded else body,
            content=encoded,
            cast_to=object,
            options={
                "timeout": httpx2.Timeout(min(self._stall_s, limit_s), connect=CONNECT_TIMEOUT_S),
                "headers": self._beta_headers(body),
            },
        )
        if not streamed:
            into.add_whole(cast(Mapping[str, Any], post()))
            return
        with post(stream=True, stream_cls=anthropic.Stream[Any]) as events:
            if events.response.headers.get("content-type", "").startswith("application/json"):
                into.add_whole(pydantic_core.from_json(events.response.read()))
                return  # a gateway that does not stream
            for event in events:
                into.add(event)
                last_event = time.monotonic()

    def _beta_headers(self, body: Mapping[str, Any]) -> dict[str, str]:
        if "fallbacks" not in body:
            return {}
        custom = custom_headers(self._settings).items()
        betas = (value for name, value in custom if name.lower() == "anthropic-beta")
        return {"anthropic-beta": ",".join([*betas, FALLBACK_BETA])}

    def _signed_in(self, provider: str) -> Sdk:
        if provider not in self._providers:
            # The SDK works out the address, and the address decides whether a proxy applies.
            sdk = new_sdk(provider, self._settings, self._new_http_client(None))
            if proxy := proxy_for(self._settings, str(sdk.base_url)):
                sdk = new_sdk(provider, self._settings, self._new_http_client(proxy))
            self._providers[provider] = sdk, new_sign_in(provider, self._settings, self._cancel)
        sdk, sign_in = self._providers[provider]
        sign_in(sdk)
        return sdk

    def _new_http_client(self, proxy: str | None) -> httpx2.Client:
        tls = tls_context(ca_bundle(self._settings))
        proxy_tls = tls if proxy and proxy.startswith("https:") else None
        try:
            client = anthropic.DefaultHttpxClient(
                verify=tls,
                proxy=httpx2.Proxy(proxy, ssl_context=proxy_tls) if proxy else None,
                trust_env=False,
                follow_redirects=False,  # a redirect would take the API key with it
                event_hooks={"request": [self._add_trace]},
            )
        except (ValueError, ImportError, httpx2.InvalidURL):  # their text can quote a password
            raise OSError("the proxy is not usable. Set HTTPS_PROXY to http://HOST:PORT") from None
        return self._http_clients.enter_context(client)

    def _add_trace(self, request: httpx2.Request) -> None:
        request.extensions["trace"] = self._trace

    def _trace(self, event: str, info: Mapping[str, Any]) -> None:
        if event.endswith(("connect_tcp.complete", "start_tls.complete")):
            stream = info["return_value"]
            # httpx has one read timeout for a whole response, and each ping restarts it.
            stream.read = partial(self._read, stream.read)
            self._socket = stream.get_extra_info("socket")
            if self._cancel.is_set():
                self._disconnect()

    def _read(
        self, read: Callable[[int, float], bytes], max_bytes: int, timeout: object = None
    ) -> bytes:
        if (timeout_s := self._read_timeout_s()) <= 0:
            raise httpx2.ReadTimeout("the reply made no progress")
        return read(min(max_bytes, _TLS_RECORD_BYTES), timeout_s)

    def _disconnect(self) -> None:
        with suppress(OSError):
            if self._socket:
                # SSLSocket.shutdown would also clear TLS state that the reading thread is using.
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)
