"""For `worktrain init`: the hosts that a project's packages come from.

They are read from its lock files and its package managers' own settings, so a company's mirror is
found like any public registry.
"""

import os
import re
import tomllib
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import urljoin

from workrail_actors.cancel import Cancel
from workrail_actors.cli.worktrain.init_recipes import uses_uv
from workrail_actors.cli.worktrain.init_tools import ask_tool
from workrail_actors.domain.delivery_settings import without_credentials
from workrail_actors.domain.hosts import Host
from workrail_actors.http import HttpClient, HttpError
from workrail_actors.settings import Settings
from workrail_actors.workspace.sandbox.variables import operator_home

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
    "pnpm-workspace.yaml": rf"""^(?:registry|\s+default|\s+["']@\S+):\s*["']?{_URL}""",
    ".yarnrc.yml": rf"""^\s*npmRegistryServer:\s*["']?{_URL}""",
    "uv.lock": rf'\b(?:registry|url|git) = "{_URL}',
    "poetry.lock": rf'^url = "{_URL}',
    "Pipfile.lock": rf'"url":\s*"{_URL}',
    "requirements*.txt": _REQUIREMENT,
    "Gemfile.lock": rf"^\s+remote: {_URL}",
    "Cargo.lock": rf'^source = "(?:sparse|git)\+{_URL}',
    ".cargo/config.toml": rf"""^[^#\n]*["']sparse\+{_URL}""",
}
_PIP = ("python3", "-I", "-m", "pip")
_PIP_PROJECT = ("pyproject.toml", "setup.py", "setup.cfg", "requirements*.txt")
_WITH_PACKAGES = (
    *_PIP_PROJECT,
    "package.json",
    "Cargo.toml",
    "pom.xml",
    "build.gradle*",
    "Gemfile",
)
_UV_VARIABLES = ("UV_DEFAULT_INDEX", "UV_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL")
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
    if uses_uv(root):
        urls += _uv_hosts(root, settings, found)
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
    elif not entries and any(any(root.glob(pattern)) for pattern in _WITH_PACKAGES):
        found.notes.append(
            "No package host was found, so the agent cannot add a dependency. To allow that, list "
            "your registry under sandbox.hosts."
        )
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
    listing = ask_tool(settings, root, "npm", "config", "list", "--long")
    defaults, _, _ = listing.partition('\n\n; "')
    registries = dict(re.findall(rf'^((?:@\S+:)?registry) = "{_URL}', listing, re.MULTILINE))
    if "registry" in registries and not re.search("^registry = ", defaults, re.MULTILINE):
        found.variables["npm_config_registry"] = without_credentials(registries["registry"])
    return list(registries.values())


def _pip_hosts(settings: Settings, found: PackageHosts) -> Iterator[str]:
    """Yield pip's indexes, and the addresses of their files, which may be on another host."""
    listing = ask_tool(settings, Path("/"), *_PIP, "config", "list")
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
        indexes += _pips_default_index(settings)
    for index in indexes:
        yield index
        yield from _file_urls(index, settings)


def _uv_hosts(root: Path, settings: Settings, found: PackageHosts) -> Iterator[str]:
    """Yield the indexes in uv's settings and the addresses of their files. uv ignores pip's."""
    own = _uv_indexes(root / "uv.toml") or _uv_indexes(root / "pyproject.toml", "tool", "uv")
    folder = settings.path("XDG_CONFIG_HOME") or operator_home(settings) / ".config"
    operators = _uv_indexes(folder / "uv/uv.toml")
    # A variable would override the project's own default index, as the operator's file does not.
    if any(own.values()):
        operators = {url: False for url, is_default in operators.items() if not is_default}
    passed = {
        "UV_DEFAULT_INDEX": " ".join([url for url, default in operators.items() if default][:1]),
        "UV_INDEX": " ".join(url for url, is_default in operators.items() if not is_default),
    } | {name: settings.get(name) for name in _UV_VARIABLES if settings.get(name)}
    indexes = list(own)
    for name, value in passed.items():
        if urls := re.findall(_URL, value):
            found.variables[name] = re.sub(_URL, lambda url: without_credentials(url[0]), value)
            indexes += urls
    has_default = any(own.values()) or {"UV_DEFAULT_INDEX", "UV_INDEX_URL"} & found.variables.keys()
    if not has_default and not (root / "uv.lock").exists():
        usage = ask_tool(settings, Path("/"), "uv", "help", "add")
        default = re.findall(r"default package index \(by default: <(https://[^>]+)>", usage)
        indexes += default[:1] or _pips_default_index(settings)  # if setup is to install uv
    for index in indexes:
        yield index
        yield from _file_urls(index, settings)


def _uv_indexes(path: Path, *table: str) -> dict[str, bool]:
    """The indexes in one of uv's settings files, and whether each replaces the default one."""
    try:
        config = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        for key in table:
            config = config[key]
        indexes = {each["url"]: bool(each.get("default")) for each in config.get("index", ())}
        indexes |= dict.fromkeys(config.get("extra-index-url", ()), False)
        indexes |= {config.get("index-url", ""): True}
        return {url: is_default for url, is_default in indexes.items() if re.match(_URL, url)}
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return {}


def _pips_default_index(settings: Settings) -> list[str]:
    """The index that pip has built in, which its help shows if it reads no settings."""
    plain = replace(settings, values={**settings.values, "PIP_CONFIG_FILE": os.devnull})
    usage = ask_tool(plain, Path("/"), *_PIP, "--isolated", "install", "--help")
    return re.findall(rf"--index-url.*?\(default:?\s+{_URL}\)", usage, re.DOTALL)[:1]


def _file_urls(index: str, settings: Settings) -> list[str]:
    """Where an index keeps its files, judged by its page for pip itself."""
    page = f"{index.rstrip('/')}/pip/"
    with closing(HttpClient(settings, Cancel(), _TIMEOUT_S)) as client, suppress(HttpError):
        response = client.exchange("GET", page, {"Accept": "text/html"})
        links = re.findall(r"""href=["']([^"']+\.(?:whl|tar\.gz))""", response.text)
        return [urljoin(page, link) for link in links[-1:]]
    return []
