"""`worktrain session diff`. tests/web/test_changes.py compares it with the console."""

from tests.support.commands import worktrain
from tests.support.model import bash
from tests.support.repository import Repository


def test_the_secrets_of_the_daemons_triggers_are_masked_from_any_folder(site):
    repo = Repository(site.root, site.root / "clone", {"app.py": "old\n"})
    (folder := site.root / "elsewhere").mkdir()
    site.triggers_file = folder / "triggers.yml"
    site.env["HOOK_SECRET"] = "dummy-hook-secret"
    site.trigger("signed", hmacSecret="$HOOK_SECRET")
    site.trigger(workspacePath=str(repo.clone), branchStrategy="worktree")
    site.start_here()
    run = site.finish("Leak", bash("printf '%s%s\\n' dummy-hook -secret > key.txt"))

    assert "+[secret]\n" in worktrain(site, "session", "diff", run.id).stdout

    site.triggers_file.write_text("triggers: [")
    assert "are not masked" in worktrain(site, "session", "diff", run.id).stderr
