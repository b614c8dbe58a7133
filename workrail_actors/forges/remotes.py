"""Matching a git remote to a forge: where a trigger delivers, and where git may use its token."""

import re
from urllib.parse import urlsplit

from pydantic import SecretStr, ValidationError

from workrail_actors.domain.delivery_settings import without_credentials
from workrail_actors.domain.forges import FORGES, ForgeName, forge_of_host
from workrail_actors.errors import UserError
from workrail_actors.forges.auth import ForgeConnection
from workrail_actors.git import as_url, host_of, is_alias
from workrail_actors.triggers.sources import ForgeAccess, GiteaAccess, GitHubAccess, GitLabAccess
from workrail_actors.triggers.trigger import Trigger


def access_for(trigger: Trigger, origin_url: str | None) -> ForgeAccess | None:
    """The trigger's forge, or None if it has no token. Raises UserError if the forge is unclear."""
    if isinstance(trigger.source, ForgeAccess):
        return trigger.source
    target = trigger.delivery
    if not target.token:
        return None
    return from_remote(origin_url or "", target.forge, target.token, target.base_url)


def with_token(access: ForgeAccess, token: SecretStr | None) -> ForgeAccess:
    """The same repository, reached with this token in place of its own token or App."""
    return access.model_copy(update={"token": token, "app_id": None})


def https_url(connection: ForgeConnection, origin_url: str | None) -> str | None:
    """The URL at which git can use the forge's token, or None if `origin` is on another host."""
    host = host_of(connection.api.root)
    if origin_url and host_of(origin_url) != host:
        return None
    url = connection.repository.clone_url or ""
    # Behind a reverse proxy, a forge may report an internal address. Never send the token there.
    secure = urlsplit(url).scheme in ("https", urlsplit(connection.api.root).scheme)
    return without_credentials(url) if secure and host_of(url) == host else None


def from_remote(
    remote: str, named: ForgeName | None, token: SecretStr, base_url: str | None = None
) -> ForgeAccess:
    """Work out the forge and repository from a remote's URL, `delivery.forge` and `baseUrl`."""
    host, parts = host_of(remote), urlsplit(as_url(remote))
    if not host:
        raise UserError(
            "delivery.token needs the workspace to have an `origin` remote on a forge. "
            "Add one with `git remote add origin URL`."
        )
    if is_alias(remote) and not base_url:
        raise UserError(
            f"The remote's host, {host}, is not a full name, and ssh's settings give none. "
            "Give the forge's address, as in delivery.baseUrl: https://github.com."
        )
    host = host_of(base_url or remote)
    forge = named or forge_of_host(host)
    if not forge:
        fix = f"Set delivery.forge to one of {', '.join(FORGES)}."
        raise UserError(f"The name {host} does not show which forge it is. {fix}")
    web = parts.scheme in ("http", "https")
    root = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}" if web else f"https://{host}"
    name = parts.path.strip("/").removesuffix(".git")
    if base_url:
        root = re.sub(r"/api/v\d$", "", base_url)
        name = name.removeprefix(f"{urlsplit(root).path.strip('/')}/") if web else name
    hosted = host == "github.com" or host.endswith(".ghe.com")
    try:
        if forge == "gitlab":
            return GitLabAccess(project_id=name, base_url=root, token=token)
        if forge == "gitea":  # its site may be in a folder, as in https://HOST/git/acme/shop
            segments = name.split("/")
            site = "/".join([root, *segments[:-2]])
            return GiteaAccess(repo="/".join(segments[-2:]), base_url=site, token=token)
        api = f"https://api.{host}" if hosted else f"{root}/api/v3"
        return GitHubAccess(repo=name, base_url=api, token=token)
    except ValidationError:
        message = f"The `origin` remote's path, {name}, is not a {forge} repository."
        raise UserError(message) from None
