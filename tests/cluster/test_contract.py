"""`Workspace` behaves the same in the daemon and on a worker."""

import hashlib
import inspect
import json
from contextlib import suppress
from typing import get_type_hints

import pytest
from pydantic import TypeAdapter

from tests.support.images import picture
from tests.support.model import Hold, advance
from tests.support.repository import git
from workrail_actors.agent.run_workspace import RunWorkspace
from workrail_actors.cluster import messages
from workrail_actors.workspace.git.candidate import CommitRules
from workrail_actors.workspace.protocol import Workspace
from workrail_actors.workspace.sandbox.output import FILES_KEPT

RULES = CommitRules((), True, True, False, frozenset(), (), ())


class Opened:
    """The workspace of a real run, whose agent waits for the model meanwhile."""

    def __init__(self, run_workspace, record):
        self.run_workspace, self.workspace = run_workspace, run_workspace.workspace
        self.record = record

    def tool(self, name, timeout_s=60, **arguments):
        return self.workspace.call_tool(name, arguments, timeout_s)

    def shell(self, command):
        return self.workspace.run_command(command, 60).output

    def files(self, tree):
        return git(self.record, "ls-tree", "--name-only", tree).split()


@pytest.fixture(params=["local", "remote"])
def opened(request, shop, site, monkeypatch):
    keys = {}
    if request.param == "remote":
        request.getfixturevalue("cluster").add_worker()
        keys["runsOn"] = "any"
    shop.repo.push("main", {".gitignore": "*.o\n"})
    shop.on_webhooks(setup="echo made > setup.o", checks="true", **keys)
    made, init = [], RunWorkspace.__init__
    monkeypatch.setattr(RunWorkspace, "__init__", lambda *a: init(*a) or made.append(a[0]))
    site.start_here()
    run_id = site.submit("Wait", hold := Hold(advance()))
    hold.wait_until_reached()
    assert bool(made[-1].workspace.on_worker) == bool(keys)
    yield Opened(made[-1], shop.checkout(run_id).record_path)
    hold.release()


def test_tools_commands_and_material(opened):
    workspace = opened.workspace
    assert workspace.is_ready
    assert opened.shell("pwd; cat setup.o") == f"{workspace.path}\nmade\n"

    edit = {"filePath": "app.py", "old_string": "old", "new_string": "néw \0"}
    assert opened.tool("Write", filePath="app.py", content="unread").is_error
    assert "old" in opened.tool("Read", filePath="app.py").text
    assert "app.py" in workspace.seen_files
    assert not opened.tool("Edit", **edit).is_error
    assert opened.shell("od -An -c app.py").split() == ["n", "303", "251", "w", "\\0", "\\n"]

    assert opened.tool("Read", wrong=1).is_error
    assert opened.tool("Bash", command="seq 5000").text.endswith("4999\n5000\n")
    assert opened.tool("Bash", command="sleep 600", timeout_s=1).is_error
    failed = workspace.run_command("echo why >&2; exit 3", 60)
    assert (failed.exit_code, failed.output, failed.used_stderr) == (3, "why\n", True)
    assert workspace.run_command("sleep 600", 0.2).timed_out

    note = workspace.put_material("note.txt", "é" * 20_000)
    assert opened.shell(f"wc -c < {note}; (echo > {note}) 2>/dev/null || echo no") == "40000\nno\n"
    image = workspace.put_material("image.png", picture())
    for _ in range(FILES_KEPT):  # saved outputs make room for later ones, and material does not
        opened.shell("seq 9000")
    assert len(opened.tool("Read", filePath=str(image)).images) == 1


def test_checkpoints_snapshots_and_trials(opened):
    workspace = opened.workspace
    opened.tool("Bash", command="echo new > early.py; touch own.o")
    opened.shell("touch by-the-host")

    workspace.checkpoint("Step")
    assert opened.files("refs/heads/checkpoint") == [".gitignore", "app.py", "early.py"]
    opened.tool("Bash", command="mv early.py new.py")
    tree = workspace.snapshot(RULES)

    assert opened.files("refs/heads/checkpoint") == opened.files(tree)
    assert opened.files(tree) == [".gitignore", "app.py", "new.py"]
    assert workspace.files_left_out() == ["by-the-host", "own.o"]
    assert workspace.has_environment()
    start, listed = opened.run_workspace.start_revision(), None
    with suppress(ZeroDivisionError), workspace.trial(start):
        listed = opened.shell("ls")
        raise ZeroDivisionError
    assert listed == "app.py\nsetup.o\n"
    revision = opened.run_workspace.commit(tree, "Notes", merges=False)
    with workspace.trial(revision) as resumed:
        assert (resumed, opened.shell("ls")) == (False, "app.py\nnew.py\nsetup.o\n")
        opened.shell("echo changed > app.py")
        assert workspace.rewritten_by_setup() == ["app.py"]
    workspace.release_trial()
    assert opened.shell("cat app.py own.o") == "old\n"

    assert not workspace.has_stash()
    opened.tool("Bash", command="git stash -u")
    assert workspace.has_stash()
    opened.tool("Bash", command="mkdir inner && cd inner && git init -q && touch file")
    assert "inner" in workspace.snapshot(RULES).reason


def test_setup_can_begin_again_and_says_whether_work_was_lost(opened):
    workspace, start = opened.workspace, opened.run_workspace.start_revision().commit
    opened.tool("Bash", command="touch saved.py")
    workspace.checkpoint("Step")
    opened.tool("Bash", command="touch unsaved.py")

    assert workspace.begin_setup(start)
    options = {"trusted": False, "for_proof": False, "reuse_venvs": True}
    with workspace.setting_up(start, ["other"], **options) as found:
        assert found == "clean"
        workspace.run_command("touch other.o", 60, setup=True)
    workspace.finish_setup(start, setup_ran=True)

    assert opened.shell("ls") == "app.py\nother.o\nsaved.py\n"


def test_the_version_is_raised_with_any_change_to_the_messages():
    kinds = [messages.Offer, messages.Envelope, messages.Call, messages.Reply, messages.Open]
    kinds += [messages.Opened, messages.Saved, messages.History, CommitRules]
    methods = inspect.getmembers(Workspace, inspect.isfunction)
    shapes = [TypeAdapter(kind).json_schema() for kind in kinds]
    shapes += [[name, [*get_type_hints(f)]] for name, f in methods if not name.startswith("_")]
    text = json.dumps(without_descriptions(shapes), sort_keys=True)

    assert (messages.VERSION, hashlib.sha256(text.encode()).hexdigest()[:12]) == (2, "422bb31b382f")


def without_descriptions(value):
    if isinstance(value, dict):
        return {k: without_descriptions(v) for k, v in value.items() if k != "description"}
    return [*map(without_descriptions, value)] if isinstance(value, list) else value
