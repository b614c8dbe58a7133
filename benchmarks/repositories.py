"""Benchmarks of polling many repositories, and of working in a large one."""

import os
import shutil
import signal
import time
from contextlib import closing
from dataclasses import replace

from benchmarks.daemon import dispatch
from benchmarks.measurements import (
    Figure,
    all_ended,
    cpu_s,
    median_ms,
    ms,
    settle,
    start_warm,
    timed,
)
from tests.support.github import FakeGitHub
from tests.support.history import open_db
from tests.support.model import bash, results
from tests.support.repository import git
from tests.support.shop import Shop, hand_off
from tests.support.waiting import eventually
from tests.support.watching import forge_trigger
from tests.support.writable_forges import WritableGitHub
from workrail_actors.clock import DAY_S
from workrail_actors.demo.model import call
from workrail_actors.git import Git, Remote
from workrail_actors.store import progress, pulls, trigger_state
from workrail_actors.workspace.git.clone import CloneSpec, RunClone
from workrail_actors.workspace.git.mirror import Mirror
from workrail_actors.workspace.git.upstream import Upstream

POLLERS, POLL_INTERVAL_S = 200, 60
PULLS, FILES = 500, 50_000
THINKS_S = 5  # meanwhile, the host writes the first trial's files
# 200 new files of 100 lines.
CHANGE = "mkdir new; seq -f 'value_%g = 1' 20000 | split -l 100 - new/"
# 900 packages of 20 files, unless they are there.
INSTALL = """test -d node_modules || for package in node_modules/{1..900}; do
  mkdir -p $package; head -c 455000 /dev/zero | split -b 22750 - $package/
done"""


def _polled(site, trigger_id):
    watch = site.query(trigger_state.load, trigger_id)
    assert not (watch and watch.error), watch.error
    return watch and watch.polled_at


def pollers(site):
    forge = site.cleanup.enter_context(FakeGitHub())
    for _ in range(30):
        forge.open_issue(age=3600)
    names = [f"watch-{number}" for number in range(POLLERS)]
    for name in names:
        forge_trigger(site, forge, name, pollIntervalSeconds=POLL_INTERVAL_S)
    pid = site.start().pid
    for name in names:
        eventually(lambda name=name: _polled(site, name))
    settle(pid)
    began, cpu, quota = time.time(), cpu_s(pid), forge.remaining
    time.sleep(POLL_INTERVAL_S)
    for name in names:
        eventually(lambda name=name: _polled(site, name) > began)
    share = (cpu_s(pid) - cpu) / POLL_INTERVAL_S
    yield Figure("200 idle pollers: CPU", f"{share:.1%} of a core", "2%")
    yield Figure("200 idle pollers: quota used", str(quota - forge.remaining), "0")


def poll(site):
    """A trigger's first poll, which reads every open item."""
    site.trigger()
    pid, costs = start_warm(site), {}
    for count in 0, 1000, 5000:  # the first pays for the imports
        forge = site.cleanup.enter_context(FakeGitHub())
        for _ in range(count):
            forge.open_issue(age=3600)
        site.triggers.clear()
        forge_trigger(site, forge, name := f"watch-{count}")
        before = cpu_s(pid)
        site.process.send_signal(signal.SIGHUP)
        eventually(lambda name=name: _polled(site, name))
        costs[count] = f"{ms(cpu_s(pid) - before)}, {len(forge.calls)} requests"
    for count in 1000, 5000:
        yield Figure(f"A poll of {count:,} open items: CPU", costs[count], "linear")


