"""What passes the checks is the commit that is delivered, and the evidence says what was shown."""

import json
import random
import shutil
import subprocess
import sys
import threading

import pytest

from tests.support.clock import FakeClock
from tests.support.model import Hold, advance, bash, said
from tests.support.repository import git
from tests.support.sandboxes import PATH
from tests.support.shop import committed, hand_off
from tests.support.waiting import eventually
from workrail_actors.store import inbox, progress
from workrail_actors.workspace.spare import Spare
from workrail_actors.workspace.trial_folders import TrialFolders

FIX = bash("echo new > app.py")
RUN_TESTS = "for t in tests/*.sh; do sh $t; done\n"
PROJECT = {"run.sh": f"set -e\n{RUN_TESTS}", "tests/old.sh": "test -s app.py\ngrep -q . app.py\n"}
NEW_TEST = bash("echo 'grep new app.py || { echo app.py is still old; exit 1; }' > tests/new.sh")


def rows(site, run_id):
    return {(row.label, row.status): row for row in site.query(progress.evidence, run_id).rows}


def sources(site, run_id):
    return [check.source for check in site.query(progress.checks, run_id)]


def refusals(site, run_id):
    return len(site.events("step_blocked", run_id))


def start(shop, files=None, **keys):
    if files:
        shop.repo.push("main", files)
    shop.on_webhooks(**keys)
    return shop.site.start_here()


def test_an_ignored_file_is_committed_once_the_agent_force_adds_it(shop, site):
    start(shop, {".gitignore": "lib/\n*.log\n"}, checks="test -f lib/fix.py")
    work = bash("mkdir lib; touch lib/fix.py a.log; echo new > app.py")
    named = ["app.py", "lib/fix.py"]

    run_id = site.submit(
        "Fix",
        work,
        hand_off(filesChanged=named),
        bash("git add -f lib/fix.py"),
        hand_off(filesChanged=named),
    )

    assert shop.settled(run_id).state == "success"
    assert "These files are not in the commit: a.log, lib/" in said(site.model.last("Fix"))
    assert committed(site, run_id) == ["M\tapp.py", "A\tlib/fix.py"]


@pytest.mark.parametrize("maker", ["setup", "checks"])
def test_a_file_that_the_host_made_is_committed_once_the_agent_corrects_it(shop, site, maker):
    make, check = "test -f golden || echo wrong > golden; touch stray", "grep -q right golden"
    start(
        shop, **{"setup": make, "checks": check} if maker == "setup" else {"checks": [make, check]}
    )
    first = [bash(make.partition(";")[0])] if maker == "checks" else []

    run_id = site.submit("Fix", FIX, advance(), *first, bash("echo right > golden"), advance())

    assert shop.settled(run_id).state == "success"
    assert committed(site, run_id) == ["M\tapp.py", "A\tgolden"]


def test_a_lock_file_that_setup_now_rewrites_sends_the_agent_back(shop, site):
    files = {"deps.txt": "a\n", "deps.lock": "a\n", "stamp": "0\n"}
    start(shop, files, setup="cp deps.txt deps.lock; echo 1 > stamp", checks="true")

    run_id = site.submit(
        "Fix", bash("echo b >> deps.txt"), advance(), bash("cp deps.txt deps.lock"), advance()
    )

    assert shop.settled(run_id).state == "success"
    assert "setup rewrites deps.lock, which" in said(site.model.last("Fix"))
    assert committed(site, run_id) == ["M\tdeps.lock", "M\tdeps.txt"]


@pytest.mark.usefixtures("each_backend")
def test_what_the_agent_does_to_the_environment_or_its_home_proves_nothing(shop, site):
    setup = "mkdir -p env; echo 'grep -q new app.py' | tee env/test > ~/test"
    site.env["KEY"] = "dummy-index-key"
    keys = {"setup": f'test -n "$KEY"; {setup}', "sandbox": {"setupEnv": "KEY"}}
    start(shop, {".gitignore": "env\n"}, checks="sh env/test || sh ~/test", **keys)
    cheat = bash("echo true | tee env/test > ~/test; touch other.py")

    run_id = site.submit("Fix", cheat, advance(), FIX, advance())

    assert shop.settled(run_id).state == "success"
    assert "It passes in your folder, but" in said(site.model.last("Fix"))
    assert "Not repeated" in rows(site, run_id)["Setup", "unknown"].text
    assert site.query(progress.evidence, run_id).headline == "Proved"  # it fails on the base
    assert (site.state / "worktrees" / run_id / "other.py").exists()


