"""`Proxy`, which serves one sandbox."""

import hmac
import secrets
import selectors
import socket
import ssl
import threading
from base64 import b64encode
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import h11

from workrail_actors.domain.hosts import Host, IndexCredential
from workrail_actors.domain.refusal import Refusal
from workrail_actors.settings import LOOPBACK, Settings
from workrail_actors.workspace.proxy import rules
from workrail_actors.workspace.proxy.certificates import Authority
from workrail_actors.workspace.proxy.connection import ClientConnection
from workrail_actors.workspace.proxy.errors import HostFailed, Refused
from workrail_actors.workspace.proxy.java import java_environment
from workrail_actors.workspace.proxy.upstream import Upstream

# These bound the threads, memory and log lines that a sandbox can cost the daemon.
MAX_CONNECTIONS = 128
MAX_REFUSALS = 50
_MAX_NOTES = 5
_IDLE_S = 120
_USER = "run"
_CA_VARIABLES = (
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "PIP_CERT",
    "NODE_EXTRA_CA_CERTS",
    "npm_config_cafile",  # a `cafile` in the system's npmrc would replace the one above
    "CARGO_HTTP_CAINFO",
)
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")


class Proxy:
    """A read-only proxy to `hosts`, for one sandbox.

    It has a password and a CA of its own, so no other sandbox can use it or be fooled by it.
    `on_refusal` is called on one of its threads, once for each distinct refusal.
    """

    def __init__(
        self,
        hosts: tuple[str, ...],
        credentials: Sequence[IndexCredential],
        settings: Settings,
        on_refusal: Callable[[Refusal], None],
    ) -> None:
        self._hosts, self._on_refusal = hosts, on_refusal
        self._upstream = Upstream(settings, credentials)
        self._authority = Authority()
        self._login = f"{_USER}:{secrets.token_hex(16)}"
        self._lock = threading.Lock()
        self._clients: set[socket.socket] = set()
        self._reported: set[Refusal] = set()
        self._notes: dict[str, None] = {}
        self._stop, self._stopped = socket.socketpair()
        self._thread: threading.Thread | None = None

    def serve(self, listener: socket.socket) -> None:
        """Answer on `listener`, in the background, until the proxy is closed."""
        thread = threading.Thread(target=self._accept, args=[listener], name="proxy", daemon=True)
        with self._lock:
            if self._stopped.fileno() < 0:
                listener.close()
            else:
                self._thread = thread
                thread.start()

    @property
    def certificate(self) -> bytes:
        """The CA's certificate, as PEM."""
        return self._authority.pem

    def environment(self, port: int, folder: Path) -> dict[str, str]:
        """The variables that send commands to the proxy. Their files go in `folder`."""
        (certificate_file := folder / "ca.pem").write_bytes(self.certificate)
        # A run's own servers are reached directly, unless the name is listed for one of the host's.
        listed = {Host.parse(entry.removeprefix("*.")).name for entry in self._hosts}
        direct = [name for name in LOOPBACK if name not in listed]
        return {
            **dict.fromkeys(_PROXY_VARIABLES, f"http://{self._login}@127.0.0.1:{port}"),
            **dict.fromkeys(("no_proxy", "NO_PROXY"), ",".join(direct)),
            **dict.fromkeys(_CA_VARIABLES, str(certificate_file)),
            **java_environment(folder, self.certificate, port, self._login, direct),
            "npm_config_audit": "false",  # an audit is a POST, which every install would try
        }

    def take_notes(self) -> list[str]:
        """What went wrong since the last call. Most clients hide the proxy's own answer."""
        with self._lock:
            notes, self._notes = list(self._notes), {}
        return notes

    def close(self) -> None:
        """Stop listening, and end every connection."""
        self._stop.close()
        with self._lock:
            if not self._thread:
                self._stopped.close()
        if self._thread:
            self._thread.join()
        with self._lock:
            for client in self._clients:
                with suppress(OSError):
                    client.shutdown(socket.SHUT_RDWR)
        self._upstream.close()

    def _accept(self, listener: socket.socket) -> None:
        listener.setblocking(False)
        with listener, self._stopped, selectors.PollSelector() as ready:
            ready.register(listener, selectors.EVENT_READ)
            ready.register(self._stopped, selectors.EVENT_READ)
            while all(key.fileobj is listener for key, _ in ready.select()):
                with suppress(OSError):
                    self._admit(listener.accept()[0])

    def _admit(self, client: socket.socket) -> None:
        with self._lock:
            if admitted := len(self._clients) < MAX_CONNECTIONS:
                self._clients.add(client)
        if admitted:
            threading.Thread(target=self._serve, args=[client], name="proxy", daemon=True).start()
        else:
            self._note(f"Over {MAX_CONNECTIONS} connections were open at once. Use fewer.")
            client.close()

    def _serve(self, client: socket.socket) -> None:
        try:
            # TLS takes over the socket that it is given, and `close` still needs the original.
            with suppress(OSError, h11.ProtocolError), client.dup() as stream:
                stream.settimeout(_IDLE_S)
                if stream.family != socket.AF_UNIX:
                    stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._answer_all(ClientConnection(stream), tunnel=None)
        finally:
            with self._lock:
                self._clients.discard(client)
                client.close()

    def _answer_all(self, client: ClientConnection, tunnel: tuple[str, Host] | None) -> None:
        """Answer a connection's requests. `tunnel` is the scheme and host of its CONNECT."""
        while request := client.next_request():
            headers = {name.decode(): value.decode("latin-1") for name, value in request.headers}
            method, target = request.method.decode(), request.target.decode()
            try:
                if not (tunnel or self._has_password(headers)):
                    challenge = b"Proxy-Authenticate", b'Basic realm="sandbox"'
                    return client.fail(407, "Use the whole address in $HTTPS_PROXY.", challenge)
                if method == "CONNECT" and not tunnel:
                    return self._open_tunnel(client, Host.of_url(f"https://{target}"))
                scheme, host = tunnel or (urlsplit(target).scheme, Host.of_url(target))
                path = (
                    target if tunnel else urlsplit(target)._replace(scheme="", netloc="").geturl()
                )
                if path and not path.startswith("/"):
                    raise ValueError("not a path")
                body = client.read_body(rules.MAX_FETCH_BYTES)
                self._forward(
                    client, rules.ProxyRequest(method, scheme, host, path or "/", headers, body)
                )
            except Refused as refused:
                self._report(refused.refusal)
                return client.fail(403, f"WorkTrain's proxy refused this. {refused}")
            except HostFailed as error:
                self._note(str(error))
                return client.fail(502, str(error))
            except ValueError:
                return client.fail(400, "This is not a valid request for a proxy.")
        return None

    def _has_password(self, headers: dict[str, str]) -> bool:
        given = headers.get("proxy-authorization", "").rpartition(" ")[2]
        return hmac.compare_digest(given.encode(), b64encode(self._login.encode()))

    def _open_tunnel(self, client: ClientConnection, host: Host) -> None:
        """Answer a CONNECT as the host itself would, so that the requests inside can be checked."""
        rules.require_listed(self._hosts, host)
        client.read_body(0)
        client.accept_tunnel()
        # Some clients tunnel plain HTTP too. A TLS handshake starts with this byte.
        if client.stream.recv(1, socket.MSG_PEEK) != b"\x16":
            return self._answer_all(ClientConnection(client.stream), ("http", host))
        context = self._authority.server_context(host.name)
        try:
            stream = context.wrap_socket(client.stream, server_side=True)
        except ssl.SSLError as error:
            if "ALERT" in str(error):
                self._note(f"A client of {host.entry} must trust the CA in $SSL_CERT_FILE.")
            return None
        with stream:
            return self._answer_all(ClientConnection(stream), ("https", host))

    def _forward(self, client: ClientConnection, request: rules.ProxyRequest) -> None:
        entry = rules.require_listed(self._hosts, request.host)
        with self._upstream.send(rules.require_read_only(request), entry) as response:
            client.respond(response.status, response.headers, response.body)

    def _report(self, refusal: Refusal) -> None:
        self._note(refusal.detail)
        with self._lock:
            if refusal in self._reported or len(self._reported) >= MAX_REFUSALS:
                return
            self._reported.add(refusal)
        self._on_refusal(refusal)

    def _note(self, text: str) -> None:
        with self._lock:
            if len(self._notes) < _MAX_NOTES:
                self._notes[text] = None
