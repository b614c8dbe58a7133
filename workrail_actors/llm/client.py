"""One run's connection to the model. Importing the SDK takes a second: import this lazily."""

import socket
import ssl
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

import anthropic
import httpx2
import pydantic_core

from workrail_actors.cancel import Cancel
from workrail_actors.llm.models import BEDROCK
from workrail_actors.llm.replies import (
    CredentialsRejected,
    Fault,
    Reply,
    ReplyAssembler,
    Transient,
    classify,
)
from workrail_actors.settings import Settings

CONNECT_TIMEOUT_S = 10
# A stream that sends only pings may be working on a long tool call. It gets this many stall times.
PINGS_ONLY = 3


@cache
def tls_context() -> ssl.SSLContext:
    """Shared, as loading the certificates costs more than a whole turn."""
    return httpx2.create_ssl_context()


class _Watched(httpx2.SyncByteStream):
    """The SDK drops pings unseen, and each restarts the read timeout. So limits are kept here."""

    def __init__(self, stream: httpx2.SyncByteStream, overdue: Callable[[], bool]) -> None:
        self._stream, self._overdue = stream, overdue

    def __iter__(self) -> Iterator[bytes]:
        for chunk in self._stream:
            yield chunk
            if self._overdue():
                raise httpx2.ReadTimeout("the reply is not getting on")

    def close(self) -> None:
        self._stream.close()


class ModelClient:
    """It has a connection of its own, as only shutting the socket wakes a blocked reader."""

    def __init__(self, settings: Settings, cancel: Cancel, stall_s: float) -> None:
        self._settings, self._cancel, self._stall_s = settings, cancel, stall_s
        self._socket: socket.socket | None = None
        self._give_up_at = 0.0
        self._sdks: dict[str, anthropic.Anthropic | anthropic.AnthropicBedrock] = {}
        self._http = anthropic.DefaultHttpxClient(
            verify=tls_context(),
            follow_redirects=False,  # the key would follow
            event_hooks={"request": [self._follow], "response": [self._watch]},
        )

    def call(
        self, model: str, body: Mapping[str, Any], into: ReplyAssembler, limit_s: float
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
            fault = (
                CredentialsRejected(str(error))
                if unsent
                else Transient(f"a garbled reply: {error!r}")
            )
        else:
            return into.reply()
        return reply if isinstance(reply := into.reply(), Reply) else fault

    def close(self) -> None:
        self._http.close()

    def _stream(
        self, provider: str, body: dict[str, Any], into: ReplyAssembler, limit_s: float
    ) -> None:
        deadline = time.monotonic() + limit_s

        def show_patience() -> None:
            self._give_up_at = min(time.monotonic() + self._stall_s * PINGS_ONLY, deadline)

        show_patience()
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
                show_patience()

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

    def _follow(self, request: httpx2.Request) -> None:
        request.extensions["trace"] = self._trace

    def _watch(self, response: httpx2.Response) -> None:
        assert isinstance(response.stream, httpx2.SyncByteStream)
        response.stream = _Watched(response.stream, lambda: time.monotonic() > self._give_up_at)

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
