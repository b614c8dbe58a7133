"""Proxy and CA settings, from `.env` to the connection."""

import select
import socket
import ssl
import subprocess
import sys
import threading
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.support.waiting import tool
from workrail_actors.cancel import Cancel
from workrail_actors.http import git_network_environment, proxy_for
from workrail_actors.llm.client import ModelClient
from workrail_actors.llm.replies import CredentialsRejected, ReplyAssembler
from workrail_actors.settings import Settings, load_settings

PROXY = "http://127.0.0.1:3128"


@contextmanager
def listening(handler, tls=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.paths = []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class Tunnel(BaseHTTPRequestHandler):
    def do_CONNECT(self):
        self.server.paths.append(self.path)
        port = int(self.path.rpartition(":")[2])
        with socket.create_connection(("127.0.0.1", port)) as target, suppress(OSError):
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {target: self.connection, self.connection: target}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                other[ready].sendall(data)


class RejectsTheKey(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.paths.append(self.path)
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_error(401)


def call_model(home, **dotenv):
    (home / ".env").write_text("".join(f"{name}={value}\n" for name, value in dotenv.items()))
    settings = load_settings({"WORKRAIL_HOME": str(home)})
    with closing(ModelClient(settings, Cancel(), stall_s=30)) as client:
        return client.call("anthropic/any", {"max_tokens": 1, "messages": []}, ReplyAssembler(), 30)


def test_the_model_client_uses_a_proxy_and_a_ca_given_only_in_dotenv(tmp_path):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    options = "req -x509 -nodes -newkey rsa:2048 -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    command = [tool("openssl"), *options.split(), "-out", cert, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(cert, key)

    with listening(RejectsTheKey, tls) as model, listening(Tunnel) as proxy:
        address = f"127.0.0.1:{model.server_port}"
        dotenv = {
            "ANTHROPIC_BASE_URL": f"https://{address}",
            "HTTPS_PROXY": f"http://127.0.0.1:{proxy.server_port}",
        }
        assert "certificate" in repr(call_model(tmp_path, **dotenv))
        assert (proxy.paths, model.paths) == ([address], [])

        dotenv["SSL_CERT_FILE"] = cert
        assert isinstance(call_model(tmp_path, **dotenv), CredentialsRejected)
        assert (proxy.paths, model.paths) == ([address] * 2, ["/v1/messages"])

        call_model(tmp_path, **dotenv, NO_PROXY="127.0.0.1")
        assert (len(proxy.paths), len(model.paths)) == (2, 2)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"SSL_CERT_FILE": "missing.pem"}, "missing.pem cannot be loaded"),
        ({"HTTP_PROXY": "ftp://me:dummy-secret@127.0.0.1"}, "the proxy is not usable"),
    ],
)
def test_a_bad_setting_fails_the_model_call_with_its_cause(tmp_path, setting, message):
    with listening(RejectsTheKey) as model:
        url = f"http://127.0.0.1:{model.server_port}"
        fault = repr(call_model(tmp_path, ANTHROPIC_BASE_URL=url, **setting))

    assert message in fault
    assert "dummy-secret" not in fault


def test_the_model_client_does_not_import_requests():
    code = "import sys, workrail_actors.llm.client; sys.exit('requests' in sys.modules)"

    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize(
    ("no_proxy", "host", "direct"),
    [
        ("", "forge.test", False),
        ("other.test, *", "forge.test", True),
        ("FORGE.test", "api.forge.test:8443", True),
        (".forge.test", "forge.test", True),
        ("forge.test", "notforge.test", False),
        ("forge.test:8443", "forge.test:8443", True),
        ("forge.test:8443", "forge.test:9443", False),
        ("127.0.0.0/8", "127.0.0.2", True),
        ("127.0.0.1", "127.0.0.2", False),
        ("::1", "[::1]:8443", True),
    ],
)
def test_no_proxy_names_the_hosts_that_are_reached_directly(no_proxy, host, direct):
    settings = Settings(Path(), {"ALL_PROXY": "127.0.0.1:3128", "NO_PROXY": no_proxy})

    assert proxy_for(settings, f"https://{host}/path") == (None if direct else PROXY)


def test_git_gets_the_same_settings_under_its_own_names(tmp_path):
    settings = Settings(Path(), {"HTTP_PROXY": PROXY, "SSL_CERT_DIR": str(tmp_path)})

    assert git_network_environment(settings) == {
        "http_proxy": PROXY,
        "GIT_SSL_CAPATH": str(tmp_path),
    }
