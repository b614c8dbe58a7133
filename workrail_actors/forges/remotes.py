"""Which forge a trigger delivers to, and whether its token is the way to the git remote."""

import re
from urllib.parse import urlsplit

from pydantic import SecretStr, ValidationError

from workrail_actors.domain.delivery_settings import without_credentials
from workrail_actors.domain.items import ForgeName
from workrail_actors.errors import UserError
from workrail_actors.forges.auth import ForgeConnection
from workrail_actors.triggers.sources import ForgeAccess, GitHubAccess, GitLabAccess
from workrail_actors.triggers.trigger import Trigger

_SCP_LIKE = re.compile(r"^(?:[^@/]+@)?([^:/]+):(?!//)/?")
# Where github.com and gitlab.com have their API, or take ssh on port 443.
_SAME_HOST = re.compile(r"^(api|ssh|altssh|www)\.(?=git(hub|lab)\.com$|[\w-]+\.ghe\.com$)")


def access_for(trigger: Trigger, origin_url: str | None) -> ForgeAccess | None:
    """None if the trigger has no token. Raises UserError if it has one, and no forge for it."""
    if isinstance(trigger.source, ForgeAccess):
        return trigger.source
    token = trigger.delivery.token
    return from_remote(origin_url or "", trigger.delivery.forge, token) if token else None


def https_url(connection: ForgeConnection, origin_url: str | None) -> str | None:
    """Where git can use the forge's token. None if `origin` is elsewhere, to be used as it is."""
    host = host_of(connection.api.root)
    if origin_url and host_of(origin_url) != host:
        return None
    url = connection.repository.clone_url or ""
    # Behind a proxy, a forge may name an address of its own, which is not to get the token.
    secure = urlsplit(url).scheme in ("https", urlsplit(connection.api.root).scheme)
    return without_credentials(url) if secure and host_of(url) == host else None


def _as_url(remote: str) -> str:
    return _SCP_LIKE.sub(r"ssh://\1/", remote)


def host_of(remote: str) -> str:
    return _SAME_HOST.sub("", urlsplit(_as_url(remote)).hostname or "")


def from_remote(remote: str, named: ForgeName | None, token: SecretStr) -> ForgeAccess:
    host, parts = host_of(remote), urlsplit(_as_url(remote))
    if not host:
        raise UserError(
            "delivery.token is for the forge of the workspace's `origin` remote, but it has none "
            "on a forge. Add one with `git remote add origin URL`."
        )
    forge = named or next((name for name in ("github", "gitlab") if name in host), None)
    if not forge:
        raise UserError(f"{host} may be GitHub or GitLab. Say which, as in delivery.forge: gitlab.")
    web = parts.scheme in ("http", "https")
    root = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}" if web else f"https://{host}"
    name = parts.path.strip("/").removesuffix(".git")
    hosted = host == "github.com" or host.endswith(".ghe.com")
    try:
        if forge == "gitlab":
            return GitLabAccess(project_id=name, base_url=root, token=token)
        api = f"https://api.{host}" if hosted else f"{root}/api/v3"
        return GitHubAccess(repo=name, base_url=api, token=token)
    except ValidationError:
        raise UserError(f"The `origin` remote's path, {name}, is no {forge} repository.") from None