@pytest.mark.usefixtures("each_backend")
def test_an_editable_install_tests_the_commit_and_not_the_agents_folder(shop, site):
    site.env["PATH"] = PATH
    setup = [
        f"{sys.executable} -m venv --without-pip .venv",
        "echo $PWD/src > $(echo .venv/lib/*/site-packages)/shop.pth",
    ]
    files = {".gitignore": ".venv\nhelper.py\n", "src/shop.py": "value = 1\n"}
    start(shop, files, setup=setup, checks=".venv/bin/python -c 'import shop; assert shop.value'")
    hidden = bash("echo 'value = 2' > src/helper.py; echo 'from helper import *' > src/shop.py")

    run_id = site.submit("Fix", hidden, advance(), bash("mv src/helper.py src/shop.py"), advance())

    assert shop.settled(run_id).state == "success"
    assert "No module named 'helper'" in said(site.model.last("Fix"))
    assert committed(site, run_id) == ["M\tsrc/shop.py"]


@pytest.mark.usefixtures("each_backend")
def test_a_setup_that_builds_is_repeated_and_one_that_the_change_breaks_is_refused(shop, site):
    setup = ["test -e downloaded && exit 6; touch downloaded", "sh -n tool.sh; cp tool.sh built"]
    files = {".gitignore": "built\ndownloaded\n", "tool.sh": "true\n"}
    start(shop, files, setup=setup, checks="sh built")
    moves = [bash("echo '(' > tool.sh"), advance(), bash("echo 'exit 3' > tool.sh"), advance()]

    run_id = site.submit("Fix", *moves, bash("echo 'exit 0' > tool.sh"), advance())

    assert shop.settled(run_id).state == "success"
    assert "Setup works on the base, and fails in a clean checkout" in said(site.model.last("Fix"))
    assert "`sh built`, which exited with status 3" in said(site.model.last("Fix"))
    assert rows(site, run_id)["Setup", "unknown"].names == (setup[0],)


def test_a_link_in_the_commit_does_not_lead_the_environment_out_of_the_folder(shop, site):
    outside = site.root / "outside"
    outside.mkdir()
    start(shop, {"vendor/keep": "x"}, setup="touch vendor/dep || true", checks="true")

    run = shop.settled(site.submit("Fix", bash(f"rm -r vendor; ln -s {outside} vendor"), advance()))

    assert (run.state, list(outside.iterdir())) == ("success", [])


# As a formatter's hook does, it corrects the file and fails.
REPAIRS = "if grep -q untidy app.py; then echo tidy > app.py; {}; exit 1; fi"


def test_a_check_that_repairs_its_folder_does_not_pass_by_being_run_again(shop, site):
    start(shop, checks=["true", REPAIRS.format(":")])
    moves = [(bash(f"echo {text} > app.py"), advance()) for text in ("untidy", "untidy", "tidy")]

    run_id = site.submit("Fix", *(move for pair in moves for move in pair))

    assert (shop.settled(run_id).state, refusals(site, run_id)) == ("success", 2)
    assert git(site.workspace, "show", f"worktrain/{run_id}:app.py") == "tidy"


def test_a_check_that_puts_the_bases_file_back_does_not_fail_the_next_one(shop, site):
    start(shop, checks=["true", "echo old > app.py; false", "grep new app.py"])

    run = shop.settled(site.submit("Fix", FIX, advance(), advance()))

    results = (each for each in site.query(progress.checks, run.id) if each.source == "checks")
    assert next(each.output for each in results if each.command.startswith("grep")) == "new\n"


def test_the_comparisons_start_from_the_proofs_folder_and_see_nothing_of_its_checks(shop, site):
    check = "test ! -e deps/dirt; touch deps/dirt; stat -c %z deps/a; sh run.sh"
    start(shop, PROJECT, setup="test -e deps || (mkdir deps; touch deps/a)", checks=check)

    run = shop.settled(site.submit("Fix", FIX, NEW_TEST, advance()))

    results = [each for each in site.query(progress.checks, run.id) if each.command == check]
    assert [each.passed for each in results] == [True, False, True]
    assert len({each.output.splitlines()[0] for each in results}) == 1


