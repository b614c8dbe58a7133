import queue
import threading

import pytest

from tests.support.chaos import crash_one
from tests.support.clock import FakeClock
from tests.support.model import Hold, advance, bash
from tests.support.waiting import eventually
from workrail_actors.actors import session, start_tree
from workrail_actors.agent.loop import Agent
from workrail_actors.events.files import Tail
from workrail_actors.store.database import StoreUnavailable
from workrail_actors.supervision.actor import ActorSpec, SupervisedActor
from workrail_actors.supervision.supervisor import STABLE_AFTER_S, RespawnPlan, plan_respawn


class Worker(SupervisedActor):
    """Runs whatever it is told."""

    def __init__(self, incarnation, history):
        super().__init__(incarnation)
        self.history = history

    def begin(self):
        self.history.append(f"{self.incarnation.name} began")

    def handle(self, message):
        message(self)

    def end(self):
        self.history.append(f"{self.incarnation.name} ended")


def fail(_actor):
    raise ValueError("on purpose")


@pytest.fixture
def tree(tmp_path):
    fatal = queue.SimpleQueue()
    tree = start_tree(tmp_path / "db", tmp_path / "events", None, fatal.put, FakeClock())
    tree.fatal, tree.history = fatal, []
    tree.events = lambda: [entry.event for entry in Tail(tmp_path / "events", "").read()]
    yield tree
    tree.stop()


def worker(tree, name, **policy):
    return ActorSpec(name, lambda incarnation: Worker.start(incarnation, tree.history), **policy)


def crash_and_wait(tree, name):
    lives = tree.history.count(f"{name} began")
    tree.tell(name, fail)
    eventually(lambda: tree.clock.advance(0.1) or tree.history.count(f"{name} began") > lives)


def test_delays_double_with_jitter_until_three_respawns_are_spent():
    assert [plan_respawn(attempts, 1, 0) for attempts in range(4)] == [
        *(RespawnPlan(1, 0.25), RespawnPlan(2, 0.5), RespawnPlan(3, 1), None)
    ]
    assert plan_respawn(3, STABLE_AFTER_S, 0.5) == RespawnPlan(1, 0.375)


def test_an_actor_that_dies_before_it_is_told_to_begin_is_restarted(tree):
    def start(incarnation):
        ref = Worker.start(incarnation, tree.history)
        if not tree.history:
            ref.tell(fail)
            incarnation.ended.wait(60)
        return ref

    tree.ensure(ActorSpec("early", start))

    eventually(lambda: tree.clock.advance(0.1) or "early began" in tree.history)
    assert tree.fatal.empty()


def test_core_actors_start_in_order_and_stop_in_reverse_after_the_workers(tree):
    tree.start([worker(tree, "a"), worker(tree, "b")])
    tree.ensure(worker(tree, "job"))
    eventually(lambda: "job began" in tree.history)

    tree.stop()

    assert tree.history == ["a began", "b began", "job began", "job ended", "b ended", "a ended"]


def test_the_restart_budget_is_reset_once_an_actor_has_stayed_up(tree):
    tree.start([worker(tree, "a")])

    for _ in range(2):
        for _ in range(3):
            crash_and_wait(tree, "a")
        tree.clock.advance(STABLE_AFTER_S)

    eventually(lambda: len(tree.events()) == 6)
    assert [event["attempt"] for event in tree.events()] == [1, 2, 3, 1, 2, 3]
    assert {event["cause"] for event in tree.events()} == {"ValueError: on purpose"}
    assert tree.fatal.empty()


def test_an_actor_with_no_restarts_left_stays_visible_and_can_be_restarted(tree):
    causes = queue.SimpleQueue()
    tree.start([worker(tree, "a", on_give_up=causes.put)])
    for _ in range(3):
        crash_and_wait(tree, "a")

    tree.tell("a", fail)

    assert causes.get(timeout=30) == "ValueError: on purpose"
    assert (tree.actors()[-1].state, tree.actors()[-1].restarts) == ("given_up", 3)
    tree.restart_given_up()
    eventually(lambda: tree.history.count("a began") == 5)
    crash_and_wait(tree, "a")
    assert tree.fatal.empty()


