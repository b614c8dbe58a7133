"""What Temporal and a worker get to see, and what the daemon takes from a worker."""

import secrets
import sqlite3
import sys
from contextlib import closing, suppress

import pytest

from tests.support.model import Hold, advance, bash, said
from tests.support.repository import git
from tests.support.shop import committed
from tests.support.site import API_KEY
from tests.support.waiting import eventually
from workrail_actors.cluster import packs
from workrail_actors.cluster.daemon_client import DaemonClient, LeaseEnded, http_client
from workrail_actors.cluster.keys import ClusterKeys
from workrail_actors.errors import HostFault, UserError
from workrail_actors.git import Git

FIX = bash("echo new > app.py")


def files_with(folder, value):
    found = []
    for path in folder.rglob("*"):
        with suppress(OSError):
            found += [path] if path.is_file() and value.encode() in path.read_bytes() else []
    return found


def test_temporal_stores_nothing_readable_and_a_worker_no_secret(shop, site, own_cluster):
    marker = secrets.token_hex(8)
    shop.repo.push("main", {"big.txt": "".join(f"{marker} {n}\n" for n in range(1000))})
    site.env |= {"NPM_TOKEN": "dummy-npm-token", "GITHUB_TOKEN": "dummy-forge-token"}
    site.env["WORKRAIL_CLUSTER_URL"] = site.env["WORKRAIL_CLUSTER_URL"].replace("http:", "https:")
    setup = 'echo "$NPM_TOKEN"; test ${#NPM_TOKEN} = 15'
    shop.on_webhooks(runsOn="any", setup=setup, sandbox={"setupEnv": ["NPM_TOKEN"]})
    worker = own_cluster.add_worker()
    site.start()
    moves = bash(f"echo {marker} | tee small.txt; env"), bash("cat big.txt")

    run_id = site.submit("Fix", *moves, hold := Hold(advance()))
    hold.wait_until_reached()
    secrets_seen = API_KEY, "dummy-forge-token", "dummy-npm-token", own_cluster.key
    assert [files_with(worker.home, secret) for secret in secrets_seen] == [[]] * 4
    hold.release()

    assert shop.settled(run_id).state == "success"
    assert f"{marker} 999" in said(site.model.last("Fix"))
    assert own_cluster.key not in said(site.model.last("Fix"))
    stored = own_cluster.temporal.database.parent
    assert files_with(stored, "binary/encrypted")
    assert files_with(stored, marker) == files_with(stored, "call_tool") == []
    assert files_with(site.state, "dummy-npm-token") == []
    with closing(sqlite3.connect(own_cluster.temporal.database)) as db:
        (largest,) = db.execute("SELECT max(length(data)) FROM chasm_node_maps").fetchone()
    assert 0 < largest < 10_000


def test_the_daemon_scans_what_a_worker_returns(shop, site, cluster):
    shop.on_webhooks(runsOn="any")
    careless = (
        "from workrail_actors.workspace.git import candidate, secret_scan; "
        "candidate.credential_in = secret_scan.credential_in = lambda *_: None; "
        "from workrail_actors.cli.worktrain import main; main()"
    )
    cluster.add_worker(command=[sys.executable, "-c", careless])
    site.start()
    leak = bash(f"echo {API_KEY[:5]}''{API_KEY[5:]} > key.txt; cat key.txt")

    run = shop.settled(site.submit("Fix", FIX, leak, advance(), bash("rm key.txt")))

    assert "key.txt:1 seems to hold" in said(site.model.last("Fix"))
    assert API_KEY not in said(site.model.last("Fix"))
    assert committed(site, run.id) == ["M\tapp.py"]


@pytest.fixture
def lease(shop, site, cluster):
    """The test takes a run's lease, as a worker would, while the mirror has a private branch."""
    private = shop.repo.push("private", {"private.txt": "private\n"})
    site.trigger("private", workflowId="one-step", baseBranch="private", autoCommit=True)
    shop.on_webhooks(runsOn="any")
    site.start()
    shop.settled(site.submit("Private", FIX, trigger_id="private"))
    run = site.parked(site.submit("Fix"))
    keys = ClusterKeys(cluster.key)
    http = site.cleanup.enter_context(http_client(keys))
    url, lease_id = site.env["WORKRAIL_CLUSTER_URL"], cluster.placement(run.id).lease_id
    for token in "wrong", keys.bearer:  # the key alone gives nothing of a run
        with pytest.raises(LeaseEnded):
            DaemonClient(http, f"{url}/leases/{lease_id}", token, 30).histories()
    with pytest.raises(HostFault, match="401"):
        DaemonClient(http, url, "wrong", 30).claim(lease_id, "test", "token")
    return DaemonClient(http, url, keys.bearer, 30).claim(lease_id, "test", "token"), run, private


def test_a_lease_gives_only_its_runs_history_and_takes_only_whole_trees(shop, site, lease):
    daemon, run, private = lease
    bare, file = Git.for_user(site.root, site.settings).isolated(shop.repo.bare), site.root / "pack"
    mirror, _ = daemon.histories()
    private_tree = git(shop.repo.bare, "rev-parse", "private^{tree}")

    assert mirror.commits == (shop.repo.tip("main"),)
    daemon.get_pack(mirror.name, mirror.commits, [], file)
    for name in mirror.name, "record", "other.git":
        with pytest.raises(UserError, match="403"):
            daemon.get_pack(name, [private], [], file)
    with pytest.raises(UserError, match="did not send"):
        daemon.put_tree(private_tree, site.cleanup.enter_context(packs.write_pack(bare, [], [])))
    with pytest.raises(UserError, match="only a run's files"):
        daemon.put_tree(private, site.cleanup.enter_context(packs.write_pack(bare, [private], [])))

    site.order(run.id, "kill")

    def has_ended():
        with suppress(LeaseEnded):
            return not daemon.histories()
        return True

    eventually(has_ended)
