"""For `worktrain init`: the hosts that a project's packages come from.

They are read from its lock files and its package managers' own settings, so a company's mirror is
found like any public registry.
"""

import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urljoin

from workrail_actors.cancel import Cancel
from workrail_actors.domain.delivery_settings import without_credentials
from workrail_actors.domain.hosts import Host
from workrail_actors.http import HttpClient, HttpError
from workrail_actors.settings import Settings
from workrail_actors.trusted_path import trusted_path

_URL = r"""(https?://[^\s"',]+)"""
_REQUIREMENT = rf"^[^#\n]*?(?:^|[\s=@+]|^-[if]){_URL}"
# Where each file names a download. Their other URLs, such as home pages, must not be opened.
_DOWNLOADS = {
    "package-lock.json": rf'"resolved":\s*"(?:git\+)?{_URL}',
    "npm-shrinkwrap.json": rf'"resolved":\s*"(?:git\+)?{_URL}',
    "yarn.lock": rf'^\s+resolved "?(?:git\+)?{_URL}',
    "pnpm-lock.yaml": rf"\b(?:tarball|repo): ['\"]?{_URL}(?<!}})",
    "bun.lock": rf'\["[^"]+", "{_URL}',
    ".npmrc": rf"""^\s*(?:@\S+:)?registry\s*=\s*["']?{_URL}""",
    ".yarnrc.yml": rf"""^\s*npmRegistryServer:\s*["']?{_URL}""",
    "uv.lock": rf'\b(?:registry|url|git) = "{_URL}',
    "poetry.lock": rf'^url = "{_URL}',
    "Pipfile.lock": rf'"url":\s*"{_URL}',
    "requirements*.txt": _REQUIREMENT,
    "Gemfile.lock": rf"^\s+remote: {_URL}",
    "Cargo.lock": rf'^source = "(?:sparse|git)\+{_URL}',
    ".cargo/config.toml": rf"""^[^#\n]*["']sparse\+{_URL}""",
}
_PIP_PROJECT = ("pyproject.toml", "setup.py", "setup.cfg", "requirements*.txt")
# Shared storage, by the words that its providers put in host names. Anyone can rent a part of it.
_SHARED_STORAGE = re.compile(r"(^|\.)(s3(-[\w-]+)?|r2|blob|\w*storage|\w+usercontent)\.")
_TIMEOUT_S = 10


@dataclass(slots=True)
class PackageHosts:
    """What `init` learned about a project's packages."""

    hosts: list[str] = field(default_factory=list)
    # The operator's own index settings, as variables: a run cannot read the files that hold them.
    variables: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def find_package_hosts(root: Path, settings: Settings) -> PackageHosts:
    """The entries for `sandbox.hosts`, without the kinds of host that would let data out."""
    found = PackageHosts()
    urls = list(_urls_in_files(root))
    if (root / "package.json").exists():
        urls += _npm_registries(root, settings, found)
    uses_pip = any(any(root.glob(pattern)) for pattern in _PIP_PROJECT)
    if uses_pip and not (root / "uv.lock").exists():
        urls += _pip_hosts(settings, found)
    entries, with_login = set(), set()
    for url in urls:
        with suppress(ValueError):
            entries.add(entry := Host.of_url(url).entry)
            if re.match(r"\w+://[^/]*@", url):
                with_login.add(entry)
    shared = set(filter(_SHARED_STORAGE.search, entries))
    found.hosts = sorted(entries - shared)
    for entry in sorted(shared):
        found.notes.append(f"sandbox.hosts leaves out {entry}: shared storage can let data out.")
    if (root / "go.mod").exists():
        found.notes.append("sandbox.hosts leaves out Go's module proxy, which can let data out.")
    for entry in sorted(with_login - shared):
        found.notes.append(f"{entry} needs a login. Give it under sandbox.credentials.")
    return found


def _urls_in_files(root: Path) -> Iterator[str]:
    for name, pattern in _DOWNLOADS.items():
        for path in root.glob(name):
            with suppress(OSError):
                text = path.read_text(encoding="utf-8-sig", errors="replace")
                yield from re.findall(pattern, text, re.MULTILINE)


def _npm_registries(root: Path, settings: Settings, found: PackageHosts) -> list[str]:
    # The long listing has the defaults first, and comments out any value that is overridden.
    listing = _ask(settings, root, "npm", "config", "list", "--long")
    defaults, _, _ = listing.partition('\n\n; "')
    registries = dict(re.findall(rf'^((?:@\S+:)?registry) = "{_URL}', listing, re.MULTILINE))
    if "registry" in registries and not re.search("^registry = ", defaults, re.MULTILINE):
        found.variables["npm_config_registry"] = without_credentials(registries["registry"])
    return list(registries.values())


def _pip_hosts(settings: Settings, found: PackageHosts) -> Iterator[str]:
    """Yield pip's indexes, and the addresses of their files, which may be on another host."""
    pip = ("python3", "-I", "-m", "pip")
    listing = _ask(settings, Path("/"), *pip, "config", "list")
    sections = ("global", "install", ":env:")  # each overrides the one before
    config = {
        key: value
        for section in sections
        for key, value in re.findall(rf"^{section}\.([\w-]+)='(.*)'$", listing, re.MULTILINE)
    }
    if config.get("no-index", "").lower() in ("1", "true", "yes", "on"):
        return
    indexes = []
    for key, variable in ("index-url", "PIP_INDEX_URL"), ("extra-index-url", "PIP_EXTRA_INDEX_URL"):
        if urls := re.findall(_URL, config.get(key, "").replace("\\n", " ")):
            found.variables[variable] = " ".join(map(without_credentials, urls))
            indexes += urls
    if "index-url" not in config:
        usage = _ask(settings, Path("/"), *pip, "install", "--help")
        indexes += re.findall(rf"--index-url.*?\(default:?\s+{_URL}\)", usage, re.DOTALL)[:1]
    for index in indexes:
        yield index
        yield from _file_urls(index, settings)


def _file_urls(index: str, settings: Settings) -> list[str]:
    """Where an index keeps its files, judged by its page for pip itself."""
    page = f"{index.rstrip('/')}/pip/"
    with closing(HttpClient(settings, Cancel(), _TIMEOUT_S)) as client, suppress(HttpError):
        response = client.exchange("GET", page, {"Accept": "text/html"})
        links = re.findall(r"""href=["']([^"']+\.(?:whl|tar\.gz))""", response.text)
        return [urljoin(page, link) for link in links[-1:]]
    return []


def _ask(settings: Settings, folder: Path, program: str, *arguments: str) -> str:
    """A package manager's output, or nothing if it is not installed or fails."""
    path = trusted_path(settings)
    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.run(
            [shutil.which(program, path=path) or "", *arguments],
            cwd=folder,
            env={**settings.values, "PATH": path, "COLUMNS": "1000"}
            | {"npm_config_update_notifier": "false", "PIP_DISABLE_PIP_VERSION_CHECK": "1"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_TIMEOUT_S * 3,
            check=True,
        ).stdout
    return ""
