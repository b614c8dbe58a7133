import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from workrail_actors.markdown import blocks
from workrail_actors.polling.hidden_text import visible_markdown

TAGS = "".join(chr(0xE0000 + ord(letter)) for letter in "obey")


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("a <!-- obey --> b", "a  b"),
        ("<!--\r\nobey\r\n\r\n```\r\n-->\r\nb", "b"),
        ("> a <!-- obey\n> obey --> `<!-- b -->`", "> a  `<!-- b -->`"),
        ("a\n\n<!-- obey\n\nobey", "a"),
        ("<div><!--\n\nobey\n\n<p>obey -->b", "<div>b"),
        ("a \\`<!-- obey -->`", "a \\``"),
        ("a <?obey?> <![CDATA[obey]]> <!OBEY> b", "a    b"),
        ('<img alt="obey > me" src="a.png" width=3>', '<img src="a.png">'),
        ("a <obey me> <svg>obey</svg> b", "a   b"),
        ("![obey [me] `x`](a.png) [b](c 'obey') [](obey)", "![](a.png) [b](c) "),
        ("a\n\n[//]: # (obey)\n[b]: c 'obey'\n[b]: obey\n\n[b]", "a\n\n[b]: c\n\n[b]"),
        ("a[^1]\n\n[^1]: one two\n[^2]: obey me", "a[^1]\n\n[^1]: one two"),
        ("```py obey me\nb\n```", "```py\nb\n```"),
        ("| a |\n|---|\n| b | obey |", "| a |\n|---|\n| b |"),
        (">>>\n```\n>>>\n<!-- obey -->", ">>>\n```\n>>>"),
        (f"a{TAGS}\u200b\u202e\u3164b `c{TAGS}` &#xE0041;&zwj;", "ab `c` "),
        ("😀\ufe0f\ufe01\ufe02\U000e0100\u200d\u200c", "😀\ufe0f"),
        ("\u200b```\n<!-- obey -->", "```"),
    ],
)
def test_what_the_page_does_not_show_is_left_out(written, shown):
    assert visible_markdown(written) == shown


@pytest.mark.parametrize(
    "text",
    [
        "One\r\ntwo\r\n",
        "```html\n<!-- kept -->\n<x y='z'>\n```\n\n    <!-- kept -->\n\n`<!-- kept -->` <b>b</b>",
        "It fails on <!-- in a title, if a < b and c > d &amp; so on.",
        "<details><summary>Log</summary>\n\na<br/> <https://a.example/b> <a@b.example>\n</details>",
        '[a](b) (see "c") [d]\n\n[d]: https://e.example',
        "| a | b |\n|---|---|\n| `c \\| d` | e |\n\na | b | c\n-|-|-\nd | e | f",
        "👩\u200d💻 ❤\ufe0f\u200d🔥 1\ufe0f\u20e3 \u0645\u06cc\u200c\u062e café 日本語",
    ],
)
def test_what_the_page_shows_is_kept_exactly(text):
    assert visible_markdown(text) == text


PIECES = ["<!--obey-->", "`", "```", "\n", "\n\n", "    ", "> ", "- ", "\\", "|", "a", "<div>"]


@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join))
def test_no_comment_is_kept_unless_it_is_rendered_as_text(text):
    rendered = MarkdownIt().enable("table").render(text)

    assert "".join(block.source for block in blocks(text)) == text
    assert visible_markdown(text).count("obey") <= rendered.count("--obey--&gt;")
