"""Warm starts: later runs begin from what setup left, and never from what an agent did."""

import json
import sys
from email.utils import formatdate

import pytest

from tests.support.model import advance, bash, results
from tests.support.package_index import PackageIndex
from tests.support.repository import git
from tests.support.sandboxes import PATH, needs_mounts
from tests.support.shop import committed, verdict
from tests.support.waiting import eventually, tool
from workrail_actors.store import progress
from workrail_actors.workspace import setup_cache

# Each real run of setup adds a line to a package manager's cache.
DOWNLOAD = "mkdir -p ~/.cache/pip; cat app.py >> ~/.cache/pip/log"
INSTALL = "mkdir deps; cp app.py deps/built; echo tool > ~/tool"
VENV = f"{sys.executable} -m venv --without-pip .venv"
LOOK = "cat ~/.cache/pip/log"


def start(shop, *setup, **keys):
    shop.repo.push("main", {".gitignore": "deps\n.venv\n"})
    shop.on_webhooks(setup=[DOWNLOAD, *setup], **keys)
    return shop.site.start_here()


def seen(shop, command=LOOK):
    """What a new run's agent gets from this command, and whether setup ran for it."""
    site = shop.site
    goal = f"Look {len(site.all_runs())}."
    run_id = site.submit(goal, bash(command), advance())
    assert shop.settled(run_id).state == "success"
    return results(site.model.last(goal))[0]["content"].split(), ran_setup(site, run_id)


def ran_setup(site, run_id):
    return any(check.source == "setup" for check in site.query(progress.checks, run_id))


def entries(site):
    return list((site.state / "setup-cache").glob("*"))


@pytest.mark.usefixtures("each_backend")
def test_a_run_on_the_same_base_gets_a_copy_that_no_earlier_agent_touched(shop, site):
    start(shop, INSTALL, "mkdir -p ~/.npm/_logs; pwd > ~/.npm/_logs/debug.log")
    look = f"{LOOK} deps/built ~/tool; echo bad | tee deps/built ~/tool > ~/.cache/pip/log"

    assert seen(shop, look) == (["old", "old", "tool"], True)
    assert seen(shop, look) == (["old", "old", "tool"], False)
    assert seen(shop, look) == (["old", "old", "tool"], False)
    assert site.events("setup_reused", site.all_runs()[1].id)


def test_a_warm_run_is_proved_and_does_not_commit_what_setup_made(shop, site):
    start(shop, "mkdir deps; touch deps/a unignored", checks="test -e deps/a")
    seen(shop)

    run_id = site.submit("Fix", bash("echo new > app.py; rm -r deps"), advance())

    assert shop.settled(run_id).state == "success"
    assert not ran_setup(site, run_id)
    assert committed(site, run_id) == ["M\tapp.py"]


def test_what_the_agent_installs_is_not_committed_though_git_does_not_ignore_it(shop, site):
    start(shop, "mkdir env made; touch env/pyvenv.cfg made/a")

    run_id = site.submit("Fix", bash("touch env/b made/b"), advance())

    assert shop.settled(run_id).state == "success"
    assert committed(site, run_id) == ["A\tmade/b"]


def test_on_a_newer_base_setup_runs_over_the_downloads_alone(shop, site):
    start(shop, f"test ! -e ~/tool; {INSTALL}")
    seen(shop, "echo bad > ~/.cache/pip/log")
    shop.repo.push("main", {"app.py": "newer\n"})

    assert seen(shop, f"{LOOK} deps/built") == (["old", "newer", "newer"], True)
    assert seen(shop) == (["old", "newer"], False)


