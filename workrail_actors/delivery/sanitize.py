"""Makes the model's text safe to post under the operator's name."""

import re

from markdown_it import MarkdownIt

from workrail_actors.text import head_and_tail, printable

_ZERO_WIDTH = "\N{ZERO WIDTH SPACE}"
# In code blocks too: GitLab, GitHub and we need not agree on where one ends.
_MENTION = re.compile(r"(?<![a-z0-9])(@|&#0{0,9}64;|&#x0{0,9}40;|&commat;)(?=\S)", re.I)
_QUICK_ACTION = re.compile(r"^([^\S\n]*)(?=/\w+(\s|$))", re.MULTILINE)
_CLOSING = re.compile(
    r"""(?<![a-z])(?:(?:clos|resolv)(?:e[sd]?|ing)|fix(?:e[sd]|ing)?|implement(?:s|ed|ing)?)
        (?![a-z])[\s:*_`]+(?:issues?\s+)?
        (?=\#(\d+)[.:]?$|\#(\d+)[.:]\s  # alone: GitLab closes every issue of a list
          |[\[<(\\]{0,3}(?:&\#|[\w./-]{0,200}\#\d|gh-\d|issue:|https?://\S{1,300}/\d))""",
    re.I | re.MULTILINE | re.VERBOSE,
)


def sanitize(text: str, limit: int, may_close: int | None = None) -> str:
    """Disable mentions, GitLab quick actions, keywords that close other issues, and HTML comments.

    The text is cut first, as a cut starts a new line. So the result may be up to twice `limit`.
    """
    text = head_and_tail(printable(re.sub(r"\r\n?", "\n", text)), limit)
    text = _CLOSING.sub(lambda m: m[0] if str(may_close) in m.groups() else f"{m[0]}ref ", text)
    text = _MENTION.sub(rf"\1{_ZERO_WIDTH}", text)
    text = _QUICK_ACTION.sub(rf"\1{_ZERO_WIDTH}", text)
    text = text.replace("<!--", f"<{_ZERO_WIDTH}!--")
    return text + _closing_fence(text)


def _closing_fence(text: str) -> str:
    """Left open, a code block would swallow what the host adds, the marker included."""
    if "```" not in text and "~~~" not in text:
        return ""
    last = MarkdownIt().disable("inline").parse(f"{text}\n\nafter")[-1]
    return f"\n{last.markup}" if last.type == "fence" else ""
