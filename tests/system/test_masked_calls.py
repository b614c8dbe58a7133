"""A secret whose value is an ordinary word is masked where it is stored, and not in files."""

import pytest

from tests.support.model import advance, bash, results
from tests.support.repository import git
from tests.support.shop import Shop, hand_off
from workrail_actors.demo.model import call
from workrail_actors.store import progress

WORD = "development"
SANDBOX = {"setupEnv": ["APP_MODE"]}


@pytest.fixture(autouse=True)
def word_as_secret(site):
    site.env["APP_MODE"] = WORD


def test_the_delivered_files_hold_the_word_and_nothing_stored_does(site):
    shop = Shop(site)
    shop.on_webhooks(autoCommit=True, sandbox=SANDBOX)
    site.start_here()

    run_id = site.submit(
        "Fix",
        [call("Write", filePath="mode.txt", content=f"{WORD}\n"), bash(f"echo {WORD} > by-bash")],
        call("Read", filePath="app.py"),
        call("Edit", file_path="app.py", old_string="old", new_string=WORD),
        call("Write", filePath="mode.txt", content="[secret]\nmore\n"),
        bash("echo '[secret]'"),
        hand_off(),
    )

    assert shop.settled(run_id).state == "success"
    for name in ("mode.txt", "by-bash", "app.py"):
        assert git(site.workspace, "show", f"worktrain/{run_id}:{name}") == WORD
    written, _, _, _, copied, echoed = (r["content"] for r in results(site.model.last("Fix")))
    assert "given exactly the text that you sent" in written
    assert "would destroy the value" in copied
    assert "given the literal text [secret]" in echoed
    assert WORD not in str(site.events())
    assert WORD not in site.query(lambda db: "".join(db.iterdump()))


def test_after_a_park_and_a_restart_a_masked_step_is_accepted_and_a_masked_write_is_not_run(site):
    gate = {"prompt": "Plan", "requireConfirmation": True}
    workflow = site.workflow("gated", gate, "Do")
    site.trigger(workflowId=workflow, confirmations="ask", sandbox=SANDBOX)
    site.start()
    write = call("Write", filePath="mode.txt", content=WORD)
    run_id = site.submit(
        "Plan it",
        bash(f"echo {WORD}"),
        [advance(f"For {WORD}."), bash("touch plain"), write, bash("touch later")],
        [bash("ls"), call("Write", filePath="mode.txt", content=WORD)],
        advance(),
    )
    site.parked(run_id)
    site.stop()
    site.start()

    assert site.order(run_id, "approve").ok

    assert site.ended(run_id).state == "success"
    _, step, _, masked, later, listing, _ = results(site.model.last("Plan it"))
    assert step["content"].startswith("Step accepted.")
    assert "Send the calls again" in masked["content"]
    assert later["is_error"]
    assert listing["content"].split() == ["plain"]
    assert (site.workspace / "mode.txt").read_text() == WORD
    assert site.query(progress.steps, run_id)[0].notes == "For [secret]."


def test_a_lone_surrogate_is_refused_and_not_written_as_a_question_mark(site):
    site.trigger()
    site.start_here()
    calls = [call("Write", filePath="a", content="\ud83d"), bash("echo \ud83d > b")]

    run = site.finish("Try", calls, advance(), advance())

    assert run.state == "success"
    assert [result.get("is_error") for result in results(site.model.last("Try"))[:2]] == [True] * 2
    assert list(site.workspace.iterdir()) == []