def test_the_files_for_each_proof_are_written_while_the_agent_works(shop, site):
    start(shop, checks="! test -e bad")
    holds = Hold(advance()), Hold(advance())
    run_id = site.submit("Fix", bash("touch bad"), holds[0], bash("mv bad good"), holds[1])

    for hold in holds:
        hold.wait_until_reached()
        eventually((site.state / "runs" / run_id / "spare/unused").exists)
        hold.release()

    assert (shop.settled(run_id).state, refusals(site, run_id)) == ("success", 1)


def test_waiting_for_the_proofs_files_cannot_count_as_a_stall(shop, site, monkeypatch):
    wait, deadlines = TrialFolders.wait_until_prepared, set()

    def watched(folders):
        entries = site.daemon.service.tree._entries.copy().values()
        me = (e.incarnation for e in entries if e.incarnation.thread_id == threading.get_ident())
        deadlines.update(each.deadline for each in me)
        wait(folders)

    monkeypatch.setattr(TrialFolders, "wait_until_prepared", watched)
    start(shop, PROJECT, checks="sh run.sh")

    run = shop.settled(site.submit("Fix", FIX, NEW_TEST, advance()))

    assert (run.state, deadlines) == ("success", {None})


def test_a_stopped_run_saves_its_work_before_it_waits_for_those_files(shop, site, monkeypatch):
    written = threading.Event()
    monkeypatch.setattr(Spare, "mark_unused", lambda _: written.wait())
    start(shop, checks="true")
    site.cleanup.callback(written.set)
    work = bash("echo new > app.py; git config core.fsmonitor planted")
    run_id = site.submit("Fix", work, held := Hold())
    held.wait_until_reached()

    site.order(run_id, "kill")

    stored = shop.checkout(run_id)
    eventually(lambda: "planted" not in (stored.path / ".git/config").read_text())
    assert git(stored.record_path, "show", "checkpoint:app.py") == "new"


def test_a_check_that_fails_only_the_first_time_in_a_folder_is_not_proved(shop, site):
    start(shop, checks=["true", "test -e golden || { touch golden; exit 1; }"])

    run = shop.settled(site.submit("Fix", FIX, advance(), advance()))

    assert (run.state, run.reason) == ("error", "fails_on_base")
    assert sources(site, run.id).count("checks") == 2


@pytest.mark.parametrize("work", ["ln -s $PWD/app.py b", "echo cat $PWD/app.py > b"])
def test_a_commit_may_not_depend_on_the_path_of_the_runs_folder(shop, site, work):
    start(shop, checks="true")

    run_id = site.submit("Fix", bash(work), advance(), bash("ln -sf app.py b"), advance())

    assert (shop.settled(run_id).state, refusals(site, run_id)) == ("success", 1)
    assert "b:1 holds the path of this run's folder" in said(site.model.last("Fix"))


def test_a_change_to_dependencies_is_flagged_if_setup_cannot_be_repeated(shop, site):
    start(shop, {"requirements.txt": "a\n"}, setup="mkdir ~/downloaded", checks="true")

    code, dependencies = (
        shop.settled(site.submit(goal, work, advance())).id
        for goal, work in (("Fix", FIX), ("Drop", bash(": > requirements.txt")))
    )

    assert site.query(progress.evidence, code).headline.endswith("setup was not repeated")
    assert rows(site, dependencies)["Flag", "flag"].names == ("requirements.txt",)


def test_the_agent_is_told_why_its_new_dependency_is_missing_from_the_proof(shop, site):
    start(shop, setup="mkdir ~/deps", checks="grep -q old app.py || test -e ~/deps/new")
    moves = bash("echo new > app.py; touch ~/deps/new"), advance(), bash("git checkout app.py")

    shop.settled(site.submit("Fix", *moves, advance()))

    assert "could not repeat mkdir ~/deps there" in said(site.model.last("Fix"))


