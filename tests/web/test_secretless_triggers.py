"""A trigger with no secret takes requests only from the daemon's own user."""

import os
import subprocess
import sys

import pytest

from tests.support.editors import free_port
from tests.support.nginx import start_nginx
from tests.support.waiting import tool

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
