"""Authenticating to a forge, with a token or as a GitHub App."""

import hashlib
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import quote, urlsplit

from workrail_actors.cancel import Cancel
from workrail_actors.domain.forges import ForgeName
from workrail_actors.forges.api import Credentials, ForgeApi, parse_time, parsing_response
from workrail_actors.http import Gone, HttpClient, HttpRefused, TryLater
from workrail_actors.masking import Masker
from workrail_actors.settings import Settings
from workrail_actors.triggers.sources import ForgeAccess, GiteaAccess, GitHubAccess, GitLabAccess

# A token that is given to git must stay valid through a long fetch or push.
RENEW_EARLY_SECONDS = 600


@dataclass(frozen=True, slots=True)
class ForgeRepository:
    id: int
    name: str  # the current `owner/name`, which differs from the configured one after a rename
    clone_url: str | None
    default_branch: str | None  # an empty GitLab project has none


class ForgeConnection:
    """Authenticated access to one repository. It connects lazily, and may raise HttpError."""

    def __init__(
        self,
        access: ForgeAccess,
        settings: Settings,
        masker: Masker,
        cancel: Cancel,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.forge = access.forge
        self._http = HttpClient(settings, cancel)
        self._credentials: _Token | _Installation
        if isinstance(access, GitLabAccess):
            root = f"{access.base_url}/api/v4"
            # The prefix of the repository's API paths.
            self.path = f"/projects/{quote(access.project_id, safe='')}"
        elif isinstance(access, GiteaAccess):
            root, self.path = f"{access.base_url}/api/v1", f"/repos/{access.repo}"
        else:
            root, self.path = access.base_url, f"/repos/{access.repo}"
        if isinstance(access, GitHubAccess) and access.app_id and access.private_key:
            key = access.private_key.get_secret_value()
            masker.add([key])
            app = _App(root, access.app_id, key, self._http, clock)
            self._credentials = _Installation(app, access.repo, masker, clock)
        else:
            assert access.token  # validation requires either a token or an App
            token = access.token.get_secret_value().strip()
            masker.add([token])
            self._credentials = _Token(token, _TOKEN_HEADERS[self.forge])
        self.api = ForgeApi(root, self._credentials, self._http, clock)
        # Not cached_property: on Python 3.11 its lock is shared, so a slow forge would block all.
        self._login: str | None = None
        self._repository: ForgeRepository | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    @property
    def repository_key(self) -> str:
        """What identifies the repository in the store, also after a rename."""
        return f"{urlsplit(self.api.root).netloc}/{self.repository.id}"

    def item_key(self, kind: str, number: int) -> str:
        return f"{self.repository_key}/{kind}/{number}"

    def token(self) -> str:
        """A valid token, which git can use as its password."""
        return self._credentials.token()

    def headers(self) -> Mapping[str, str]:
        """The headers that carry the token, for a request that `api` cannot make."""
        return self._credentials.headers()

    def renew_token(self) -> None:
        """Use a new token from now on, if it is an App's."""
        self._credentials.renew()

    @property
    def login(self) -> str | None:
        """The account that WorkTrain posts as. None if `token` is an App's, which cannot ask."""
        if isinstance(self._credentials, _Installation):
            return self._credentials.grant.login
        key = "username" if self.forge == "gitlab" else "login"
        try:
            self._login = self._login or str(self.api.get("/user")[key])
        except HttpRefused as error:
            if (self.forge, error.status) != ("github", 403):
                raise
        return self._login

    def posts_as(self, login: str) -> bool:
        """Whether this is the token's account. Only an installed App can post as a bot."""
        we = self.login
        return login.casefold() == we.casefold() if we else login.endswith("[bot]")

    @property
    def app_permissions(self) -> Mapping[str, str] | None:
        """A GitHub App's permissions, such as `contents: write`. None for a plain token."""
        if not isinstance(self._credentials, _Installation):
            return None
        return self._credentials.grant.permissions

    @property
    @parsing_response()
    def repository(self) -> ForgeRepository:
        if not self._repository:
            try:
                found = self.api.get(self.path)
            except Gone as error:
                hint = "The repository's name is wrong, or the token cannot see it."
                raise Gone(f"{error}. {hint}", 404) from error
            name = found["path_with_namespace" if self.forge == "gitlab" else "full_name"]
            url = found.get("http_url_to_repo" if self.forge == "gitlab" else "clone_url")
            self._repository = ForgeRepository(found["id"], name, url, found.get("default_branch"))
        return self._repository


def _github_headers(token: str) -> dict[str, str]:
    return {
        "Authorization": f"Bearer {token}",
        "Accept": "application/vnd.github+json",
        "X-GitHub-Api-Version": "2022-11-28",
    }


_TOKEN_HEADERS: dict[ForgeName, Callable[[str], Mapping[str, str]]] = {
    "github": _github_headers,
    "gitlab": lambda token: {"PRIVATE-TOKEN": token},
    "gitea": lambda token: {"Authorization": f"token {token}"},
}


class _Token(Credentials):
    def __init__(self, token: str, headers: Callable[[str], Mapping[str, str]]) -> None:
        self._token, self._headers = token, headers

    def token(self) -> str:
        return self._token

    def headers(self) -> Mapping[str, str]:
        return self._headers(self._token)


class _App(Credentials):
    """A GitHub App's JWT, which can only find the App's installation and request tokens."""

    def __init__(
        self, root: str, app_id: str, key: str, http: HttpClient, clock: Callable[[], float]
    ) -> None:
        self.api = ForgeApi(root, self, http, clock)
        self.identity = (root, app_id, hashlib.sha256(key.encode()).hexdigest())
        self._app_id, self._key, self._clock = app_id, key, clock

    def headers(self) -> Mapping[str, str]:
        import jwt  # here, as it loads cryptography, which most users never need

        now = int(self._clock() + self.api.clock_skew)
        # GitHub allows ten minutes, and advises a margin on both sides for clock drift.
        claims = {"iss": self._app_id, "iat": now - 60, "exp": now + 480}
        return _github_headers(jwt.encode(claims, self._key, "RS256"))

    def renew(self) -> bool:
        return bool(self.api.clock_skew)  # the refusal has shown GitHub's time


@dataclass(frozen=True, slots=True)
class _Grant:
    """An installation token."""

    token: str = field(repr=False)
    login: str
    permissions: Mapping[str, str]
    expires_at: float  # by the local clock


# The newest token for each App and repository, shared by the process's polls, runs and deliveries.
# It has no lock: two threads that both find none each get a token, which does no harm.
_grants: dict[tuple[str, ...], _Grant] = {}


class _Installation(Credentials):
    """A GitHub App's installation token, which is renewed before it expires after an hour."""

    def __init__(self, app: _App, repo: str, masker: Masker, now: Callable[[], float]) -> None:
        self._api, self._repo, self._masker, self._clock = app.api, repo, masker, now
        self._key = (*app.identity, repo.casefold())
        self._masked: _Grant | None = None

    @property
    def grant(self) -> _Grant:
        grant = _grants.get(self._key)
        if not grant or self._clock() >= grant.expires_at - RENEW_EARLY_SECONDS:
            grant = _grants[self._key] = self._request_grant()
        if grant is not self._masked:
            self._masker.add_expiring(grant.token, grant.expires_at, self._clock())
            self._masked = grant
        return grant

    @parsing_response()
    def _request_grant(self) -> _Grant:
        try:
            # Asked each time: installing the App again gives the installation a new id.
            found = self._api.get(f"/repos/{self._repo}/installation")
            json = self._api.send("POST", f"/app/installations/{found['id']}/access_tokens")
        except HttpRefused as error:
            # A caller would mistake HttpRefused for the response to its own request.
            raise TryLater(f"{error}. Install the App on {self._repo}.", 401) from error
        expires_at = parse_time(json["expires_at"]) - self._api.clock_skew
        login = f"{found['app_slug']}[bot]"
        return _Grant(json["token"], login, json.get("permissions") or {}, expires_at)

    def token(self) -> str:
        return self.grant.token

    def headers(self) -> Mapping[str, str]:
        return _github_headers(self.token())

    def renew(self) -> bool:
        _grants.pop(self._key, None)
        return True