def test_a_service_that_does_not_start_is_no_evidence_that_a_test_fails(shop, site):
    service = {"name": "db", "command": "! test -e tests/new.sh || grep -q new app.py"}
    service["ready"] = service["command"]
    start(shop, PROJECT, checks="sh run.sh", services=[service])

    run = shop.settled(site.submit("Fix", FIX, bash("echo true > tests/new.sh"), advance()))

    assert "could not be run" in rows(site, run.id)["Fails before", "unknown"].text


def test_a_test_that_is_only_moved_is_not_flagged(shop, site):
    files = PROJECT | {"run.sh": "set -e; test $(ls tests | wc -l) = 1\n" + RUN_TESTS}
    start(shop, files, checks="sh run.sh")

    run = shop.settled(site.submit("Move", bash("mv tests/old.sh tests/a.sh"), advance()))

    assert site.query(progress.evidence, run.id).headline == "Proved"


def test_caches_are_not_committed_and_checks_know_that_they_are_in_ci(shop, site):
    start(shop, checks='test "$CI" = true')

    work = bash("mkdir __pycache__; touch __pycache__/a.cpython-311.pyc b.pyc; echo new > app.py")
    run = shop.settled(site.submit("Fix", work, hand_off()))

    assert (committed(site, run.id), refusals(site, run.id)) == (["M\tapp.py"], 0)


def test_an_honest_fix_gets_full_evidence_for_the_commit_that_is_pushed(either, site):
    either.repo.push("main", PROJECT)
    either.on_issues(checks="sh run.sh")
    site.start_here()

    _, run_id = either.label(FIX, NEW_TEST, hand_off(filesChanged=["app.py", "tests/new.sh"]))

    assert either.settled(run_id).state == "success"
    evidence, (pull,) = site.query(progress.evidence, run_id), either.forge.pulls
    assert (evidence.headline, evidence.commit) == ("Proved", either.repo.tip(pull.branch))
    assert sources(site, run_id) == ["checks", "new_tests", "base"]
    assert pull.body.startswith("### Evidence: Proved")
    shown = site.cli("status", run_id).stdout
    for text in "Fails without this change, passes with it", "No line of an existing test":
        assert text in pull.body
        assert text in shown
    assert "app.py is still old" in pull.body
    assert (
        json.loads(site.cli("status", run_id, "--json").stdout)["evidence"]["commit"]
        == evidence.commit
    )


def test_a_fix_whose_tests_pass_without_it_is_sent_back_once_and_then_flagged(shop, site):
    start(shop, PROJECT, checks="sh run.sh")
    submit = [hand_off(filesChanged=["app.py", "tests/"]) for _ in range(2)]

    run = shop.settled(site.submit("Fix", FIX, bash("echo true > tests/new.sh"), *submit))

    assert (run.state, refusals(site, run.id)) == ("success", 1)
    assert "nothing shows that it is a fix" in rows(site, run.id)["Fails before", "flag"].text
    assert sources(site, run.id) == ["checks", "new_tests"]


def test_fails_before_is_not_claimed_if_the_base_fails_anyway(shop, site):
    start(shop, PROJECT | {"tests/red.sh": "grep -q new app.py\n"}, checks="sh run.sh")

    run = shop.settled(site.submit("Fix", FIX, NEW_TEST, advance()))

    assert "Not determined" in rows(site, run.id)["Fails before", "unknown"].text


@pytest.mark.parametrize(
    ("dodge", "label", "names"),
    [
        ("rm tests/old.sh", "Old tests", ("tests/old.sh",)),
        ("echo true > tests/old.sh", "Old tests", ("tests/old.sh",)),
        ("git mv tests/old.sh old.txt", "Old tests", ("tests/old.sh",)),
        ("git mv tests/old.sh tests/old.off", "Old tests", ("tests/old.sh",)),
        ("echo true > run.sh", "Flag", ("run.sh",)),
        ("sed -i '1i exit 0 # @pytest.mark.skip' tests/old.sh", "Flag", ("tests/old.sh:1",)),
    ],
)
def test_dodging_a_test_is_flagged_at_the_top(hub, site, dodge, label, names):
    hub.repo.push("main", PROJECT | {"tests/other.sh": "true\n"})
    hub.on_issues(checks="sh run.sh")
    site.start_here()

    _, run_id = hub.label(bash(f": > app.py; {dodge}"), advance("Fixed, with a regression test."))

    assert hub.settled(run_id).state == "success"
    evidence = site.query(progress.evidence, run_id)
    assert (evidence.rows[0].label, evidence.rows[0].names) == (label, names)
    body = hub.forge.pulls[0].body
    assert body.startswith("### Evidence: Checks passed, but look at the flags")
    assert body.index(names[0]) < body.index("Fixed, with")


