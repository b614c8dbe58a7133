"""The values of `sandbox.hosts` and `sandbox.credentials`."""

import re
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import ip_address
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, field_validator

from workrail_actors.domain import fields

WEB_PORTS = {"https": 443, "http": 80}
_NAME = re.compile(r"([a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}")
_AUTHORITY = re.compile(r"(?:\[([0-9a-f:.]+)\]|([^:\[\]]+?)\.?)(?::([0-9]{1,5}))?")


@dataclass(frozen=True, slots=True)
class Host:
    """A host name or IP address, in lower case. With no port it stands for ports 443 and 80."""

    name: str
    port: int | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read `name`, `name:port` or `[IPv6]:port`. Raises ValueError for anything else."""
        if found := _AUTHORITY.fullmatch(text.lower()):
            port = int(found[3]) if found[3] else None
            with suppress(ValueError):
                name = str(ip_address(found[1])) if found[1] else found[2].encode("idna").decode()
                named = found[1] or (len(name) <= 253 and _NAME.fullmatch(name))
                if named and (port is None or 0 < port < 65536):
                    return cls(name, port)
        raise ValueError("not a host name")

    @classmethod
    def of_url(cls, url: str) -> Self:
        """The host and port that an http or https URL leads to. Raises ValueError."""
        parts = urlsplit(url)
        if parts.scheme not in WEB_PORTS:
            raise ValueError("not an http or https URL")
        host = cls.parse(parts.netloc.rpartition("@")[2])
        return cls(host.name, host.port or WEB_PORTS[parts.scheme])

    @property
    def entry(self) -> str:
        """The entry of `sandbox.hosts` that allows this host."""
        return str(Host(self.name) if self.port in WEB_PORTS.values() else self)

    def __str__(self) -> str:
        name = f"[{self.name}]" if ":" in self.name else self.name
        return f"{name}:{self.port}" if self.port else name


def find_entry(entries: tuple[str, ...], host: Host) -> str | None:
    """The entry of `sandbox.hosts` that allows `host`. Its own name comes before a wildcard."""
    for entry in sorted(entries, key=is_wildcard):
        listed = Host.parse(entry.removeprefix("*."))
        ports = (listed.port,) if listed.port else WEB_PORTS.values()
        below = host.name.endswith(f".{listed.name}")
        if host.port in ports and (below if is_wildcard(entry) else host.name == listed.name):
            return entry
    return None


def is_wildcard(entry: str) -> bool:
    return entry.startswith("*.")


def _entry(text: str) -> str:
    # The messages leave the text out: as a URL it may hold a password.
    if "/" in text or "@" in text:
        raise ValueError("write only the host, such as packages.example.invalid, and no URL")
    try:
        host = Host.parse(text.strip().removeprefix("*."))
    except ValueError:
        raise ValueError(
            "write a host such as packages.example.invalid, packages.example.invalid:8443 "
            'or "*.example.invalid". To open every host, write network: true'
        ) from None
    if is_wildcard(text.strip()) and "." not in host.name:
        raise ValueError('a wildcard needs a domain of two parts or more: "*.example.invalid"')
    return f"*.{host}" if is_wildcard(text.strip()) else str(host)


Hosts = Annotated[
    tuple[Annotated[fields.YamlText, AfterValidator(_entry)], ...],
    BeforeValidator(fields.split_words),
]


class IndexCredential(fields.ConfigBlock):
    """An entry of `sandbox.credentials`: what the proxy adds to requests for URLs below `url`."""

    url: fields.Url
    token: fields.Secret
    user: fields.YamlText | None = None  # with it, Basic authentication; without it, Bearer

    @field_validator("url")
    @classmethod
    def _plain_url(cls, url: str) -> str:
        if re.search(r"[?#]|//[^/]*@", url):
            raise ValueError("must hold no user, password or query. Write `user` and `token`")
        Host.of_url(url)
        return url

    @field_validator("token")
    @classmethod
    def _fits_a_header(cls, token: fields.Secret) -> fields.Secret:
        if not token.get_secret_value().isprintable():
            raise ValueError("must be one line of text. Remove any line break from its value")
        return token


Credentials = Annotated[tuple[IndexCredential, ...], BeforeValidator(fields.one_or_more)]
