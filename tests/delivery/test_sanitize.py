import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from workrail_actors.delivery.sanitize import sanitize, sanitize_line, sanitize_plain
from workrail_actors.forges.markers import marked_run, marker

PIECES = ["/close", "/", "\r", "\n", " ", "@", "all", "fixes", "#7", "```", "~~~~", "x", "\u202e"]


@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join), st.integers(1, 60))
def test_no_text_and_no_cut_of_it_gives_an_order_or_hides_what_follows(text, limit):
    posted = sanitize(text, limit)

    assert "\r" not in posted
    assert not re.search(r"\bfixes\s+#7", posted)
    prose = re.sub("(?s)<code.*?</code>", "<code>", MarkdownIt().render(posted))
    assert not re.search(r"^(<p>)?\s*/close\s*(</p>)?$|(?<!\w)@all", prose, re.MULTILINE)
    assert MarkdownIt().render(f"{posted}\n\nThe host's.").endswith("<p>The host's.</p>\n")


@pytest.mark.parametrize(
    "text",
    [
        "Closes #7",
        "resolved: acme/other#7",
        "**Fixes** [#7](x)",
        "fix GH-7",
        "Implements issue #7",
        "closing https://gitlab.com/acme/shop/-/issues/7",
        "Fixes #1, #7",
        "Fixes #1 and #7",
        "Fixes #17",
    ],
)
def test_a_closing_keyword_is_separated_from_another_issue(text):
    assert " ref " in sanitize(text, 1000, may_close=1)


@pytest.mark.parametrize(
    "text",
    [
        "Fixes #1.",
        "Fix #1: it breaks",
        "fix(orders): see #7",
        "The prefix #7 is mail to maria@example.org",
        "```c\n// note\n/* note */\n/usr/bin/env\n```",
    ],
)
def test_ordinary_text_is_left_as_it_is(text):
    assert sanitize(text, 1000, may_close=1) == text


@pytest.mark.parametrize("at", ["@", "_@", "&#64;", "&#x040;", "&commat;"])
def test_no_spelling_of_a_mention_reaches_a_team(at):
    assert "@acme" not in MarkdownIt().render(sanitize(f"cc {at}acme/everyone", 1000))


def test_the_model_cannot_write_a_marker():
    assert marked_run(sanitize(marker("other-run", "status"), 1000)) is None


@pytest.mark.parametrize(
    "text",
    [
        "Use `@property`, as ``@a`b`` does. See https://example.org/@maria/post, or @ and @@ -1.",
        "```suggestion\n@property\n/close\n<!-- a note -->\n# fixes #7\n```",
        "- So:\n\n  ~~~\n  @property\n  /tmp\n  ~~~\n\n| a |\n|---|\n| `@b` |",
    ],
)
def test_code_and_links_in_a_comment_are_left_as_they_are(text):
    assert sanitize(text, 1000, is_comment=True) == text


@pytest.mark.parametrize(
    "text",
    [
        "\\`@all`",
        "`a\n\n@all`",
        "<div>\n`@all`",
        "[a](`) @all `b`",
        "https://example.org/`a @all `",
        "| a | b |\n|---|---|\n| `a | @all` |",
        ">>>\n```\n>>>\n@all",
        "a[^1]\n\n[^1]: b c\n\n    @all",
        "<?\n```\n?>\n```\n@all",
        "@<!-- -->all",
    ],
)
def test_what_only_looks_like_code_mentions_nobody(text):
    assert "@all" not in sanitize(text, 1000)


def test_what_a_forge_acts_on_even_in_code_is_disabled_there():
    assert sanitize("~~~\n/close\n~~~\n`fixes #7`", 99) == "~~~\n\u200b/close\n~~~\n`fixes ref #7`"
    assert marked_run(sanitize(f"```\n{marker('other-run', 'status')}\n```", 99)) is None


def test_a_commit_message_gets_no_invisible_character():
    assert (
        sanitize_plain("Use @property\n/tmp\nFixes #7", 99) == "Use @property\n/tmp\nFixes ref #7"
    )


@pytest.mark.parametrize("line", ["```@all", "\\` `@all`", "<div>`@all`", "`a | @all`"])
def test_a_line_mentions_nobody_wherever_it_is_put(line):
    assert "@all" not in sanitize_line(line)
    assert sanitize_line("Use `@property`") == "Use `@property`"
