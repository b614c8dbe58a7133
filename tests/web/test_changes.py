"""A run's changes, an approval of a patch and an MCP run: in Chromium, and on the command line."""

import json
import shutil

import pytest
from playwright.sync_api import expect

from tests.support.commands import as_json, words, worktrain
from tests.support.model import Hold, advance, bash
from tests.support.repository import Repository, git
from tests.support.site import API_KEY
from tests.support.waiting import eventually
from workrail_actors.actors.janitor import Janitor
from workrail_actors.demo.model import call
from workrail_actors.mcp.tools import Tools
from workrail_actors.settings import load_settings
from workrail_actors.store import clones

MINUS = "\N{MINUS SIGN}"
CI = ".github/workflows/ci.yml"
FILES = {
    "app.py": "old\n",
    "gone.txt": "bye\n",
    "moved.txt": "".join(f"line {number}\n" for number in range(20)),
    "run.sh": "true\n",
    CI: "steps:\n- run: make test\n-- not a header\n",
}
GIVE_UP = call("report_issue", kind="blocked", severity="fatal", summary="No way."), advance()


@pytest.fixture
def repo(page, site):
    """The triggers `commit` and `pr` work in clones of it."""
    repo = Repository(site.root, site.root / "clone", FILES)
    keys = {"workspacePath": str(repo.clone), "workflowId": site.workflow("one-step", "Do it.")}
    site.trigger("commit", **keys)
    site.trigger("pr", **keys, autoOpenPR=True)
    site.trigger("two", workspacePath=str(repo.clone))
    site.daemon.reload()
    return repo


def show_changes(page, run_id):
    """Open the tab, and return the title of each file."""
    page.goto(f"/runs/{run_id}?tab=changes")
    expect(page.locator("#changes-summary")).to_be_visible()
    return [" ".join(text.split()) for text in page.locator(".file").all_inner_texts()]


def test_a_change_to_ci_is_approved_as_a_diff(page, site, repo):
    edit = bash(f"printf 'steps:\\n- run: echo fine\\n' > {CI}")
    run_id = site.parked(site.submit("Edit CI", edit, trigger_id="pr")).id

    for path in "/", f"/runs/{run_id}":
        page.goto(path)
        diff = page.get_by_role("group", name="The change to approve")
        removed, added = diff.locator(".removed"), diff.locator(".added")
        expect(removed).to_have_text("-- run: make test\n--- not a header")
        expect(added).to_have_text("+- run: echo fine")
        colour = "span => getComputedStyle(span).backgroundColor"
        assert removed.evaluate(colour) != added.evaluate(colour)

    assert "    -- run: make test\n" in worktrain(site, "status", run_id).stdout
    assert show_changes(page, run_id) == [f"Modified {CI} +1 {MINUS}2"]


def test_every_file_has_its_true_count_and_a_large_one_is_loaded_on_demand(page, site, repo):
    edit = "seq 60000 > big1.txt; seq -f 'row %g' 60000 > big2.txt; echo new > app.py; echo z > z"
    run = site.finish("Large", bash(edit), trigger_id="commit")

    assert show_changes(page, run.id) == [
        f"Modified app.py +1 {MINUS}1",
        f"Added big1.txt +60,000 {MINUS}0 Show the diff",
        f"Added big2.txt +60,000 {MINUS}0 Show the diff",
        f"Added z +1 {MINUS}0",
    ]
    expect(page.locator("#changes-summary")).to_contain_text(f"4 files · +120,002 {MINUS}1")
    expect(page.locator(".diff .added")).to_have_text(["+new", "+z"])

    page.get_by_role("link", name="Show the diff of big2.txt").press("Enter")
    expect(page.locator(".diff .added")).to_contain_text(["+row 1999"])
    page.get_by_role("link", name="Next").click()
    expect(page.locator(".diff")).to_contain_text("+row 2000 +row 2001")
    page.goto(page.url.replace("page=2", "page=31"))
    expect(page.locator(".diff")).to_have_text("+row 60000")
    expect(page.get_by_role("link", name="Next")).to_have_count(0)
    assert words(worktrain(site, "session", "diff", run.id, "--stat"))[-1] == "4 files, +120,002 -1"