def test_on_a_newer_base_pip_downloads_only_what_is_new(shop, site):
    index = site.cleanup.enter_context(PackageIndex(site.root))
    for name in "first", "second":
        index.add_wheel(name)
    cacheable = {"Cache-Control": "max-age=3600", "Date": formatdate()}
    for path, (status, _, content) in index.pages.items():
        if path.endswith(".whl"):
            index.pages[path] = status, cacheable, content
    site.env |= {"PIP_CERT": str(index.ca_file), "PATH": PATH}
    shop.repo.push("main", {"needs.txt": "first\n"})
    start(shop, f"python -m pip install -i {index.url}/simple -r needs.txt --target deps")
    seen(shop)
    shop.repo.push("main", {"needs.txt": "first\nsecond\n"})

    assert seen(shop, "ls deps/*.py") == (["deps/first.py", "deps/second.py"], True)
    fetched = [each.path for each in index.received if each.path.endswith(".whl")]
    assert fetched == [f"/simple/files/{name}-1.0-py3-none-any.whl" for name in ("first", "second")]


@pytest.fixture
def index(site):
    """It sends no cache headers."""
    index = site.cleanup.enter_context(PackageIndex(site.root))
    site.env |= index.trust | {"PATH": PATH}
    return index


def test_on_a_newer_base_npm_downloads_only_what_is_new(shop, site, index):
    def depend_on(**versions):
        """With a lock file that has no addresses or checksums."""
        packages = {f"node_modules/{name}": {"version": v} for name, v in versions.items()}
        manifest = {"name": "shop", "dependencies": versions}
        lock = {"lockfileVersion": 3, "packages": {"": manifest} | packages}
        files = {"package.json": manifest, "package-lock.json": lock}
        shop.repo.push("main", {name: json.dumps(value) for name, value in files.items()})

    tool("npm")
    for name in "first", "second":
        index.add_npm_package(name, "1.0.0")
    depend_on(first="1.0.0", second="1.0.0")
    start(shop, "npm ci", env=index.settings)
    seen(shop)
    index.add_npm_package("second", "2.0.0")
    depend_on(first="1.0.0", second="2.0.0")

    assert seen(shop, "grep -oh '[0-9].0.0' node_modules/*/*.json") == (["1.0.0", "2.0.0"], True)
    assert sorted(index.downloads) == ["first-1.0.0.tgz", "second-1.0.0.tgz", "second-2.0.0.tgz"]


@needs_mounts
def test_on_a_newer_base_a_venv_keeps_its_packages_unless_one_is_dropped(shop, site, index):
    def installed_for(needs):
        index.received.clear()
        shop.repo.push("main", {"needs.txt": needs})
        modules, _ = seen(shop, "cd .venv/lib/*/site-packages; ls *.py")
        return modules, [name.removesuffix("-py3-none-any.whl") for name in index.downloads]

    for name in "a", "b", "c":
        index.add_wheel(name)
    start(shop, VENV, "python -m pip --python .venv install -r needs.txt", env=index.settings)

    assert installed_for("a\nb==1.0 # old\n") == (["a.py", "b.py"], ["a-1.0", "b-1.0"])
    assert installed_for("a\nc\nb==1.0\n") == (["a.py", "b.py", "c.py"], ["c-1.0"])
    assert installed_for("a\nc\nb==1.0; python_version < '3'\n")[0] == ["a.py", "c.py"]


@needs_mounts
@pytest.mark.parametrize("cause", ["setup fails over it", "other toolchain", "too old"])
def test_an_earlier_venv_is_not_used(shop, site, monkeypatch, cause):
    (tools := site.root / "tools").mkdir()
    site.env["PATH"] = f"{tools}:{PATH}"
    first = "mkdir .venv" if cause == "setup fails over it" else "true"
    start(shop, first, VENV, "cat app.py >> .venv/log")
    seen(shop)
    shop.repo.push("main", {"app.py": "newer\n"})
    if cause == "other toolchain":
        (tools / "node").write_text("a new version")
    if cause == "too old":
        monkeypatch.setattr(setup_cache, "_FRESH_S", 0)

    assert seen(shop, f"{LOOK} .venv/log") == (["old", "newer", "newer"], True)


