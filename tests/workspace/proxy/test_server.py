"""The proxy, with real clients on one side and a real TLS server on loopback on the other."""

import gzip
import os
import socket
import ssl
import subprocess
from base64 import b64encode
from contextlib import ExitStack, closing
from urllib.parse import urlsplit

import pytest
import requests

from tests.support.package_index import PackageIndex
from tests.support.sandboxes import git
from tests.test_http import Tunnel, listening
from workrail_actors.domain.run_settings import SandboxOptions
from workrail_actors.settings import Settings
from workrail_actors.workspace.proxy import server, upstream
from workrail_actors.workspace.proxy.credentials import without_credential

TOKEN = "dummy-index-token"
FETCH = {"Content-Type": "application/x-git-upload-pack-request"}


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def index(tmp_path, cleanup):
    return cleanup.enter_context(PackageIndex(tmp_path))


@pytest.fixture
def start(tmp_path, cleanup, index):
    """Start a proxy, and return a client that uses it as a sandboxed command would."""

    def start(hosts=(index.host,), credentials=(), **values):
        options = SandboxOptions(hosts=hosts, credentials=credentials)
        settings = Settings(tmp_path, {"SSL_CERT_FILE": str(index.ca_file)} | values)
        listener = socket.create_server(("127.0.0.1", 0))
        client = cleanup.enter_context(requests.Session())
        client.port, client.refusals = listener.getsockname()[1], []
        client.proxy = server.Proxy(
            options.hosts, options.credentials, settings, client.refusals.append
        )
        client.proxy.serve(listener)
        cleanup.callback(client.proxy.close)
        (folder := tmp_path / f"proxy-{client.port}").mkdir()
        client.env = client.proxy.environment(client.port, folder)
        client.trust_env, client.verify = False, client.env["SSL_CERT_FILE"]
        client.proxies = {"all": client.env["HTTPS_PROXY"]}
        return client

    return start


def reasons(client):
    return [(refusal.host, refusal.reason) for refusal in client.refusals]


def tunnel(client, host):
    """A socket on which the proxy has accepted a CONNECT."""
    login = b64encode(urlsplit(client.env["HTTPS_PROXY"]).netloc.partition("@")[0].encode())
    stream = socket.create_connection(("127.0.0.1", client.port), timeout=30)
    head = f"CONNECT {host} HTTP/1.1\r\nHost: {host}\r\nProxy-Authorization: Basic {login.decode()}"
    stream.sendall(f"{head}\r\n\r\n".encode())
    assert stream.recv(1000).startswith(b"HTTP/1.1 200")
    return stream


@pytest.mark.parametrize("tls", [True, False])
def test_get_and_head_arrive_and_the_answer_comes_back_unchanged(start, tmp_path, cleanup, tls):
    index = cleanup.enter_context(PackageIndex(tmp_path, tls=tls))
    content = os.urandom(3_000_000)
    index.pages["/@a%2Fb?v=1"] = 200, {"Content-Encoding": "gzip"}, gzip.compress(content, 1)
    client = start([index.host], SSL_CERT_FILE=str(index.ca_file))

    assert client.head(f"{index.url}/file").headers["Content-Length"] == "7"
    assert client.get(f"{index.url}/@a%2Fb?v=1").content == content
    assert client.get(f"{index.url}/missing").status_code == 404
    assert not any("Proxy-Authorization" in each.headers for each in index.received)
    assert client.refusals == client.proxy.take_notes() == []


def test_a_download_that_is_cut_short_does_not_look_complete(start, index):
    index.pages["/cut"] = 200, {"Content-Length": 100}, b"part"
    with pytest.raises(requests.exceptions.ChunkedEncodingError):
        start().get(f"{index.url}/cut")