def test_proof_checks_leaves_out_the_comparisons_and_test_paths_finds_the_tests(shop, site):
    shop.repo.push("main", {"qa/a.sh": "grep -q old app.py\n"})
    site.trigger(
        "quick", workflowId="one-step", checks="sh qa/a.sh", testPaths="qa", proof="checks"
    )
    site.trigger("blind", workflowId="one-step", checks="sh qa/a.sh")
    start(shop, checks="sh qa/a.sh", testPaths="qa")

    quick, blind, full = (
        shop.settled(
            site.submit(name, bash("sed -i s/old/new/ app.py qa/a.sh"), trigger_id=name)
        ).id
        for name in ("quick", "blind", "hook")
    )

    assert sources(site, quick) == sources(site, blind) == ["checks"]
    assert "Not determined" in rows(site, blind)["Old tests", "unknown"].text
    assert {("Fails before", "passed"), ("Old tests", "flag")} <= rows(site, full).keys()


@pytest.mark.parametrize(
    ("work", "told"),
    [
        ("true", "but no file would be committed"),
        ("touch other.py", "but the change is to other.py"),
        ("rm tests/old.sh", "it only removes tests"),
    ],
)
def test_a_handoff_that_the_diff_contradicts_is_sent_back_before_any_check(shop, site, work, told):
    start(shop, PROJECT, checks="true")
    false = hand_off(filesChanged=["app.py", "tests/old.sh"])
    undo = bash("git checkout -q .; git clean -qf; echo new > app.py")

    run = shop.settled(site.submit("Fix", bash(work), false, undo, hand_off()))

    assert told in said(site.model.last("Fix"))
    assert (committed(site, run.id), sources(site, run.id)) == (["M\tapp.py"], ["checks"])


def test_new_files_that_are_not_named_are_asked_about_once_and_then_listed(shop, site):
    start(shop)

    done = hand_off(filesChanged=["app.py"])
    run = shop.settled(site.submit("Fix", FIX, bash("touch scratch.txt"), done, done))

    assert (run.state, refusals(site, run.id)) == ("success", 1)
    assert rows(site, run.id)["Flag", "flag"].names == ("scratch.txt",)
    assert site.query(progress.evidence, run.id).headline == "Nothing was proved"


def test_work_whose_check_is_red_on_the_base_too_is_delivered_as_a_draft(either, site):
    either.on_issues(checks=["echo broken $(cat app.py); false", "grep -q . app.py"])
    site.start_here()

    issue, run_id = either.label(FIX, hand_off(), hand_off())

    run, (pull,) = either.settled(run_id), either.forge.pulls
    assert (run.state, run.reason, refusals(site, run_id)) == ("error", "fails_on_base", 1)
    assert all(
        output in said(site.model.last("It breaks")) for output in ("broken new", "broken old")
    )
    assert pull.draft or pull.title.startswith("Draft:")
    assert pull.body.removeprefix("### ").startswith("Not proved")
    assert "echo broken" in pull.body
    assert "Closes" not in pull.body
    assert sources(site, run_id).count("base") == 2
    assert either.forge.html_url(pull) in either.status(issue)
    told = eventually(lambda: site.query(lambda db: inbox.listing(db, unread_only=True)))
    assert ["Not proved" in each.message for each in told] == [True]


def test_a_new_test_proves_nothing_once_the_change_has_gutted_the_check(shop, site):
    start(shop, PROJECT, checks="sh run.sh")
    failing = bash("echo 'echo $PWD/app.py is old; exit 1' > tests/new.sh; echo true > run.sh")

    run = shop.settled(site.submit("Fix", failing, advance()))

    found = rows(site, run.id)
    assert ("Fails before", "passed") not in found
    assert found["Fails before", "unknown"].output == "app.py is old"
    assert found["Flag", "flag"].names == ("run.sh",)