@pytest.mark.usefixtures("each_backend")
def test_a_venv_is_copied_if_the_path_is_fixed_and_else_built_again(shop, site):
    site.env["PATH"] = PATH
    start(shop, VENV, "ln -s $HOME deps")
    look = """. .venv/bin/activate; test "$VIRTUAL_ENV" = "$PWD/.venv" && test deps -ef ~ &&
        cat deps/.cache/pip/log"""
    mounts = site.image or site.env["WORKRAIL_SANDBOX"] == "bwrap"

    assert seen(shop, look) == (["old"], True)
    assert seen(shop, look) == ((["old"], False) if mounts else (["old", "old"], True))


@pytest.mark.parametrize("setup", ["echo more >> app.py", "git tag v1", "git config a.b c"])
def test_setup_runs_again_if_a_copy_would_differ_from_its_result(shop, site, setup):
    start(shop, setup)
    seen(shop)

    assert seen(shop) == (["old", "old"], True)


def test_another_commit_of_the_same_tree_gets_the_copy_until_it_is_tagged(shop, site):
    start(shop)
    seen(shop)
    shop.repo.push("main", {"app.py": "newer\n"})
    reverted = shop.repo.push("main", {"app.py": "old\n"})

    assert seen(shop) == (["old"], False)
    git(shop.repo.bare, "tag", "v2.0", reverted)
    assert seen(shop) == (["old", "old"], True)


def test_setup_runs_again_when_the_toolchain_changes(shop, site):
    (tools := site.root / "tools").mkdir()
    site.env["PATH"] = f"{tools}:{PATH}"
    start(shop)
    seen(shop)
    (tools / "node").write_text("a new version")

    assert seen(shop) == (["old", "old"], True)


def test_a_pull_requests_head_reads_the_cache_and_never_fills_it(hub, site):
    hub.on_pulls(setup=DOWNLOAD)
    hub.on_webhooks(setup=DOWNLOAD)
    site.start_here()
    seen(hub)

    _, run_id = hub.propose({"app.py": "proposed\n"}, bash(LOOK), verdict())

    assert hub.settled(run_id).state == "success"
    assert results(site.model.last("Mend it"))[0]["content"].split() == ["old", "proposed"]
    assert seen(hub) == (["old"], False)


def test_runs_that_start_together_set_up_once(shop, site):
    site.configure(maxConcurrentSessions=3)
    start(shop, INSTALL, concurrencyMode="parallel")

    run_ids = [site.submit(f"Task {n}.", advance()) for n in range(3)]

    assert [shop.settled(run_id).state for run_id in run_ids] == ["success"] * 3
    assert sum(ran_setup(site, run_id) for run_id in run_ids) == 1


def test_a_setup_that_fails_leaves_nothing(shop, site):
    start(shop, "false")

    assert shop.settled(site.submit("Fix")).state == "error"
    assert not entries(site)


@pytest.mark.parametrize("cause", ["off", "too large", "shared folder"])
def test_nothing_is_cached(shop, site, cause):
    (shared := site.root / "shared").mkdir()
    site.configure(setupCacheMb={"off": 0, "too large": 1}.get(cause, 100))
    sandbox = {"write": str(shared)} if cause == "shared folder" else {}
    start(shop, "head -c 2000000 /dev/zero > deps", sandbox=sandbox)

    assert seen(shop) == (["old"], True)
    assert not entries(site)


def test_the_least_recently_used_entry_makes_room(shop, site):
    site.configure(setupCacheMb=3)
    fill = "head -c 2000000 /dev/zero > deps"
    site.trigger("other", workflowId="one-step", setup=fill)
    start(shop, fill)
    first = site.finish("Other", advance(), trigger_id="other")
    eventually(lambda: not (site.state / "runs" / first.id).exists())
    [older] = entries(site)

    seen(shop)

    assert len(entries(site)) == 1
    assert not older.exists()