def watch(site):
    """Idle pull requests, each with passing CI, as copies of one that a run has opened."""
    forge = site.cleanup.enter_context(WritableGitHub())
    shop = Shop(site, forge)
    shop.on_issues()
    site.start()
    eventually(lambda: _polled(site, "issues"))
    _, run_id = shop.label(bash("echo new > app.py"), hand_off())
    shop.settled(run_id)
    site.stop()
    real = site.query(pulls.of_run, run_id)
    forge.report_ci(real.branch, "test", "success")
    jobs, head = [*forge.jobs.values()], shop.repo.tip(real.branch)
    forge.jobs_at = lambda ref: jobs  # spares the stand-in a git command for each request
    with closing(open_db(site)) as db:
        for _ in range(PULLS - 1):
            number = forge.open_pull(body="Why and how. " * 1500, age=DAY_S).number
            item = real.item.removesuffix(str(real.number)) + str(number)
            pulls.add_pull(db, replace(real, item=item, number=number, head=head))
    site.triggers["issues"]["source"]["pollIntervalSeconds"] = POLL_INTERVAL_S
    site.trigger("issues", **site.triggers["issues"])
    pid = site.start().pid
    while not forge.called("GET", f"/pulls/{number}/reviews"):
        time.sleep(1)
    settle(pid)
    cpu, quota, asked = cpu_s(pid), forge.remaining, len(forge.calls)
    time.sleep(POLL_INTERVAL_S)
    settle(pid)
    assert len(forge.calls) > asked + 2 and not site.events("poll_failed")  # noqa: PT018
    share = (cpu_s(pid) - cpu) / POLL_INTERVAL_S
    yield Figure("500 idle pull requests: CPU", f"{share:.1%} of a core", "2%")
    used = f"{quota - forge.remaining}, in {len(forge.calls) - asked:,} requests"
    yield Figure("500 idle pull requests: quota used in a minute", used, "0")


def _fill(folder, count):
    files = "".join(
        f"M 644 inline src/{n // 100}/{n}.py\ndata <<END\nvalue = {n}\nEND\n" for n in range(count)
    )
    commit = "commit refs/heads/main\ncommitter Maria <maria@example.invalid> 0 +0000\ndata 0\n"
    git(folder, "init", "--initial-branch=main")
    git(folder, "fast-import", input=(commit + files).encode())


def _make_clone(mirror, folder):
    """What the daemon does for a new run, from asking the remote to a folder that is ready."""
    branch = mirror.default_branch()
    base = mirror.fetch_branch(branch, is_base=True)
    source = mirror.fetch_source(folder.name, base, base)
    spec = CloneSpec(folder, folder.with_suffix(".git"), source, branch, base, base, "run")
    made = RunClone(spec, mirror.git)
    made.record.create(base)
    made.create(base)
    made.finish_setup(base, setup_ran=False)


def _wall_and_cpu(action, *arguments):
    """The seconds that an action takes, and those of CPU, with its child processes."""
    before = sum(os.times()[:4])
    return timed(action, *arguments), sum(os.times()[:4]) - before


def clone(site):
    """Making a run's clone from a fetched mirror, in turns with `git worktree add`."""
    _fill(site.workspace, FILES)
    upstream = Upstream(Git.for_user(site.root, site.settings), Remote(str(site.workspace)))
    mirror = Mirror(upstream, site.root / "mirrors")
    mirror.fetch_branch("main", is_base=True)
    ours, gits = [], []
    for number in range(5):
        plain = str(site.root / f"plain-{number}")
        gits.append(_wall_and_cpu(git, site.workspace, "worktree", "add", plain))
        ours.append(_wall_and_cpu(_make_clone, mirror, site.root / f"run-{number}"))
    for column, name in enumerate(["time", "CPU"]):
        our, their = (min(row[column] for row in rows) for rows in (ours, gits))
        measured = f"{ms(our)}: {our / their:.2f} times git's {ms(their)}"
        yield Figure(f"50,000 files: making a clone, best {name}", measured, "1.3 times")


def small(site):
    """`dispatch`, for a run that gets a clone."""
    _fill(site.workspace, 10)
    for figure in dispatch(site):
        yield Figure("10 files: webhook to model request, in a new clone", figure.measured)


