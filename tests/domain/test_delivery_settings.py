import subprocess

import pytest

from tests.support.repository import git
from workrail_actors.domain.delivery_settings import PullRequestOptions, is_branch_name
from workrail_actors.settings import Settings
from workrail_actors.triggers.file import load_triggers


def load(tmp_path, keys):
    path = tmp_path / "triggers.yml"
    path.write_text(
        f"triggers:\n- {{id: t, provider: generic, workflowId: w, workspacePath: ., {keys}}}"
    )
    settings = Settings(tmp_path, {"HOOK": "https://slack.invalid/dummy-path"})
    return load_triggers(path, settings, lambda *_: None)


@pytest.mark.parametrize(
    ("keys", "advice"),
    [
        ("autoCommit: true, branchStrategy: none", "Write branchStrategy: worktree"),
        ("autoOpenPR: true, branchStrategy: read-only", "Write branchStrategy: worktree"),
        ("autoOpenPR: true, autoCommit: false", "Remove autoCommit: false"),
        ("baseBranch: -x", "cannot be a git branch"),
        ("branchPrefix: a b/", "no git branch can start with"),
        ("delivery: {kind: reveiw}", "Did you mean 'review'"),
        ("delivery: {kind: slack_webhook}", "Add url:"),
        ("delivery: {kind: slack_webhook, url: general}", "must be a URL"),
        ("callbackUrl: example.org", "must be a URL"),
    ],
)
def test_keys_that_cannot_work_skip_the_trigger_with_the_fix(tmp_path, keys, advice):
    file = load(tmp_path, keys)

    assert not file.triggers
    assert advice in file.problems[0].message


def test_a_pull_request_with_no_token_to_open_it_draws_a_warning(tmp_path):
    file = load(tmp_path, "autoOpenPR: true")

    assert file.triggers["t"].strategy(None) == "worktree"
    assert "needs a forge's token" in file.problems[0].message


@pytest.mark.parametrize(
    "kinds", ["[cli_inbox, slack_webhook, cli_inbox]", "'cli_inbox, slack_webhook callback_url'"]
)
def test_kinds_are_a_list_or_words_and_a_stored_run_holds_no_secret(tmp_path, kinds):
    trigger = load(tmp_path, f"delivery: {{kind: {kinds}, url: $HOOK}}").triggers["t"]

    assert trigger.delivery_kinds == ["cli_inbox", "slack_webhook"]
    assert "dummy-path" not in trigger.run_settings.model_dump_json()


def test_a_branch_name_is_judged_as_git_judges_it():
    names = (
        "main a/b é a.b a@b a..b a/.b a.lock a.lock/b a//b /a a/ a. a:b a* a^ a~1 a@{1} a\\b a[ -x"
    )
    for name in [*names.split(), "a b", "a\nb", ""]:
        by_git = subprocess.run(
            ["git", "check-ref-format", "--branch", name], capture_output=True, cwd="/"
        )
        assert is_branch_name(name) == (by_git.returncode == 0), name


def test_reviewers_false_is_not_taken_for_a_login():
    with pytest.raises(ValueError, match=r"Write \[\] for nobody"):
        PullRequestOptions.model_validate({"reviewers": False})


@pytest.mark.parametrize(
    ("keys", "warnings"),
    [("", 0), ("autoCommit: true", 0), ("autoCommit: false", 1), ("branchStrategy: none", 1)],
)
def test_commit_options_draw_a_warning_only_if_nothing_is_committed(tmp_path, keys, warnings):
    git(tmp_path, "init")
    git(tmp_path, "commit", "--allow-empty", "--message", "Start")

    file = load(tmp_path, f"commit: {{signOff: true}}, {keys}")

    assert ["has no effect" in problem.message for problem in file.problems] == [True] * warnings
