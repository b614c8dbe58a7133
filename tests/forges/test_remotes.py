import os

import pytest
from pydantic import SecretStr

from tests.support.waiting import tool
from workrail_actors.cancel import Cancel
from workrail_actors.errors import UserError
from workrail_actors.forges.auth import ForgeConnection
from workrail_actors.forges.remotes import from_remote, https_url
from workrail_actors.git import Git, without_ssh_alias
from workrail_actors.masking import Masker
from workrail_actors.settings import Settings

TOKEN = SecretStr("dummy-forge-token")


@pytest.mark.parametrize(
    ("remote", "root", "name"),
    [
        ("git@github.com:acme/shop.git", "https://api.github.com", "acme/shop"),
        ("ssh://git@ssh.github.com:443/acme/shop", "https://api.github.com", "acme/shop"),
        ("https://me:pw@github.com/acme/shop/", "https://api.github.com", "acme/shop"),
        (
            "https://github.example:8443/acme/shop.git",
            "https://github.example:8443/api/v3",
            "acme/shop",
        ),
        ("ssh://git@gitlab.example:2222/a/b/shop.git", "https://gitlab.example", "a/b/shop"),
        ("git@codeberg.org:acme/shop.git", "https://codeberg.org", "acme/shop"),
        ("http://gitea.example:3000/git/acme/shop", "http://gitea.example:3000/git", "acme/shop"),
    ],
)
def test_the_forge_is_read_from_the_remotes_url(remote, root, name):
    access = from_remote(remote, None, TOKEN)

    assert access.base_url == root
    assert access.repository == name


@pytest.mark.parametrize(
    ("remote", "advice"),
    [
        ("/srv/shop.git", "git remote add origin"),
        ("git@code.example:acme/shop.git", "delivery.forge"),
        ("https://github.com/shop", "is not a github repository"),
    ],
)
def test_a_remote_that_names_no_forge_gets_advice(remote, advice):
    with pytest.raises(UserError, match=advice):
        from_remote(remote, None, TOKEN)


def test_git_gets_the_token_only_for_the_forges_own_host(forge, tmp_path):
    def url_for(origin):
        with ForgeConnection(forge.access(), Settings(tmp_path), Masker(), Cancel()) as connection:
            return https_url(connection, origin)

    assert url_for("git@127.0.0.1:acme/shop.git") == url_for(None) == forge.clone_url
    assert url_for("git@mirror.invalid:acme/shop.git") is None
    forge.clone_url = "https://elsewhere.invalid/acme/shop.git"
    assert url_for("git@127.0.0.1:acme/shop.git") is None


@pytest.mark.parametrize(
    ("host", "root"),
    [
        ("GitHub-Work", "https://api.github.com"),
        ("github.com-work", "https://api.github.com"),
        ("work.example", "https://gitlab.com"),
        ("lab", "https://gitlab.corp.example"),
        ("gitlab.example", "https://gitlab.example"),
    ],
)
def test_an_ssh_alias_is_resolved_and_a_real_name_is_kept(tmp_path, host, root):
    (config := tmp_path / "config").write_text(
        "Host GitHub-Work github.com-work\n HostName ssh.github.com\n Port 443\n"
        "Host work.example\n HostName gitlab.com\n"
        "Host lab gitlab.example\n HostName gitlab.corp.example\n"
    )
    values = {"PATH": os.environ["PATH"], "GIT_SSH_COMMAND": f"{tool('ssh')} -F {config}"}
    git = Git.for_user(tmp_path, Settings(tmp_path, values))

    assert from_remote(without_ssh_alias(f"git@{host}:a/b", git), None, TOKEN).base_url == root


def test_an_alias_that_ssh_does_not_know_needs_the_base_url():
    def root(base_url):
        return from_remote("git@github-work:acme/shop", None, TOKEN, base_url).base_url

    with pytest.raises(UserError, match=r"delivery\.baseUrl"):
        root(None)
    assert root("https://github.com") == root("https://api.github.com") == "https://api.github.com"
    assert root("https://github.example/api/v3") == "https://github.example/api/v3"
