"""`init` learns a project's package hosts from its files and its package managers."""

import json

import pytest

from tests.cli.test_init import loaded, repository, write
from tests.support.commands import worktrain
from tests.support.package_index import PackageIndex
from tests.support.sandboxes import PATH
from tests.support.waiting import tool
from workrail_actors.cli.worktrain.init_hosts import find_package_hosts
from workrail_actors.settings import Settings

A, OTHER = "https://a.example.invalid", "https://other.example.invalid"


def find(folder, files, **values):
    settings = Settings(folder, {"PATH": PATH, "HOME": str(folder), "PIP_NO_INDEX": "1"} | values)
    return find_package_hosts(write(folder / "project", files), settings)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("package-lock.json", f'{{"resolved": "{A}/x.tgz", "funding": {{"url": "{OTHER}"}}}}'),
        ("yarn.lock", f'# {OTHER}\nx@1:\n  resolved "{A}/x.tgz#12"\n'),
        ("pnpm-lock.yaml", f"resolution: {{tarball: {A}/x.tgz}}\ndeprecated: see {OTHER}\n"),
        ("bun.lock", f'"x": ["x@1", "{A}/x.tgz", {{}}]'),
        (".npmrc", f"\ufeff@acme:registry = {A}\r\n; registry={OTHER}\r\n"),
        ("pnpm-workspace.yaml", f"registries:\n  '@acme': {A}/\n# registry: {OTHER}\n"),
        (".yarnrc.yml", f'npmRegistryServer: "{A}"\n'),
        ("uv.lock", f'source = {{ registry = "{A}/simple" }}\n'),
        ("poetry.lock", f'description = "See {OTHER}"\nurl = "{A}/simple"\n'),
        ("Pipfile.lock", f'"url": "{A}/simple",'),
        ("requirements-dev.txt", f"--extra-index-url={A}/simple\nx==1  # {OTHER}\n"),
        ("requirements.txt", f"x @ git+{A}/x.git@v1\n"),
        ("Gemfile.lock", f"GEM\n  remote: {A}/\n"),
        ("Cargo.lock", f'source = "sparse+{A}/index/"\nsource = "registry+{OTHER}/index"\n'),
        (".cargo/config.toml", f'registry = "sparse+{A}/index/"\n'),
    ],
    ids=lambda value: value[:20],
)
def test_a_file_gives_the_hosts_of_its_downloads_and_no_others(tmp_path, name, text):
    assert find(tmp_path, {name: text}).hosts == ["a.example.invalid"]


def test_hosts_that_would_let_data_out_are_left_out_with_a_note(tmp_path):
    urls = f"{A}/x.whl\nhttps://team.s3.example.invalid/y.whl\n"
    found = find(tmp_path, {"requirements.txt": urls, "go.mod": ""}, GOPROXY=OTHER)
    assert found.hosts == ["a.example.invalid"]
    assert ["team.s3.example.invalid" in found.notes[0], "Go's" in found.notes[1]] == [True, True]


def test_pips_mirror_is_asked_where_its_files_are(tmp_path):
    with PackageIndex(tmp_path, tls=False) as index:
        index.add_wheel("pip", files_url=A)
        url = f"http://me:dummy-password@{index.host}/simple"
        write(tmp_path, {".config/pip/pip.conf": f"[global]\nindex-url = {url}\n"})
        found = find(tmp_path, {"setup.py": ""}, PIP_NO_INDEX="", PIP_EXTRA_INDEX_URL="file:///")

    assert found.hosts == ["a.example.invalid", index.host]
    assert found.variables == {"PIP_INDEX_URL": f"{index.url}/simple"}
    assert "sandbox.credentials" in found.notes[0]
    assert "dummy-password" not in repr(found)


@pytest.mark.parametrize("place", ["pyproject.toml", "uv.toml", "the home", "a variable"])
def test_uvs_own_index_is_found_without_a_lock_file(tmp_path, place):
    with PackageIndex(tmp_path, tls=False) as index:
        index.add_wheel("pip", files_url=A)
        url = f"{index.url}/simple"
        table = f'index]]\nurl = "{url}"\ndefault = true\n'
        files = {
            "pyproject.toml": {"pyproject.toml": f"[[tool.uv.{table}"},
            "uv.toml": {"uv.toml": f"[[{table}"},
            "the home": {"../.config/uv/uv.toml": f'index-url = "{url}"'},
        }
        variable = url if place == "a variable" else ""
        files = {"pyproject.toml": "[tool.uv]"} | files.get(place, {})
        found = find(tmp_path, files, UV_DEFAULT_INDEX=variable)

    assert found.hosts == ["a.example.invalid", index.host]
    assert found.variables == ({} if place.endswith(".toml") else {"UV_DEFAULT_INDEX": url})


def test_a_project_whose_registry_is_named_nowhere_gets_a_note(tmp_path):
    assert "sandbox.hosts" in find(tmp_path, {"pom.xml": ""}).notes[0]
    assert find(tmp_path / "other", {"Makefile": ""}).notes == []


@pytest.mark.parametrize(
    ("tool_needs", "project_needs", "lack"),
    [(">=999", "*", "pnpm@11.3.0 needs"), ("*", ">=999", "The project needs"), ("*", "*", None)],
)
def test_a_pnpm_that_this_node_cannot_run_is_left_out(site, tool_needs, project_needs, lack):
    tools = site.root / "bin"  # without a pnpm that the machine may have
    tools.mkdir()
    for name in ("npm", "node", "git"):
        (tools / name).symlink_to(tool(name))
    manifest = {"scripts": {"test": "jest"}, "packageManager": "pnpm@11.3.0"}
    files = {"package.json": json.dumps(manifest | {"engines": {"node": project_needs}})}
    with PackageIndex(site.root, tls=False) as index:
        version = {"name": "pnpm", "version": "11.3.0", "engines": {"node": tool_needs}}
        page = json.dumps({"name": "pnpm", "versions": {"11.3.0": version}})
        index.pages["/pnpm"] = 200, {}, page.encode()
        write(site.home, {".npmrc": f"registry={index.url}/\n"})
        said = worktrain(site, "init", "-y", cwd=repository(site, files=files), PATH=str(tools))

    [trigger] = loaded(site).values()
    if lack:
        assert f"{lack} Node >=999, and this machine has v" in " ".join(said.stderr.split())
        assert (trigger.setup, trigger.checks) == ((), ())
    else:
        assert trigger.setup[1].endswith("pnpm install --no-lockfile")


def test_init_writes_the_mirror_that_the_operators_npm_uses(site):
    tool("npm")
    write(site.home, {".npmrc": f"registry={A}:8443/npm/\n"})

    said = worktrain(site, "init", cwd=repository(site)).stdout

    [trigger] = loaded(site).values()
    assert trigger.sandbox.hosts == ("a.example.invalid:8443",)
    assert trigger.env == {"npm_config_registry": f"{A}:8443/npm/"}
    assert "a.example.invalid:8443" in said
