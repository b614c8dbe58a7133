"""The `source` block, as people write it, through `worktrain trigger`."""

import json
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from tests.support.forge import STRANGER
from tests.support.github import FakeGitHub
from tests.support.watching import Watching, forge_trigger
from workrail_actors.cli.worktrain import main

RECIPES = Path(__file__).parents[2] / "conf" / "recipes"
GITHUB = {"repo": "acme/shop", "token": "dummy-token", "events": "issues.opened"}


@pytest.fixture
def trigger(site, monkeypatch):
    monkeypatch.chdir(site.root)
    return lambda *arguments: CliRunner().invoke(main, ["trigger", *arguments], env=site.env)


@pytest.mark.parametrize("recipe", sorted(RECIPES.glob("*.yml")), ids=lambda path: path.stem)
def test_each_recipe_is_valid_without_a_warning(site, trigger, recipe):
    (site.home / "src" / "shop").mkdir(parents=True)
    (site.state / ".env").write_text(
        "".join(f"{name}_TOKEN=dummy-token\n" for name in ("GITHUB", "GITLAB", "GITEA"))
    )
    shutil.copytree(RECIPES / "workflows", site.state / "workflows", dirs_exist_ok=True)

    result = trigger("validate", "--config", str(recipe))

    assert result.exit_code == 0
    assert result.output.startswith("ok: ")


@pytest.mark.parametrize(
    ("provider", "source", "verdict", "words"),
    [
        ("github_issues_poll", None, "error", "needs a `source:` block"),
        ("github_issues_poll", {"repo": "https://github.com/a/b"}, "error", "Write owner/name"),
        ("github_issues_poll", {"token": "$UNSET"}, "error", "source.token: the variable UNSET"),
        ("github_issues_poll", {"token": None, "appId": 1}, "error", "both appId and privateKey"),
        ("github_issues_poll", {"privateKey": "none.pem"}, "error", "Give the .pem file"),
        ("github_issues_poll", {"events": "issues.labeled"}, "error", "labelFilter: worktrain"),
        ("github_issues_poll", {"reviewerLogin": "rita"}, "error", "no meaning for issues"),
        ("github_issues_poll", {"events": "comment, issue.opened"}, "warning", "'issues.opened'?"),
        ("github_issues_poll", {"labelFilter": "a,b"}, "warning", "write [a, b]"),
        (
            "github_issues_poll",
            {"labelFilter": "to do"},
            "warning",
            '["to do"], or else ["to", "do"]',
        ),
        (
            "github_issues_poll",
            {"notLabels": "on hold"},
            "warning",
            "notLabels: is read as 2 labels",
        ),
        ("github_issues_poll", {"projectId": 5}, "warning", "unknown key source.projectId"),
        ("github_issues_poll", {"baseUrl": "https://me:pw@ghe.test"}, "error", "no user, password"),
        ("github_issues_poll", {"mention": " "}, "error", "source.mention: is blank"),
        ("github_prs_poll", {}, "error", "Choose from pull_request.opened"),
        ("github_queue_poll", {}, "error", "Use github_issues_poll"),
        ("gitlab_pol", {}, "error", "Did you mean 'gitlab_poll'?"),
        ("generic", {}, "warning", "source is ignored"),
        ("schedule", {"cron": "61 * * * *"}, "error", "bad minute"),
        (
            "schedule",
            {"cron": "0 0 * * *", "timezone": "europe/berln"},
            "error",
            "'Europe/Berlin'?",
        ),
    ],
)
def test_a_mistake_in_a_source_gets_its_line_and_a_fix(
    site, trigger, provider, source, verdict, words
):
    site.trigger(provider=provider, source=None if source is None else GITHUB | source)

    result = trigger("validate")

    (line,) = [line for line in result.output.splitlines() if words in line]
    assert line.startswith(f"{verdict}: {site.triggers_file}:")
    assert result.exit_code == (verdict == "error")


def test_validate_gives_its_verdicts_as_json(site, trigger):
    site.trigger("good", gaol="Fix it")
    site.trigger("bad", workflowId="two-step")

    result = trigger("validate", "--json")

    report = json.loads(result.stdout)
    (error,), (warning,) = report["errors"], report["warnings"]
    assert (result.exit_code, report["triggers"]) == (1, ["good"])
    assert report["file"] == str(site.triggers_file)
    assert "'bad' is skipped" in error
    assert "Did you mean 'goal'?" in warning


def test_before_the_first_start_test_shows_the_filters_at_work_and_creates_nothing(site, trigger):
    with FakeGitHub() as github:
        github.open_issue("Plain\x1b[2J", age=300)
        github.open_issue("Marked", age=200, labels=["ai"])
        forge_trigger(site, github, events="labeled", labelFilter="ai")

        assert trigger("test", "watch").output.splitlines()[-2:] == [
            "  #2 Marked: passes",
            "  #1 Plain\\x1b[2J: it lacks the label 'ai' of labelFilter",
        ]
        assert not site.settings.database.exists()
        assert "has never run" in trigger("why", "watch").output
        assert "Did you mean 'watch'?" in trigger("why", "wach").output
        github.tokens.clear()
        assert "expired or revoked" in trigger("test", "watch").output


def test_why_answers_for_an_item_that_was_decided_on_an_old_one_and_an_unknown_one(site, trigger):
    github = site.cleanup.enter_context(FakeGitHub())
    github.open_issue(age=300)
    daemon = Watching(site, github)
    daemon.start()
    github.open_issue(by=STRANGER)
    daemon.poll()

    assert "from before the first start" in trigger("why", "watch", "1").output
    assert "has no write permission" in trigger("why", "watch", "2").output
    assert "#3 has not been seen" in trigger("why", "watch", "3").output
    assert trigger("why", "watch", "two").exit_code == 2


def test_why_also_tells_what_came_of_a_generic_triggers_webhooks(site, trigger):
    site.trigger(dispatchCondition={"payloadPath": "$.action", "equals": "go"})
    site.start_here()
    for action in "stop", "go", "go":
        site.post({"action": action}, headers={"Idempotency-Key": "one"})

    output = trigger("why", "hook").output

    reasons = [line.strip()[:21] for line in output.splitlines()[1::2]]
    assert reasons == ["dispatchCondition wan", "a webhook came", "a webhook repeated th"]
    assert "$.action to be 'go', not 'stop'" in output
