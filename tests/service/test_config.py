"""What is caught when the configuration is loaded, so that no run has to fail on it."""

import pytest

from workrail_actors.errors import UserError
from workrail_actors.service.config import check_reload, load_config


def load(site, **variables):
    return load_config(site.triggers_file, site.env | variables)


def test_a_value_that_looks_like_a_number_keeps_its_spelling(site):
    site.triggers_file.write_text(f"""
triggers:
  - id: 007
    provider: gitlab_poll
    workflowId: two-steps
    workspacePath: {site.workspace}
    hmacSecret: 0123456789
    maxQueueDepth: 1e2
    source: {{projectId: 12, token: dummy-token, events: comment, labelFilter: [1.10, 2027-01-02]}}
""")

    trigger = load(site).triggers["007"]

    assert trigger.hmac_secret.get_secret_value() == "0123456789"
    assert (trigger.source.label_filter, trigger.max_queue_depth) == (("1.10", "2027-01-02"), 100)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("```yaml\ntriggers:\n```", ":1: .*Markdown"),
        ("triggers:\n- id:\xa0a\n  goal: b", ":3: .*no-break space"),
        ("triggers:\n- checks:\n  - ! grep x f", ":3: .*Quote the value: - '! grep x f'"),
        ("triggers:\n- checks: ! grep x f", ":2: .*Quote the value: checks: '! grep x f'"),
    ],
)
def test_invalid_yaml_is_reported_with_its_cause(site, text, words):
    site.triggers_file.write_text(text, "utf-8")

    with pytest.raises(UserError, match=words):
        load(site)


def test_an_unusable_workspace_or_soul_file_skips_only_its_trigger(site):
    (site.root / "soul.md").write_text("café", "latin-1")
    site.trigger("good")
    site.trigger("long", workspacePath="/" + "x" * 5000)
    site.trigger("latin", soulFile=str(site.root / "soul.md"))

    config = load(site)

    assert list(config.triggers) == ["good"]
    assert "Save it as UTF-8" in config.warnings[-1]


def test_an_unreadable_default_soul_file_is_refused(site):
    (site.state / "daemon-soul.md").write_text("café", "latin-1")
    site.trigger()

    with pytest.raises(UserError, match=r"daemon-soul\.md: this is not UTF-8"):
        load(site)


@pytest.mark.parametrize(
    "name", ["WORKRAIL_TRIGGER_PORT", "WORKRAIL_CONSOLE_PORT", "WORKRAIL_DATA_DIR"]
)
def test_a_reload_refuses_a_setting_that_only_a_restart_can_apply(site, name):
    site.trigger()

    with pytest.raises(UserError, match=f"{name} has changed"):
        check_reload(load(site), load(site, **{name: "4000"}))


def test_the_tokens_of_workflow_repositories_count_as_secrets(site):
    site.trigger(workflowId=None)  # skipped, so that no workflow is looked up
    repos = '[{"repositoryUrl": "http://me:dummy%2Done@127.0.0.1/a", "authToken": "dummy-two"}]'

    config = load(site, WORKFLOW_GIT_REPOS=repos, GIT_CODE_TEST_TOKEN="dummy-three")

    assert {"dummy-one", "dummy-two", "dummy-three"} <= set(config.secrets)