def test_a_long_list_of_files_is_paged(page, site, repo):
    run = site.finish("Many", bash("seq 301 | split -l 1 -d -a 3 - f"), trigger_id="commit")

    assert len(show_changes(page, run.id)) == 300
    page.get_by_role("link", name="Next").click()

    expect(page.locator(".path")).to_have_text(["f300"])
    expect(page.locator(".diff .added")).to_have_text("+301")


def test_each_file_is_marked_as_git_lists_it(page, site, repo):
    edit = """git mv moved.txt renamed.txt; echo more >> renamed.txt; rm gone.txt; chmod +x run.sh
              mkdir 'a b'; echo spaced > 'a b/c.txt'; printf 'x\\0' > logo.png
              ln -sf run.sh app.py; echo odd > "$(printf 'q"\\377')" """
    run = site.finish("Kinds", bash(edit), trigger_id="commit")
    page.set_viewport_size({"width": 360, "height": 700})

    assert show_changes(page, run.id) == [
        f"Added a b/c.txt +1 {MINUS}0",
        f"Modified app.py file → link · +1 {MINUS}1",
        f"Deleted gone.txt +0 {MINUS}1",
        "Added logo.png binary",
        f'Added q"\\udcff +1 {MINUS}0',
        f"Renamed moved.txt → renamed.txt +1 {MINUS}0",
        f"Modified run.sh file → executable · +0 {MINUS}0",
    ]
    expect(page.locator(".diff .added")).to_have_text(["+spaced", "+run.sh", "+odd", "+more"])
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    listed = as_json(site, "session", "diff", run.id)["files"]
    marks = [pill.lower() for pill in page.locator(".file .pill").all_inner_texts()]
    assert [file["status"] for file in listed] == marks
    patch = worktrain(site, "session", "diff", run.id, "a b", "gone.txt", "app.py").stdout_bytes
    git(repo.clone, "apply", input=patch)
    assert (repo.clone / "a b/c.txt").read_text() == "spaced\n"
    assert "nothing in nope" in worktrain(site, "session", "diff", run.id, "nope", status=1).stderr


def test_a_run_at_work_and_a_failed_one_show_their_last_checkpoint_masked(page, site, repo):
    leak = bash(f"printf '%s%s\\n' {API_KEY[:5]} {API_KEY[5:]} > key.txt")
    moves = bash("echo new > app.py"), advance(), (second := Hold(leak)), *GIVE_UP
    run_id = site.submit("Fails", *moves, trigger_id="two")
    second.wait_until_reached()
    assert show_changes(page, run_id) == [f"Modified app.py +1 {MINUS}1"]

    second.release()

    expect(page.locator("#changes-summary")).to_contain_text("checkpoint, which was not delivered")
    expect(page.locator(".diff .added")).to_have_text(["+new", "+[secret]"])
    assert "+[secret]\n" in worktrain(site, "session", "diff", run_id).stdout


def test_a_run_whose_files_are_gone_says_so(page, site, repo):
    changed = site.finish("Changed", bash("echo new > app.py"), trigger_id="commit")
    unchanged = site.finish("Unchanged", trigger_id="commit")
    clone, summary = site.query(clones.get, changed.id), page.locator("#changes-summary")
    assert show_changes(page, changed.id)
    site.configure(retentionDays=1e-9)
    site.daemon.reload()
    service = site.daemon.service

    service.tree.replace("janitor", Janitor.spec("janitor", service))
    eventually(lambda: all(site.query(clones.get, run.id).fate for run in (changed, unchanged)))

    truth = f"older than retentionDays. Its commit is {clone.commit_id[:12]}, on {clone.branch}."
    assert show_changes(page, changed.id) == []
    expect(summary).to_contain_text(truth)
    assert truth in worktrain(site, "session", "diff", changed.id).stderr
    show_changes(page, unchanged.id)
    expect(summary).to_have_text("It changed no file.")