def test_an_actor_that_was_given_up_and_is_being_replaced_does_not_come_back(tree):
    causes, go_on = queue.SimpleQueue(), threading.Event()
    tree.start([worker(tree, "old", on_give_up=causes.put)])
    for _ in range(3):
        crash_and_wait(tree, "old")
    tree.tell("old", fail)
    causes.get(timeout=30)

    tree.ensure(ActorSpec("slow", lambda life: go_on.wait(60) and Worker.start(life, [])))
    tree.replace("old", None)
    tree.restart_given_up()
    go_on.set()
    tree.start([])  # returns once the Supervisor has read the earlier messages

    assert "old" not in [actor.name for actor in tree.actors()]


def test_an_actor_that_tries_to_exit_the_process_only_crashes_itself(tree):
    tree.start([worker(tree, "a"), worker(tree, "b")])

    tree.tell("a", lambda _actor: exit(3))

    eventually(lambda: tree.history.count("a began") == 2)
    assert "b ended" not in tree.history


def test_health_names_a_hung_actor_until_it_makes_progress(site):
    site.trigger()
    tree, release = site.start_here().service.tree, threading.Event()
    tree.start([ActorSpec("slow", lambda incarnation: Worker.start(incarnation, []))])

    def hang(actor):
        actor.incarnation.hang_timeout_s = 0
        actor.touch()
        release.wait(60)

    tree.tell("slow", hang)

    assert "in hang" in site.event("actor_hung")["stack"]
    health = site.http.get(f"{site.url}/health")
    assert (health.status_code, health.json()["hung"]) == (503, ["slow"])
    release.set()
    eventually(lambda: site.http.get(f"{site.url}/health").json() == {"status": "ok"})


def test_a_crashed_session_resumes_from_the_store(site, model):
    site.trigger()
    site.start_here()
    run_id = site.submit("go", held := Hold(bash("echo once >> ledger")))
    held.wait_until_reached()

    crash_one("Session")
    held.release()

    assert site.ended(run_id).state == "success"
    assert site.event("actor_restarted")["actor"] == f"session:{run_id}"
    assert (site.workspace / "ledger").read_text() == "once\n"
    assert len(model.requests["go"]) == 3


def with_faulty_turn(monkeypatch, fault):
    turn = Agent.turn
    monkeypatch.setattr(Agent, "turn", lambda a: fault() if a._request.goal == "bad" else turn(a))


def test_a_session_that_keeps_crashing_fails_only_its_own_run(site, monkeypatch):
    with_faulty_turn(monkeypatch, lambda: 1 / 0)
    site.trigger(concurrencyMode="serial")
    site.start_here()

    bad, good = site.submit("bad"), site.submit("good", advance())

    assert site.ended(good).state == "success"
    assert (site.run(bad).state, site.run(bad).reason) == ("error", "crashed")
    assert "ZeroDivisionError" in site.event("operator_notified", bad)["message"]
    eventually(lambda: site.http.get(f"{site.url}/health").json() == {"status": "ok"})


def test_a_crashed_run_still_ends_if_the_store_was_down_at_that_moment(site, monkeypatch):
    with_faulty_turn(monkeypatch, lambda: 1 / 0)
    site.trigger()
    service = site.start_here().service
    end, outages = service.end, [StoreUnavailable("The disk is full.")]

    def end_after_an_outage(*arguments):
        if outages:
            raise outages.pop()
        return end(*arguments)

    monkeypatch.setattr(service, "end", end_after_an_outage)

    assert site.ended(site.submit("bad")).reason == "crashed"
    assert not outages


def test_a_hung_session_ends_as_stuck_and_frees_its_slot(site, monkeypatch):
    release = threading.Event()
    site.cleanup.callback(release.set)
    with_faulty_turn(monkeypatch, lambda: release.wait(120) and None)
    monkeypatch.setattr(session, "_GRACE_S", 0)
    site.configure(maxConcurrentSessions=1)
    site.trigger("impatient", agentConfig={"stallTimeoutSeconds": 1})
    site.trigger()
    site.start_here()

    bad, good = site.submit("bad", trigger_id="impatient"), site.submit("good")

    assert site.ended(good).state == "success"
    assert (site.run(bad).state, site.run(bad).reason) == ("stuck", "stall")
    assert site.run(bad).detail.startswith("The run made no progress for 1 s, outside")
