import json
import os
import threading

import pytest

from tests.support.clock import FakeClock
from tests.support.waiting import eventually
from workrail_actors.actors import start_tree
from workrail_actors.clock import DAY_S
from workrail_actors.events import files
from workrail_actors.events.files import Tail
from workrail_actors.events.format import format_event
from workrail_actors.events.queue import MAX_QUEUED, LogLine
from workrail_actors.events.types import ConfigWarning, StepAdvanced

TODAY = "1970-01-01"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "daemon").mkdir()
    return tmp_path / "daemon"


@pytest.fixture
def tree(tmp_path, folder):
    tree = start_tree(tmp_path / "db", folder, None, pytest.fail, FakeClock(now=0))
    yield tree
    tree.stop()


def read(tail):
    return [entry.event for entry in tail.read()]


def append(path, text):
    with path.open("a") as file:
        file.write(text)


def test_a_line_is_compact_masked_json_with_its_kind_first_and_its_time_last(tree, folder):
    tree.masker.add(["dummy-secret"])

    tree.log.emit(ConfigWarning("é dummy-secret \ud800\n"), "run", "hook")
    tree.stop()

    head, _, ms = (folder / f"{TODAY}.jsonl").read_text().partition(',"ts":')
    assert (
        head == '{"kind":"config_warning","sessionId":"run","triggerId":"hook",'
        '"message":"é [secret] ?\\n"'
    )
    assert ms.removesuffix("}\n").isdigit()


def test_a_follower_loses_and_repeats_nothing_across_midnight_and_a_cut_line(tree, folder):
    tail, today = Tail(folder, TODAY), folder / f"{TODAY}.jsonl"
    append(today, 'not json\n[1]\n{"kind":"a"}\n{"kind":')
    assert read(tail) == [{"kind": "a"}]
    append(today, '"b"}\n{"kind":"cut by a cra')
    assert read(tail) == [{"kind": "b"}]

    tree.log.emit(StepAdvanced("before"))
    eventually(lambda: "before" in today.read_text())
    tree.clock.advance(DAY_S)
    tree.log.emit(StepAdvanced("after"))
    tree.stop()

    assert [event["stepId"] for event in read(tail)] == ["before", "after"]
    assert len(list(folder.iterdir())) == 2
    assert read(tail) == []


def test_a_prefix_matches_run_ids_and_not_other_text(folder):
    events = [
        {"kind": "own", "sessionId": "abc-1"},
        {"kind": "other", "sessionId": "xyz", "summary": "abc"},
        {"kind": "child", "sessionId": "xyz", "rootSessionId": "abc-1"},
        {"kind": "old", "sessionId": "xyz", "workrailSessionId": "abc"},
    ]
    append(folder / f"{TODAY}.jsonl", "".join(f"{json.dumps(event)}\n" for event in events))

    assert [event["kind"] for event in read(Tail(folder, TODAY, ["abc"]))] == [
        "own",
        "child",
        "old",
    ]


def test_the_logger_wakes_followers_and_removes_dead_ones(tree, folder):
    with files.event_waiter(folder, poll_s=0) as wait:
        assert not wait()
    with files.event_waiter(folder, poll_s=60) as wait:
        os.mkfifo(dead := folder.parent / "daemon-followers" / "dead.pipe")

        tree.log.emit(StepAdvanced("a"))

        assert wait()
        assert len(read(Tail(folder, TODAY))) == 1
        eventually(lambda: not dead.exists())


def test_while_a_write_stalls_emitting_continues_and_what_is_dropped_is_counted(tree, folder):
    stalled, release = threading.Event(), threading.Event()

    class SlowDisk(type(folder)):
        def __fspath__(self):
            stalled.set()
            release.wait(60)
            return str(self)

    tree.log.add(LogLine({"a": 1}, SlowDisk(folder.parent / "slow")))
    assert stalled.wait(60)

    for _ in range(MAX_QUEUED + 7):
        tree.log.emit(StepAdvanced("a"))
    release.set()

    eventually(lambda: any("dropped" in path.read_text()[-99:] for path in folder.iterdir()))
    *kept, count = read(Tail(folder, TODAY))
    assert (len(kept), count["kind"], count["count"]) == (MAX_QUEUED, "events_dropped", 7)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")  # noqa: PTH110
def test_a_full_disk_under_the_log_fails_no_run_and_is_reported_later(site):
    clock = FakeClock(now=0)
    site.trigger()
    site.settings.events_dir.mkdir(parents=True)
    (full := site.settings.events_dir / f"{TODAY}.jsonl").symlink_to("/dev/full")
    site.start_here(clock)

    run_id = site.submit("go")
    eventually(lambda: site.run(run_id).state == "success")
    full.unlink()
    site.finish("later")

    assert site.event("events_dropped")["count"] >= 10


@pytest.mark.parametrize(
    ("event", "tail"),
    [
        (
            {"kind": "session_started", "workflowId": "w", "workspacePath": "/p"},
            "workflow=w workspace=/p",
        ),
        ({"kind": "step_advanced"}, "-> step advanced"),
        ({"kind": "llm_turn_started", "messageCount": 3}, "msgs=3"),
        (
            {"kind": "llm_turn_completed", "stopReason": "r", "inputTokens": 1, "outputTokens": 2}
            | {"toolNamesRequested": ["a", "b"]},
            "stop=r in=1 out=2 tools=[a,b]",
        ),
        (
            {"kind": "tool_call_started", "toolName": "T", "argsSummary": "x" * 99},
            "tool=T args=" + "x" * 80,
        ),
        (
            {
                "kind": "tool_call_failed",
                "toolName": "T",
                "durationMs": 12,
                "errorMessage": "a\n\x1b[2Jb",
            },
            "tool=T 12ms err=a \\x1b[2Jb",
        ),
        ({"kind": "issue_reported", "severity": "fatal", "summary": "S"}, "FATAL: S"),
        ({"kind": "issue_reported", "severity": "warn", "summary": "S"}, "severity=warn S"),
        ({"kind": "agent_stuck", "reason": "r", "detail": "d"}, "*** STUCK: r -- d"),
        (
            {"kind": "session_completed", "workflowId": "w", "outcome": "error", "detail": "d"},
            "workflow=w -- FAILED (d)",
        ),
        (
            {"kind": "session_completed", "workflowId": "w", "outcome": "stuck"},
            "workflow=w outcome=stuck",
        ),
        ({"kind": "unknown", "a": "\x9b"}, '{"a":"\\x9b"}'),
    ],
)
def test_each_kind_has_its_line(event, tail):
    line = format_event(event | {"sessionId": "0123456789", "ts": 1500})

    assert line == f"[1970-01-01 00:00:01.500] [01234567] {event['kind']}  {tail}"