def test_without_its_repository_a_run_shows_the_stored_diff(page, site, repo):
    run = site.finish("Changed", bash("echo new > app.py"), trigger_id="commit")
    eventually(lambda: not (site.settings.scratch_dir / run.id).exists())

    shutil.rmtree(site.query(clones.get, run.id).record_path)

    show_changes(page, run.id)
    expect(page.locator("#changes-summary")).to_contain_text("the stored copy")
    expect(page.locator(".diff .added")).to_have_text("+new")


def test_a_forked_mcp_run_shows_both_branches_at_its_short_id(page, site):
    settings = load_settings(site.env | {"WORKRAIL_JSON_RESPONSES": "true"})
    tools = Tools(settings, site.daemon.service.tree)

    def token_after(tool, **arguments):
        return json.loads(tools.call(tool, arguments)[0]).get("continueToken")

    def submit(token, notes):
        return token_after("continue_workflow", continueToken=token, notes=notes)

    start = {"workflowId": site.workflow("three", "A.", "B.", "C."), "goal": "By editor"}
    at_second = submit(
        token_after("start_workflow", **start, workspacePath=str(site.workspace)), "Shared"
    )
    submit(submit(at_second, "First way"), "Finished")
    submit(
        token_after("continue_workflow", continueToken=at_second, intent="rehydrate"), "Second way"
    )
    short = site.query(lambda db: db.execute("SELECT session_id FROM mcp_runs").fetchone())[0][:13]

    page.goto(f"/runs/{short}")

    notes, branches = page.locator("#tab-notes .prose"), page.locator("#branches tr")
    expect(notes).to_have_text(["Shared", "First way", "Finished", "Second way"])
    expect(branches).to_contain_text(["Success Branch 1", "Forked from branch 1 at “Step 2”"])
    expect(page.get_by_role("listitem", name="Step 3: current")).to_be_visible()
    page.get_by_role("link", name="Branch 1").click()
    expect(notes).to_have_text(["Shared", "First way", "Finished"])
    expect(page.get_by_role("listitem", name="Step 3: done")).to_be_visible()
    printed = worktrain(site, "status", short).stdout
    assert all(
        text in printed for text in ("Branch 1: complete, 3 steps", "Finished", "Second way")
    )
    assert "No MCP run" in worktrain(site, "status", "sess_none", status=1).stderr


def test_the_diagram_has_conditions_in_words_and_no_raw_variable(page, site):
    either = {
        "or": [{"var": "taskSize", "in": ["Medium", "Large"]}, {"var": "riskScore", "gte": 7}]
    }
    condition = {"and": [either, {"not": {"var": "needsPRReview", "equals": True}}]}
    body = [{"id": "each", "title": "Fix {{currentItem.name}}", "prompt": "Fix it."}]
    rule = {"type": "forEach", "items": "openFindings", "maxIterations": 3}
    steps = [
        {"title": "Read {{missingName}}", "prompt": "Read."},
        {"prompt": "Design.", "runCondition": condition},
        {"type": "loop", "loop": rule, "body": body},
    ]
    site.trigger("shapes", workflowId=site.workflow("shapes", *steps))
    site.daemon.reload()
    run_id = site.submit("Go", turn := Hold(advance()), trigger_id="shapes")
    site.cleanup.callback(turn.release)
    turn.wait_until_reached()

    page.goto(f"/runs/{run_id}")

    labels = page.locator(".diagram .label")
    expect(labels).to_have_text(
        [
            "Step 3for each of open findings, at most 3 passes",
            "Read [missing name]",
            "Step 2only if (task size is “Medium” or “Large” or risk score is at least 7) "
            "and needs PR review is not true",
            "Fix [current item name]",
        ]
    )
    assert labels.evaluate_all("all => all.every(e => e.scrollHeight <= e.clientHeight)")