@pytest.mark.parametrize(
    ("method", "path", "headers", "body"),
    [
        ("POST", "/upload", {}, b"source" * 1_000_000),
        ("PUT", "/file", {}, b"source"),
        ("PATCH", "/file", {}, b"source"),
        ("DELETE", "/file", {}, None),
        ("GET", "/file", {}, b"source"),
        ("POST", "/a.git/git-receive-pack", FETCH, b"0000"),
        ("POST", "/files/git-upload-pack", FETCH, b"source"),
        ("POST", "/files/git-upload-pack", FETCH, b"0009done\n000asource"),
        ("POST", "/files/git-upload-pack", FETCH | {"Content-Encoding": "gzip"}, b"0000"),
        ("POST", "/files/git-upload-pack", {}, b"0000"),
        ("POST", "/files/git-upload-pack?content=source", FETCH, b"0000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_nothing_that_could_write_reaches_a_listed_host(start, index, method, path, headers, body):
    client = start()

    response = client.request(method, index.url + path, headers=headers, data=body)

    assert response.status_code == 403
    assert "only GET, HEAD and git's fetch" in response.text
    assert (index.received, reasons(client)) == ([], [(index.host, "write")])


def test_headers_cannot_select_another_site_or_method(start, index):
    headers = {"Host": "b.example.invalid", "X-HTTP-Method-Override": "PUT", "Upgrade": "websocket"}
    start().get(f"{index.url}/file", headers=headers)
    [received] = index.received
    assert [received.headers[name] for name in headers] == [index.host, None, None]


def test_an_unlisted_host_is_refused_also_after_a_redirect(start, index, tmp_path, cleanup):
    other = cleanup.enter_context(PackageIndex(tmp_path, tls=False))
    index.pages["/moved"] = 302, {"Location": f"{other.url}/file"}, b""
    client = start()

    assert client.get(f"{index.url}/moved").status_code == 403
    with pytest.raises(requests.exceptions.ProxyError, match="403"):
        client.get(f"https://{other.host}/file")

    assert (other.received, reasons(client)) == ([], [(other.host, "unlisted")])
    assert client.proxy.take_notes() == [f"{other.host} is not in the trigger's sandbox.hosts."]
    assert client.proxy.take_notes() == []


def test_a_wildcards_request_goes_to_the_checked_address_and_verifies_the_name(
    start, tmp_path, cleanup, monkeypatch
):
    index = cleanup.enter_context(PackageIndex(tmp_path, certified_as="a.example.invalid"))
    monkeypatch.setattr(upstream, "destinations", lambda *_: ["127.0.0.1"])
    port = index.server_port
    client = start([f"*.example.invalid:{port}"], SSL_CERT_FILE=str(index.ca_file))

    assert client.get(f"https://a.example.invalid:{port}/file").text == "content"
    assert "not be trusted" in client.get(f"https://b.example.invalid:{port}/file").text
    assert [each.headers["Host"] for each in index.received] == [f"a.example.invalid:{port}"]


def test_a_host_with_an_unknown_ca_gets_no_request(start, index):
    client = start(SSL_CERT_FILE="")
    response = client.get(f"{index.url}/file")
    assert (response.status_code, index.received) == (502, [])
    assert "could not be trusted" in client.proxy.take_notes()[0]


def test_one_runs_password_and_ca_are_useless_with_anothers_proxy(start, index):
    first, second = start(), start()
    borrowed = first.env["HTTPS_PROXY"].replace(f":{first.port}", f":{second.port}")

    for proxy in borrowed, f"http://127.0.0.1:{second.port}":
        with pytest.raises(requests.exceptions.ProxyError, match="407"):
            second.get(f"{index.url}/file", proxies={"all": proxy})
    with pytest.raises(requests.exceptions.SSLError):
        second.get(f"{index.url}/file", verify=first.verify)
    assert index.received == []


def test_a_tunnel_carries_nothing_but_checked_http(start, index):
    client = start()
    strict = ssl.create_default_context(cafile=client.verify)
    strict.verify_flags |= ssl.VERIFY_X509_STRICT
    with strict.wrap_socket(tunnel(client, index.host), server_hostname="localhost") as stream:
        stream.sendall(b"GET https://b.example.invalid/ HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert stream.recv(1000).startswith(b"HTTP/1.1 400")
    with tunnel(client, index.host) as stream:
        stream.sendall(b"SSH-2.0-client\r\n\r\n")
        assert stream.recv(1000) == b""
    assert index.received == []


def test_closing_ends_open_connections_and_frees_the_port(start, index):
    client = start()
    with tunnel(client, index.host) as stream:
        client.proxy.close()
        assert stream.recv(1) == b""
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", client.port))


def test_connections_and_reported_refusals_are_bounded(start, index, cleanup, monkeypatch):
    monkeypatch.setattr(server, "MAX_REFUSALS", 2)
    client = start()
    for name in "abc":
        assert client.get(f"http://{name}.example.invalid/").status_code == 403
    assert len(client.refusals) == 2

    monkeypatch.setattr(server, "MAX_CONNECTIONS", 1)
    client = start()
    cleanup.enter_context(tunnel(client, index.host))
    with closing(socket.create_connection(("127.0.0.1", client.port), timeout=30)) as stream:
        assert stream.recv(1) == b""


@pytest.mark.parametrize(
    ("user", "header"),
    [(None, f"Bearer {TOKEN}"), ("me", f"Basic {b64encode(f'me:{TOKEN}'.encode()).decode()}")],
)
def test_a_credential_is_added_below_its_url_and_never_comes_back(start, index, user, header):
    echo = f"{header} {TOKEN}"
    index.pages["/ours/echo"] = 200, {"X-Echo": echo, "Set-Cookie": "session=1"}, echo.encode()
    client = start(credentials=[{"url": f"{index.url}/ours", "token": TOKEN, "user": user}])

    response = client.get(f"{index.url}/ours/echo", headers={"Authorization": "Bearer other"})
    for path in "/ours-not/echo", "/file", "/ours/%2e%2e%2ffile":
        client.get(index.url + path)

    assert [each.headers["Authorization"] for each in index.received] == [header, None, None, None]
    assert response.text == response.headers["X-Echo"]
    assert response.text.replace("*", "").split() == [header.split()[0]]
    assert "Set-Cookie" not in response.headers


def test_a_credential_for_https_is_not_sent_in_plain_text(start, tmp_path, cleanup):
    plain = cleanup.enter_context(PackageIndex(tmp_path, tls=False))
    start([plain.host], [{"url": f"https://{plain.host}", "token": TOKEN}]).get(f"{plain.url}/file")
    assert [each.headers["Authorization"] for each in plain.received] == [None]


def test_a_credential_that_spans_chunks_is_overwritten():
    block = {"url": "https://a.invalid", "token": TOKEN}
    [credential] = SandboxOptions(hosts="a.invalid", credentials=block).credentials
    chunks = [bytes([byte]) for byte in f"a {TOKEN} b".encode()]
    assert b"".join(without_credential(chunks, credential)) == b"a " + b"*" * len(TOKEN) + b" b"


def test_the_operators_proxy_is_used_unless_no_proxy_names_the_host(start, index):
    with listening(Tunnel) as theirs:
        address = f"http://127.0.0.1:{theirs.server_port}"
        for values in {}, {"NO_PROXY": "localhost"}:
            assert start(HTTPS_PROXY=address, **values).get(f"{index.url}/file").text == "content"
            assert theirs.paths == [index.host]


def test_the_operators_proxy_gets_plain_http_as_a_whole_url_with_its_login(
    start, tmp_path, cleanup
):
    theirs = cleanup.enter_context(PackageIndex(tmp_path, tls=False))
    client = start(["a.example.invalid"], HTTP_PROXY=f"http://me:p%40ss@{theirs.host}")
    client.get("http://a.example.invalid/file")
    [received] = theirs.received
    assert received.path == "http://a.example.invalid:80/file"
    assert received.headers["Proxy-Authorization"] == f"Basic {b64encode(b'me:p@ss').decode()}"


@pytest.mark.parametrize("version", [0, 2])
def test_git_can_clone_and_fetch_but_not_push(start, index, tmp_path, version):
    source, copy = tmp_path / "lib.git", tmp_path / "copy"
    git(tmp_path, "init", "-qb", "main", source)
    for number in range(30):  # enough to ask for that git compresses its request
        git(source, "commit", "--allow-empty", "-qm", number)
        git(source, "branch", f"b{number}")
    client = start()

    def run(*arguments):
        command = ["git", "-c", f"protocol.version={version}", *map(str, arguments)]
        env = client.env | {"PATH": os.environ["PATH"]}
        return subprocess.run(command, env=env, capture_output=True, text=True)

    assert run("clone", "--depth=1", f"{index.url}/lib.git", copy).returncode == 0
    assert run("-C", copy, "fetch", "--unshallow", "origin", "refs/*:refs/all/*").returncode == 0
    assert git(copy, "rev-list", "--count", "HEAD") == "30\n"
    assert client.refusals == []
    assert "A git push" in run("-C", copy, "push", "origin", "HEAD:new").stderr
    assert git(source, "branch", "--list", "new") == ""
