"""Downloading the images of an issue or pull request, from the forge's own hosts only.

Anyone may have written a link. So the token is sent only to an attachment's address that is built
here from its id, and never after a redirect.
"""

import html
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import quote, unquote, urljoin, urlsplit

from workrail_actors.domain.items import Origin
from workrail_actors.forges.api import Credentials, ForgeApi, origin_of, parsing_response
from workrail_actors.forges.auth import ForgeConnection
from workrail_actors.http import MAX_REDIRECTS, HttpClient, HttpError, HttpRefused

_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_GITHUB_PATH = re.compile(
    rf"/(?:user-attachments/assets|\w[\w-]*/[\w.-]*\w/assets/\d+|storage/user/\d+/files)/({_UUID})"
)
_GITLAB_PATH = re.compile(r".*/uploads/([0-9a-f]{32})/([^/]+\.\w+)")
_GITEA_PATH = re.compile(rf".*/attachments/({_UUID})")
# Where the public forges keep their files.
_FILE_HOSTS = {
    "https://github.com": (
        r"https://([\w-]+\.githubusercontent\.com"
        r"|github-production-user-asset-6210df\.s3\.amazonaws\.com)"
    ),
    "https://gitlab.com": r"https://[\w.-]+\.gitlab-static\.net",
}


class Attachments:
    """Downloads the files that one item links to."""

    def __init__(self, connection: ForgeConnection, item: Origin, http: HttpClient) -> None:
        self._connection, self._item, self._http = connection, item, http
        root = connection.api.root
        self._site, has_api_path = re.subn(r"/api/v\d$", "", root)
        if not has_api_path:
            self._site = root.replace("://api.", "://", 1)
        self._rendered: str | None = None

    def download(self, link: str, max_bytes: int) -> bytes:
        """Fetch a link as the item's text has it. Raises HttpError or ValueError."""
        url, headers = urljoin(f"{self._site}/", link), None
        if origin_of(url) == origin_of(self._site):
            url, headers = self._locate(url)
        for hop in range(MAX_REDIRECTS):
            if not self._is_on_forge(url):
                verb = "redirects to" if hop else "is on"
                host = urlsplit(url).hostname or "no host"
                raise HttpRefused(f"it {verb} {host}, which is not the forge's own", 0)
            reply = self._http.exchange("GET", url, headers, max_bytes=max_bytes)
            if not (300 <= reply.status < 400 and "Location" in reply.headers):
                break
            url, headers = urljoin(url, reply.headers["Location"]), None
        if reply.status != 200:
            raise HttpRefused(f"the forge answered {reply.status}", reply.status)
        return reply.body

    def _is_on_forge(self, url: str) -> bool:
        site, origin = origin_of(self._site), origin_of(url)
        if site in _FILE_HOSTS:
            return origin == site or bool(re.fullmatch(_FILE_HOSTS[site], origin))
        # GitHub Enterprise Server serves uploads from a subdomain.
        media = self._connection.forge == "github" and origin == site.replace("://", "://media.")
        return origin == site or media

    def _locate(self, url: str) -> tuple[str, Mapping[str, str] | None]:
        """Where to download a link to the forge's site, and the headers to send there."""
        connection, path = self._connection, urlsplit(url).path
        if connection.forge == "gitlab" and (found := _GITLAB_PATH.fullmatch(path)):
            # The link itself works only in a browser that is signed in.
            name = quote(unquote(found[2]), safe="")
            url = f"{connection.api.root}{connection.path}/uploads/{found[1]}/{name}"
        elif connection.forge == "gitea" and (found := _GITEA_PATH.fullmatch(path)):
            url = f"{self._site}/attachments/{found[1]}"
        elif connection.forge == "github" and (found := _GITHUB_PATH.fullmatch(path)):
            if signed := self._signed_url(found[1]):
                return signed, None
            url = origin_of(self._site) + path
        else:
            return url, None
        return url, {**connection.headers(), "Accept": "*/*"}

    def _signed_url(self, asset_id: str) -> str | None:
        """Only a classic token opens a private link. Any token gets signed ones, in the HTML."""
        if self._rendered is None:
            self._rendered = self._read_rendered()
        urls = map(html.unescape, re.findall(r'<img [^>]*?src="([^"]+)"', self._rendered))
        signed = (url for url in urls if asset_id in url and urlsplit(url).query)
        return next(filter(self._is_on_forge, signed), None)

    def _read_rendered(self) -> str:
        connection, number = self._connection, self._item.number
        api = ForgeApi(connection.api.root, _AsHtml(connection), self._http, time.time)
        lists = [f"issues/{number}/comments"]
        if self._item.kind == "pull":
            lists += [f"pulls/{number}/comments", f"pulls/{number}/reviews"]
        bodies = []
        with suppress(HttpError), parsing_response():
            bodies.append(api.get(f"{connection.path}/issues/{number}").get("body_html"))
            for path in lists:
                bodies += [post.get("body_html") for post in api.pages(f"{connection.path}/{path}")]
        return "\n".join(filter(None, bodies))


class _AsHtml(Credentials):
    """A connection's credentials, asking GitHub for each text as HTML too."""

    def __init__(self, connection: ForgeConnection) -> None:
        self._connection = connection

    def headers(self) -> Mapping[str, str]:
        return {**self._connection.headers(), "Accept": "application/vnd.github.full+json"}
