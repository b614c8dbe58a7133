import base64
import json
import os
import shutil
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler

import pytest

from tests.support.catalogs import catalog_in, commit, flow, own, put, serving
from tests.support.waiting import tool
from workrail_actors.settings import Settings
from workrail_actors.workflows.sources import git
from workrail_actors.workflows.sources.git import remote_of

TOKEN = "dummy-token-0123456789"


@pytest.fixture(autouse=True)
def git_that_saves_passwords(tmp_path, monkeypatch):
    config = f"[credential]\nhelper = store --file {tmp_path}/home/saved-passwords\n"
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(put(tmp_path / "gitconfig", config)))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def upstream(tmp_path):
    return commit(tmp_path / "upstream", {"workflows/any-name.json": flow(name="First")})


def following(tmp_path, *entries):
    return catalog_in(tmp_path, WORKFLOW_GIT_REPOS=json.dumps(entries, default=str))


@pytest.fixture
def private_url(tmp_path, upstream):
    class Forge(BaseHTTPRequestHandler):
        def do_GET(self):
            credentials = self.headers.get("Authorization", "").removeprefix("Basic ")
            if not base64.b64decode(credentials).decode().endswith(f":{TOKEN}"):
                self.wfile.write(b"HTTP/1.0 401 No\r\nWWW-Authenticate: Basic\r\n\r\n")
                return
            path, _, query = self.path.partition("?")
            env = {
                "GIT_PROJECT_ROOT": str(tmp_path),
                "GIT_HTTP_EXPORT_ALL": "1",
                "PATH": os.environ["PATH"],
                "PATH_INFO": path,
                "QUERY_STRING": query,
                "REQUEST_METHOD": self.command,
                "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            }
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            reply = subprocess.check_output([tool("git"), "http-backend"], input=body, env=env)
            self.wfile.write(b"HTTP/1.0 200 OK\r\n" + reply)

        do_POST = do_GET

    with serving(Forge) as url:
        yield f"{url}/upstream"


def test_a_new_commit_shows_once_the_interval_has_passed(tmp_path, upstream):
    hourly = following(tmp_path, {"repositoryUrl": upstream})
    always = following(tmp_path, {"repositoryUrl": upstream, "syncInterval": 0})
    assert hourly.load("team.flow", tmp_path).name == "First"

    for name in ("Second", "Third", "Fourth"):
        commit(upstream, {"workflows/any-name.json": flow(name=name)})
        assert hourly.load("team.flow", tmp_path).name != name
        assert always.load("team.flow", tmp_path).name == name

    assert len(list((tmp_path / "home/cache").rglob("any-name.json"))) == 2


def test_a_failed_refresh_is_reported_and_the_last_copy_is_used(tmp_path, upstream):
    entry = {"repositoryUrl": upstream, "syncInterval": 0}
    following(tmp_path, entry).load("team.flow", tmp_path)
    shutil.rmtree(upstream)

    listing = following(tmp_path, entry).listing(tmp_path)

    assert own(listing) == {"team.flow": "First"}
    assert listing.troubles[0].endswith("The last copy is used.")


def test_each_branch_has_its_own_copy_and_a_missing_one_is_named(tmp_path, upstream):
    commit(upstream, {"workflows/extra.json": flow("extra")}, branch="next")
    branches = ({"repositoryUrl": upstream, "branch": name} for name in ("next", "main", "typo"))

    listing = following(tmp_path, *branches).listing(tmp_path)

    assert [report.total for report in listing.sources if report.source.kind == "git"] == [2, 1, 0]
    assert "no branch 'typo'" in listing.troubles[0]


def test_a_bad_file_or_a_link_out_of_the_clone_affects_only_itself(tmp_path, upstream):
    (upstream / "workflows/link.json").symlink_to(put(tmp_path / "private.json", flow("private")))
    commit(upstream, {"workflows/broken.json": "not json"})

    listing = following(tmp_path, {"repositoryUrl": upstream}).listing(tmp_path)

    assert own(listing) == {"team.flow": "First"}
    assert len(listing.rejected) == 2


def test_catalogs_that_start_together_all_get_the_workflow(tmp_path, upstream):
    def load(_):
        return following(tmp_path, {"repositoryUrl": upstream}).load("team.flow", tmp_path).name

    with ThreadPoolExecutor(6) as pool:
        assert set(pool.map(load, range(6))) == {"First"}


def test_a_silent_server_is_given_up_on_and_not_asked_again_at_once(tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/flows.git"
        catalog = catalog_in(tmp_path, WORKFLOW_GIT_REPOS=url)
        monkeypatch.setattr(git, "ASK_SECONDS", 0.2)
        assert catalog.load("wr.coding-task", tmp_path).name == "Coding task"

    # A second attempt would find the port closed, and fail in other words.
    assert "no answer" in catalog.listing(tmp_path).troubles[0]


@pytest.mark.parametrize("given_in", ["setting", "url"])
def test_a_token_opens_a_private_repository_and_is_never_saved(tmp_path, private_url, given_in):
    environ = {
        "setting": {"WORKFLOW_GIT_REPOS": private_url, "GIT_127_0_0_1_TOKEN": TOKEN},
        "url": {"WORKFLOW_GIT_REPOS": private_url.replace("//", f"//me:{TOKEN}@")},
    }[given_in]

    listing = catalog_in(tmp_path, **environ).listing(tmp_path)

    assert own(listing) == {"team.flow": "First"}
    assert TOKEN not in repr(listing.sources)
    saved = [path for path in (tmp_path / "home").rglob("*") if path.is_file()]
    assert not any(TOKEN.encode() in path.read_bytes() for path in saved)


def test_a_refused_token_is_reported_without_a_prompt(tmp_path, private_url):
    catalog = catalog_in(tmp_path, WORKFLOW_GIT_REPOS=private_url, GIT_TOKEN="wrong-token")

    assert "Check the URL and its token" in catalog.listing(tmp_path).troubles[0]


@pytest.mark.parametrize(
    ("url", "token"),
    [
        ("https://github.com/a/b", "github"),
        ("https://me@github.com/a/b", "github"),
        (f"https://{TOKEN}@github.com/a/b", TOKEN),
        ("https://github.com.example.com/a/b", "general"),
        ("https://git.my-corp.example/a/b", "corp"),
        ("http://github.com/a/b", ""),
        ("git@github.com:a/b.git", ""),
    ],
)
def test_a_token_is_chosen_by_the_exact_host_and_needs_https(tmp_path, url, token):
    tokens = {"GITHUB_TOKEN": "github", "GIT_GIT_MY_CORP_EXAMPLE_TOKEN": "corp"}

    assert remote_of(url, "", Settings(tmp_path, tokens | {"GIT_TOKEN": "general"})).token == token
