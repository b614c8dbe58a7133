"""Warm starts: later runs begin from what setup left, and never from what an agent did."""

import sys
from email.utils import formatdate

import pytest

from tests.support.model import advance, bash, results
from tests.support.package_index import PackageIndex
from tests.support.sandboxes import PATH
from tests.support.shop import committed, verdict
from tests.support.waiting import eventually
from workrail_actors.store import progress

# Each real run of setup adds a line to a package manager's cache.
DOWNLOAD = "mkdir -p ~/.cache/pip; cat app.py >> ~/.cache/pip/log"
INSTALL = "mkdir deps; cp app.py deps/built; echo tool > ~/tool"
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


def test_a_venv_is_built_again_for_its_new_path(shop, site):
    site.env["PATH"] = PATH
    start(shop, f"{sys.executable} -m venv --without-pip .venv")
    look = f'{LOOK}; . .venv/bin/activate; test "$VIRTUAL_ENV" = "$PWD/.venv" && echo here'

    assert seen(shop, look) == (["old", "here"], True)
    assert seen(shop, look) == (["old", "old", "here"], True)


@pytest.mark.parametrize(
    "setup", ["ln -s $HOME deps", "echo more >> app.py", "git tag v1", "git config a.b c"]
)
def test_setup_runs_again_if_a_copy_would_differ_from_its_result(shop, site, setup):
    start(shop, setup)
    seen(shop)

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
