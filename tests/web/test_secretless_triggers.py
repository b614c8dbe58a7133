"""A trigger with no secret takes requests only from the daemon's own user."""

import os
import socket
import subprocess
import sys

import pytest

from tests.support.editors import free_port
from tests.support.nginx import start_nginx
from tests.support.waiting import tool
from workrail_actors.web import peer

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux can tell")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can be another user")
def test_another_account_needs_the_secret(site):
    site.trigger()
    site.env["SECRET"] = "dummy-hook-secret"
    site.trigger("signed", hmacSecret="$SECRET")
    site.start_here()

    def post(trigger_id, **account):
        command = [tool("curl"), "-qs", "--noproxy", "*", "-H", "X-Gitlab-Token: dummy-hook-secret"]
        command += ["-d", "{}", f"{site.url}/webhook/{trigger_id}"]
        return subprocess.check_output(command, text=True, cwd="/", **account)

    assert "from the daemon's own user" in post("hook", user="nobody")
    assert site.all_runs() == []
    assert "accepted" in post("signed", user="nobody")
    assert "accepted" in post("hook")


@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
def test_a_client_is_known_only_while_its_socket_is_open(host):
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, 0), family=family)
    except OSError:
        pytest.skip(f"this machine has no {host}")
    with listener, socket.create_connection(listener.getsockname()[:2]) as client:
        ends = client.getsockname()[:2], listener.getsockname()[:2]
        assert peer.is_own_user(*ends)
        client.close()  # the kernel now reports it as root's
        assert not peer.is_own_user(*ends)
        assert not peer.is_own_user(ends[1], (host, 1))  # only the listener has that port


@pytest.mark.parametrize(
    "directives", ["", "proxy_http_version 1.1; proxy_set_header X-Forwarded-For $remote_addr;"]
)
def test_a_proxy_that_runs_as_the_daemons_user_is_still_refused(site, directives):
    site.trigger()
    site.start_here()
    port = free_port()
    location = f"location / {{ proxy_pass {site.url}; {directives} }}"
    start_nginx(site, port, f"server {{ listen 127.0.0.1:{port}; {location} }}")

    answer = site.http.post(f"http://127.0.0.1:{port}/webhook/hook", json={})

    assert (answer.status_code, site.all_runs()) == (403, [])
    assert "no hmacSecret" in answer.json()["error"]