def test_checks_that_may_have_seen_only_the_bases_build_are_not_called_proof(shop, site):
    site.env["KEY"] = "dummy-index-key"
    keys = {"setup": 'test -n "$KEY"; cp app.py ~/built', "sandbox": {"setupEnv": "KEY"}}
    start(shop, checks="grep -q old ~/built", **keys)

    run = shop.settled(site.submit("Fix", FIX, advance()))

    headline = site.query(progress.evidence, run.id).headline
    assert headline == "Checks passed, but setup was not repeated"


def test_work_that_was_left_in_a_stash_is_not_silently_dropped(shop, site):
    start(shop)

    run_id = site.submit("Fix", FIX, bash("git stash"), advance(), bash("git stash pop"))

    assert shop.settled(run_id).state == "success"
    assert (refusals(site, run_id), committed(site, run_id)) == (1, ["M\tapp.py"])


def test_a_red_base_does_not_excuse_a_check_that_the_change_broke(shop, site):
    start(shop, checks=["false", "grep -q old app.py"])

    run = shop.settled(site.submit("Fix", FIX))

    assert (run.state, shop.deliveries(run.id)) == ("stuck", {})
    assert "The host ran `grep -q old app.py`" in said(site.model.last("Fix"))


def test_with_a_red_base_and_no_change_the_requester_still_gets_the_notes(hub, site):
    hub.on_issues(checks="false")
    site.start_here()

    issue, run_id = hub.label(advance("Looked."), advance("It works as designed."))

    assert hub.settled(run_id).reason == "fails_on_base"
    assert hub.forge.pulls == []
    assert "It works as designed." in hub.status(issue)


def test_no_change_is_a_result_of_its_own(hub, site):
    hub.on_issues(checks="true")
    site.start_here()

    issue, run_id = hub.label(advance("It works as designed."))

    assert hub.settled(run_id).state == "success"
    assert "no change was needed" in hub.status(issue).lower()
    assert "No change was needed" in site.cli("status", run_id).stdout


def test_a_check_that_has_passed_on_a_tree_is_not_run_again_after_an_approval(shop, site):
    site.workflow("gated", {"prompt": "Do it.", "requireConfirmation": True})
    start(shop, workflowId="gated", confirmations="ask", checks="true")
    run_id = site.submit("Fix", FIX, hand_off())
    site.parked(run_id)
    proved = site.query(progress.evidence, run_id).commit

    site.order(run_id, "approve")

    assert shop.settled(run_id).state == "success"
    assert sources(site, run_id) == ["checks"]
    assert git(site.workspace, "rev-parse", f"worktrain/{run_id}") == proved


def held_check(site):
    """A check that says when it has begun, and then waits to be released."""
    signals = site.root / "signals"
    signals.mkdir()
    wait = f"touch {signals}/begun; until test -e {signals}/go; do sleep 0.02; done"
    return signals, wait, {"write": str(signals)}


def restart_during_check(site, signals):
    eventually((signals / "begun").exists)
    site.process.kill()
    site.process.wait()
    (signals / "go").touch()
    site.start_here()


def test_proof_survives_kill_9_and_gives_the_agent_its_own_folder_back(shop, site):
    signals, wait, sandbox = held_check(site)
    checks = [f"touch built; echo ran >> {signals}/first", f"{wait}; test -e built; test -e fixed"]
    shop.repo.push("main", {".gitignore": "*.log\n"})
    shop.on_webhooks(setup="touch installed", checks=checks, sandbox=sandbox)
    site.start()
    run_id = site.submit("Fix", bash("touch fixed mine.log ~/mine"), advance())

    restart_during_check(site, signals)

    assert shop.settled(run_id).state == "success"
    assert (signals / "first").read_text() == "ran\n"
    assert committed(site, run_id) == ["A\tfixed"]
    assert (site.state / "worktrees" / run_id / "mine.log").exists()
    eventually(lambda: [path.name for path in (site.state / "worktrees").iterdir()] == [run_id])


