import pytest

from workrail_actors.polling.decisions import mentions


@pytest.mark.parametrize(
    "body",
    [
        "@worktrain",
        "Thanks, @WorkTrain.",
        "> a quotation\r\n\r\n- **@worktrain** fix `this`",
        "(@worktrain)",
    ],
)
def test_a_comment_that_addresses_us_is_a_mention(body):
    assert mentions(body, "@worktrain")


@pytest.mark.parametrize(
    "body",
    [
        "@worktrain-staging, @worktrains and @worktrain/team",
        "me@worktrain or @worktrain.example",
        "> @worktrain fix it\n\nI disagree.",
        "Write `@worktrain`, or\n```\n@worktrain\n```",
        "Hello <!-- @worktrain -->",
    ],
)
def test_a_comment_that_only_holds_the_name_is_not(body):
    assert not mentions(body, "@worktrain")