def worktree(site):
    _fill(site.workspace, FILES)
    plain = site.root / "plain"
    checking_out = timed(git, site.workspace, "worktree", "add", str(plain))

    site.trigger(workflowId=site.workflow("one-step", "Do it."), autoCommit=True)
    start_warm(site)
    site.finish("Fetch the mirror")
    settle(site.process.pid)
    site.model.asked.clear()
    began = time.time()
    run_id = site.submit("Change much", bash(CHANGE), hand_off())
    eventually(lambda: all_ended(site))
    run = site.ended(run_id)
    changed = git(site.workspace, "diff", "--shortstat", "main", f"worktrain/{run_id}")
    assert "20000 insertions" in changed

    shutil.copytree(site.state / "worktrees" / run_id / "new", plain / "new")
    commands = ["add", "."], ["diff", "--cached"], ["commit", "--message", "Change"]
    committing = sum(timed(git, plain, *command) for command in commands)
    yield Figure(
        "50,000 files: webhook to model request",
        ms(site.model.asked[0] - began),
        f"near git's {ms(checking_out)}",
    )
    yield Figure(
        "50,000 files: a 20,000-line change, to its commit",
        ms(run.ended_at - site.model.answered[-1]),
        f"near git's {ms(committing)}",
    )


def _proof(site, name, work, trials, thinks_s, target="", **keys):
    """From the last submission to the commit, with commands that take no time."""
    site.trigger(workflowId=site.workflow("one-step", "Do it."), autoCommit=True, **keys)
    pid, before = start_warm(site), []

    def submit(request):
        time.sleep(thinks_s)
        before.append(cpu_s(pid, children=True))
        return hand_off(commitType="feat")

    run_id = site.submit(name, bash(work), submit)
    while not all_ended(site):
        pass
    run, cpu = site.ended(run_id), cpu_s(pid, children=True) - before[0]
    assert run.state == "success", run.detail
    sources = [check.source for check in site.query(progress.checks, run_id)]
    assert [source for source in sources if not source.endswith("setup")] == trials
    return Figure(name, f"{ms(run.ended_at - site.model.answered[-1])}; CPU {ms(cpu)}", target)


def proof(site):
    _fill(site.workspace, FILES)
    work = "echo 'value = 0' > src/0/1.py"
    for thinks_s in THINKS_S, 0:
        name = f"50,000 files: the host's share of a proof, after {thinks_s} s of the model's time"
        yield _proof(site, name, work, ["checks"], thinks_s, "2,000 ms", checks="true")
        eventually(lambda: not any((site.state / "runs").iterdir()))
        site.stop()


def environment(site):
    """The longest proof, of a fix that also changes an old test, over a large environment."""
    _fill(site.workspace, 100)
    git(site.workspace, "reset", "--hard")
    (site.workspace / "test_value.sh").write_text("grep -q 1 src/0/1.py\n")
    git(site.workspace, "add", ".")
    git(site.workspace, "commit", "--message", "Add a test")
    name = "18,000 installed files of 390 MB: the host's share of a proof with four trials"
    trials = ["checks", "new_tests", "base", "old_tests"]
    work = "sed -i 's/ 1/ 2/' src/0/1.py test_value.sh"
    yield _proof(site, name, work, trials, THINKS_S, setup=INSTALL, checks="sh test_value.sh")


def reads(site):
    """Eight calls in one reply, and the same in a reply each."""
    for number in range(2000):
        (folder := site.workspace / f"part-{number % 8}").mkdir(exist_ok=True)
        (folder / f"{number}.py").write_text(f"value_{number} = 1\n" * 300)
    site.trigger()
    pid, model = start_warm(site), site.model

    def measure(*replies):
        model.forget_times()
        cpu = cpu_s(pid)
        run_id = site.submit("Look", *replies)
        eventually(lambda: all_ended(site))
        assert site.run(run_id).state == "success"
        assert not any(result.get("is_error") for result in results(model.last("Look")))
        return sum(model.gaps()[: len(replies)]), cpu_s(pid) - cpu

    kinds = {
        "reads": lambda n: call("Read", filePath=f"part-{n}/{n}.py"),
        "searches of 2,000 files": lambda n: call("Grep", pattern=f"value_{n}00 = [0-9]"),
    }
    for name, move in kinds.items():
        together = [measure([*map(move, range(8))]) for _ in range(5)]
        apart = [measure(*map(move, range(8))) for _ in range(5)]
        for column, what in enumerate(["host time", "the run's CPU"]):
            measured = "; ".join(median_ms(r[column] for r in rows) for rows in (together, apart))
            yield Figure(f"8 {name}, in one reply; in eight: {what}", measured)