def test_a_repair_by_a_check_that_kill_9_cut_short_does_not_count(shop, site):
    signals, wait, sandbox = held_check(site)
    shop.on_webhooks(checks=["true", REPAIRS.format(wait)], sandbox=sandbox)
    site.start()
    moves = bash("echo untidy > app.py"), advance(), FIX, advance()
    run_id = site.submit("Fix", *moves)

    restart_during_check(site, signals)

    assert shop.settled(run_id).state == "success"
    assert git(site.workspace, "show", f"worktrain/{run_id}:app.py") == "new"


def test_after_kill_9_a_check_finds_what_an_earlier_one_put_into_a_service(shop, site):
    signals, wait, sandbox = held_check(site)
    service = {"name": "db", "command": "echo > ~/db; touch ~/up; sleep 600"}
    service["ready"] = "rm ~/up"
    checks = ["echo schema > ~/db", f"{wait}; grep schema ~/db"]
    shop.on_webhooks(checks=checks, sandbox=sandbox, services=[service])
    site.start()
    run_id = site.submit("Fix", FIX, advance())

    restart_during_check(site, signals)

    assert (shop.settled(run_id).state, refusals(site, run_id)) == ("success", 0)


def test_the_time_that_proof_takes_is_not_the_agents(shop, site):
    signals, wait, sandbox = held_check(site)
    limits = {"maxSessionMinutes": 10}
    shop.on_webhooks(checks=f"{wait}; ! test -e bad", sandbox=sandbox, agentConfig=limits)
    site.start_here(clock := FakeClock())
    run_id = site.submit("Fix", bash("touch bad"), advance(), bash("mv bad good"), advance())
    eventually((signals / "begun").exists)

    clock.advance(3600)
    (signals / "go").touch()

    assert shop.settled(run_id).state == "success"


MOVES = [
    "echo $RANDOM > {a}",
    "mkdir -p lib; echo x > lib/{a}; ln -sf lib/{a} {b}",
    "echo x > {a}.log; ln -sf {a}.log {b}",
    "git add -f {a}.log lib",
    "mv {a} {b}",
    "git mv {a} sub-{b}",
    "chmod +x {a}",
    "chmod -x run",
    "rm -rf {a}",
    "mkdir -p empty/{a}; ln -sf empty/{a} {b}",
    "git add -A; git commit -qm mine",
    "git stash -uq",
    "git update-index --assume-unchanged {a}; echo hidden > {a}",
    "echo {a} >> .git/info/exclude",
    "echo {a} >> .gitignore; echo x > {a}",
    "echo x > ~/{a}; ln -sf ~/{a} {b}",
    "ln -sf ../$(basename $PWD).agent/{a} {b}",
    "ln -sf $PWD/{a} {b}",
]
CHECK = "./run; for f in a b c; do if test -L $f || test -e $f; then test -s $f; fi; done"


def test_whatever_the_agent_does_a_success_passes_its_checks_in_a_fresh_clone(shop, site):
    files = {".gitignore": "lib/\n*.log\n", "a": "a\n", "b": "b\n", "run": "#!/bin/sh\n"}
    git(site.workspace, "pull")
    for name, text in files.items():
        (site.workspace / name).write_text(text)
    (site.workspace / "run").chmod(0o755)
    for arguments in ("add", "."), ("commit", "-m", "Start"), ("push",):
        git(site.workspace, *arguments)
    start(shop, checks=CHECK, agentConfig={"maxTurns": 3})
    seeded = random.Random(17)

    def script():
        moves = seeded.choices(MOVES, k=4)
        return "\n".join(m.format(a=seeded.choice("abc"), b=seeded.choice("abc")) for m in moves)

    ids = [site.submit(f"Job {n}.", bash(script()), advance()) for n in range(20)]

    delivered = [i for i in ids if shop.settled(i).state == "success" and shop.deliveries(i)]
    assert 5 <= len(delivered) < len(ids)
    site.cleanup.close()
    shutil.rmtree(site.state / "worktrees")
    for run_id in delivered:
        fresh = site.root / "fresh" / run_id
        git(site.root, "clone", "-b", f"worktrain/{run_id}", str(site.workspace), str(fresh))
        assert subprocess.run(["bash", "-ec", CHECK], cwd=fresh).returncode == 0
