"""One run's connection to the model. Importing the SDK takes a second: import this lazily."""

import socket
import ssl
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Any

import anthropic
import httpx2

from workrail_actors.agent.models import BEDROCK
from workrail_actors.agent.replies import Assembly, Fault, Rejected, Reply, Transient, classify
from workrail_actors.cancel import Cancel
from workrail_actors.settings import Settings

CONNECT_TIMEOUT_S = 10


@cache
def tls_context() -> ssl.SSLContext:
    """Shared, as loading the certificates costs more than a whole turn."""
    return httpx2.create_ssl_context()


class ModelClient:
    """It has a connection of its own, as only shutting the socket wakes a blocked reader."""

    def __init__(self, settings: Settings, cancel: Cancel, stall_s: float) -> None:
        self._settings, self._cancel, self._stall_s = settings, cancel, stall_s
        self._socket: socket.socket | None = None
        self._sdks: dict[str, anthropic.Anthropic | anthropic.AnthropicBedrock] = {}
        self._http = anthropic.DefaultHttpxClient(
            verify=tls_context(),
            follow_redirects=False,  # the key would follow
            event_hooks={"request": [lambda r: r.extensions.update(trace=self._trace)]},
        )

    def call(
        self, model: str, body: Mapping[str, Any], into: Assembly, limit_s: float
    ) -> Reply | Fault:
        """One attempt. A whole reply is returned even if cancelled, since it is paid for."""
        provider, _, name = model.partition("/")
        try:
            with self._cancel.interrupting(self._hang_up):
                self._stream(provider, {"model": name, "stream": True, **body}, into, limit_s)
        except anthropic.APIStatusError as error:
            wait = error.response.headers.get("retry-after")
            return classify(error.status_code, error.body, wait)
        except (anthropic.APIConnectionError, httpx2.TransportError, OSError) as error:
            cause = error.__cause__ or error
            fault: Fault = Transient(f"the connection failed: {type(cause).__name__}: {cause}")
        except Exception as error:
            # Before any request is sent, these come from boto3's search for credentials.
            unsent = provider == BEDROCK and self._socket is None
            fault = Rejected(str(error)) if unsent else Transient(f"a garbled reply: {error!r}")
        else:
            return into.reply()
        return reply if isinstance(reply := into.reply(), Reply) else fault

    def close(self) -> None:
        self._http.close()

    def _stream(self, provider: str, body: dict[str, Any], into: Assembly, limit_s: float) -> None:
        deadline = time.monotonic() + limit_s
        timeout = httpx2.Timeout(min(self._stall_s, limit_s), connect=CONNECT_TIMEOUT_S)
        # `post` rather than `messages.create`, which walks and copies the whole conversation.
        with self._sdk(provider).post(
            "/v1/messages",
            body=body,
            cast_to=object,
            stream=True,
            stream_cls=anthropic.Stream[Any],
            options={"timeout": timeout},
        ) as events:
            for event in events:
                into.add(event)
                if time.monotonic() > deadline:
                    return

    def _sdk(self, provider: str) -> anthropic.Anthropic | anthropic.AnthropicBedrock:
        if provider not in self._sdks:
            self._sdks[provider] = self._connect(provider)
        return self._sdks[provider]

    def _connect(self, provider: str) -> anthropic.Anthropic | anthropic.AnthropicBedrock:
        get = self._settings.values.get  # the SDK would look only in the environment, not in .env
        if provider == BEDROCK:
            return anthropic.AnthropicBedrock(
                aws_access_key=get("AWS_ACCESS_KEY_ID"),
                aws_secret_key=get("AWS_SECRET_ACCESS_KEY"),
                aws_session_token=get("AWS_SESSION_TOKEN"),
                aws_profile=get("AWS_PROFILE"),
                aws_region=get("AWS_REGION") or get("AWS_DEFAULT_REGION"),
                base_url=get("ANTHROPIC_BEDROCK_BASE_URL"),
                http_client=self._http,
                max_retries=0,
            )
        return anthropic.Anthropic(
            api_key=get("ANTHROPIC_API_KEY", "").strip() or "unset",
            base_url=get("ANTHROPIC_BASE_URL"),
            http_client=self._http,
            max_retries=0,
        )

    def _trace(self, event: str, info: Mapping[str, Any]) -> None:
        if event.endswith(("connect_tcp.complete", "start_tls.complete")):
            self._socket = info["return_value"].get_extra_info("socket")
            if self._cancel.is_set():
                self._hang_up()

    def _hang_up(self) -> None:
        with suppress(OSError):
            if self._socket:
                # Not a TLS socket's own method, which also changes state under the reader.
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)
