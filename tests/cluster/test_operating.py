"""What `status`, the console, the metrics and `doctor` say about workers."""

from tests.support.cluster import Blocked
from tests.support.commands import as_json, words, worktrain
from tests.support.editors import free_port
from tests.support.model import bash
from tests.support.waiting import eventually


def get(site, path):
    headers = {"Authorization": f"Bearer {site.settings.token_file.read_text()}"}
    response = site.http.get(site.console_url + path, headers=headers)
    assert response.ok, response.text
    return response


def findings(site, status):
    found = as_json(site, "doctor", status=status)["findings"]
    return [(one["verdict"], one["message"]) for one in found if one["area"] == "cluster"]


def test_every_view_shows_the_workers_their_slots_and_where_a_run_is(shop, site, cluster):
    shop.on_webhooks(runsOn="big")
    site.trigger("other", runsOn="gpu", autoCommit=True)
    worker = cluster.add_worker("--slots", "4", "--label", "big")
    site.start()
    blocked = Blocked(cluster, run_id := site.submit("Build <it>", bash(Blocked.command)))
    site.parked(site.submit("Train", trigger_id="other"))

    assert f"{worker.name} ready 1 of 4 slots big {run_id[:8]}" in words(worktrain(site, "status"))
    assert f"Worker {worker.name}" in words(worktrain(site, "status", run_id))
    (listed,) = get(site, "/api/v2/workers").json()["data"]
    assert (listed["name"], listed["runs"][0]["id"]) == (worker.name, run_id)
    page = get(site, "/tree").text.partition('id="workers"')[2].partition("</section>")[0]
    assert all(part in page for part in (worker.name, "1 of 4", "Build &lt;it&gt;"))
    assert worker.name in get(site, f"/runs/{run_id}").text
    assert {
        'worktrain_workers{state="ready"} 1.0',
        f'worktrain_worker_slots{{worker="{worker.name}"}} 4.0',
        f'worktrain_worker_slots_used{{worker="{worker.name}"}} 1.0',
        'worktrain_runs_awaiting_worker{label="gpu"} 1.0',
    } <= set(get(site, "/metrics").text.splitlines())
    assert findings(site, 1) == [
        ("ok", f"Temporal answers at {cluster.temporal.address}."),
        ("ok", "1 worker ready, with 4 slots."),
        ("failed", "other: no worker takes its runs. Start one: worktrain worker --label gpu"),
        ("warning", "maxConcurrentSessions is 3, so some slots stay empty. Raise it to 4 or more."),
    ]
    blocked.release()


def test_a_wait_needs_a_person_only_while_no_worker_is_connected(shop, site, cluster):
    def needs():
        return get(site, "/").text.partition('id="needs"')[2].partition("</section>")[0]

    def says(text):
        eventually(lambda: text in (site.run(second).detail or ""))

    shop.on_webhooks(runsOn="any")
    site.start()
    first = site.parked(site.submit("First", bash(Blocked.command))).id
    second = site.parked(site.submit("Second", bash(Blocked.command))).id
    assert all(part in needs() for part in ("No worker is connected", "and 1 more"))
    assert "<button" not in needs()

    worker = cluster.add_worker("--slots", "1")
    if eventually(lambda: [one for one in (first, second) if site.run(one).turns]) == [second]:
        first, second = second, first
    says("a free slot")
    assert "Nothing needs you" in needs()

    worker.process.terminate()
    says("No worker is connected")
    assert "No worker is connected" in needs()


def test_doctor_names_a_temporal_that_is_away_or_lacks_the_namespace(shop, site, cluster):
    shop.on_webhooks(runsOn="any")
    assert [verdict for verdict, _ in findings(site, 0)] == ["ok", "warning"]

    site.env["TEMPORAL_NAMESPACE"] = "missing"
    assert "missing is not found" in findings(site, 1)[0][1]
    site.env["TEMPORAL_ADDRESS"] = address = f"127.0.0.1:{free_port()}"
    assert f"Temporal at {address} cannot be used (Connection refused)" in findings(site, 1)[0][1]
