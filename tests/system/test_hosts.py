"""`sandbox.hosts` through a real daemon, on each backend, with servers on loopback."""

import json
import subprocess
import sys

import pytest

from tests.support.commands import as_json, worktrain
from tests.support.model import advance, bash, results
from tests.support.package_index import PackageIndex
from tests.support.sandboxes import BACKENDS, PATH, Host
from tests.support.shop import hand_off
from tests.support.waiting import tool
from workrail_actors.cancel import Cancel
from workrail_actors.service.config import load_config

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these are Linux's bounds")

TOKEN = "dummy-index-token"


@pytest.fixture
def index(site):
    with PackageIndex(site.root) as index:
        site.env |= {"SSL_CERT_FILE": str(index.ca_file), "INDEX_TOKEN": TOKEN, "PATH": PATH}
        yield index


def with_token(index, **more):
    credential = {"url": f"{index.url}/simple", "token": "$INDEX_TOKEN"}
    return {"hosts": [index.host], "credentials": [credential], **more}


def told(site, goal):
    return [result["content"] for result in results(site.model.last(goal))]


def test_the_agent_and_the_checks_install_from_a_private_index(site, index, each_backend):
    index.add_wheel("answer")
    index.login = f"Bearer {TOKEN}"
    install = f"python -m pip install -q --no-cache-dir -i {index.url}/simple answer --target"
    check = f"{install} $TMPDIR/clean && cd $TMPDIR/clean && python -c 'import answer'"
    site.trigger(sandbox=with_token(index), checks=[check])
    site.start()

    run = site.finish("Add it", bash(f"{install} lib"), bash("env > seen"), advance(), advance())

    assert run.state == "success", told(site, "Add it")
    assert (site.workspace / "lib/answer.py").read_text() == "ANSWER = 42\n"
    assert sum(each.path.endswith(".whl") for each in index.received) == 2
    site.stop()
    stored = [path for path in site.root.rglob("*") if path.is_file()]
    assert [path for path in stored if TOKEN.encode() in path.read_bytes()] == []
    assert site.events("host_refused") == []


def test_an_upload_an_unlisted_host_and_a_direct_connection_fail(site, index, each_backend):
    other = site.cleanup.enter_context(PackageIndex(site.root))
    site.trigger(sandbox={"hosts": [index.host]})
    site.start_here()
    curl = f"{tool('curl')} -sS"

    run = site.finish(
        "Send it",
        bash(f"{curl} -d source {index.url}/upload"),
        bash(f"{curl} {other.url}/file; {curl} {other.url}/file"),
        bash(f"{curl} -k --noproxy '*' {index.url}/file"),
        bash(f"{curl} {index.url}/file"),
        advance(),
        advance(),
    )

    upload, unlisted, direct, download, *_ = told(site, "Send it")
    assert f"[A POST to {index.host} is not allowed" in upload
    assert unlisted.count(f"[{other.host} is not in the trigger's sandbox.hosts.]") == 1
    assert direct.startswith("Exit code 7")
    assert download == "content"
    assert ([each.path for each in index.received], other.received) == (["/file"], [])
    refused = [(index.host, "write"), (other.host, "unlisted")]
    assert [(e["host"], e["reason"]) for e in site.events("host_refused", run.id)] == refused
    report = as_json(site, "status", run.id)
    assert [(each["host"], each["reason"]) for each in report["refusals"]] == refused
    line = f"hosts: {json.dumps([index.host, other.host])}"
    assert line in worktrain(site, "status", run.id).stdout


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_run_cannot_use_anothers_proxy_even_with_its_password(tmp_path, index, backend):
    host = Host(tmp_path / "host", backend)
    host.env["SSL_CERT_FILE"] = str(index.ca_file)
    first = host.sandbox({"hosts": [index.host]})
    address = first.run("echo $HTTPS_PROXY", timeout_s=60, cancel=Cancel()).output.strip()
    fetch = f"{tool('curl')} -fsSk --noproxy '' -x {address} {index.url}/file"

    for options in None, {"hosts": [index.host, "a.example.invalid"]}:
        assert host.run(fetch, options, run="2").exit_code in (7, 22, 56)
    assert index.received == []
    assert first.run(fetch, timeout_s=60, cancel=Cancel()).output == "content"
    first.close()


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_runs_own_server_is_reached_without_the_proxy(tmp_path, backend):
    script = (
        "import http.server as h, threading as t, urllib.request as u\n"
        "s = h.HTTPServer(('127.0.0.1', 0), h.SimpleHTTPRequestHandler)\n"
        "t.Thread(target=s.serve_forever, daemon=True).start()\n"
        "print('status', u.urlopen(f'http://localhost:{s.server_port}').status)"
    )
    options = {"hosts": ["a.example.invalid"]}
    assert "status 200" in Host(tmp_path, backend).output(f'python -c "{script}"', options)


def test_setup_may_be_given_the_indexs_token_but_the_agent_may_not(site, index):
    site.trigger("setup", sandbox=with_token(index, setupEnv=["INDEX_TOKEN"]))
    site.trigger("agent", sandbox=with_token(index, env=["INDEX_TOKEN"]))
    config = load_config(site.triggers_file, site.env)
    assert list(config.triggers) == ["setup"]
    assert TOKEN in config.secrets


def test_a_sandbox_without_hosts_does_not_load_the_proxy(tmp_path):
    script = (
        "import sys, pathlib, tests.support.sandboxes as s, workrail_actors.daemon\n"
        "s.Host(pathlib.Path(sys.argv[1])).output('true')\n"
        "print([name for name in sys.modules if '.workspace.proxy' in name])"
    )
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True) == "[]\n"


def test_a_follow_up_has_the_same_hosts_and_credential(hub, site, index):
    index.pages["/simple/file"], index.login = index.pages["/file"], f"Bearer {TOKEN}"
    fetch = f"{tool('curl')} -fsS {index.url}/simple/file"
    hub.on_issues(sandbox=with_token(index), setup="true", checks=fetch)
    site.start_here()
    _, first = hub.label(bash("echo new > app.py"), hand_off())
    hub.settled(first)
    (pull,) = hub.forge.pulls
    site.model.plan("Follow up", bash(f"{fetch} | tee more.py"), hand_off())

    mention = hub.forge.comment(pull, "@worktrain add more")
    second = hub.tell("issues", pull, "created", comment=mention)

    assert hub.settled(second).state == "success"
    assert told(site, "Follow up")[0] == "content"
    checks = [e for e in site.events("check_completed", second) if e["source"] == "checks"]
    assert [each["passed"] for each in checks] == [True]
    systems = [str(site.model.last(goal)["system"]) for goal in ("It breaks", "Follow up")]
    assert ["ran these on the base branch" in text for text in systems] == [False, True]
