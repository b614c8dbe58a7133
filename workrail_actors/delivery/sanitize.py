"""Makes the model's text safe to post under the operator's name.

A zero-width space disables what a forge would act on. Code is left as it is: no forge acts on it,
and people copy it or apply it as a suggestion.
"""

import re
from collections.abc import Callable

from markdown_it import MarkdownIt

from workrail_actors.markdown import CODE, mask_code
from workrail_actors.text import head_and_tail, printable

_ZERO_WIDTH = "\N{ZERO WIDTH SPACE}"
_MENTION = re.compile(
    r"""(?<![^\s(])https?://[a-z0-9-]+\.[a-z0-9.-]+/[\w./@%+=?-]*  # a link mentions nobody
      | (?<![a-z0-9])(?P<at>@|&\#0{0,9}64;|&\#x0{0,9}40;|&commat;)(?=[\w&\\<.])""",
    re.I | re.VERBOSE,
)
_QUICK_ACTION = re.compile(r"^[^\S\n]*(?=/\w+(\s|$))", re.MULTILINE)
# The only kind of code block in which an older GitLab runs no quick action.
_PLAIN_FENCE = re.compile(r"^```.+?\n```$", re.MULTILINE | re.DOTALL)
_COMMENT = re.compile(r"<!--.*?-->", re.DOTALL)
# Left open, each of these would swallow what the host adds.
_RAW_HTML = re.compile(r"<(?=[!?]|(?:script|pre|style|textarea)\b)", re.I)
_CLOSING = re.compile(
    r"""(?<![a-z])(?:(?:clos|resolv)(?:e[sd]?|ing)|fix(?:e[sd]|ing)?|implement(?:s|ed|ing)?
          |reopen(?:s|ed)?)  # Gitea's
        (?![a-z])[\s:*_`]+(?:issues?\s+)?
        (?=\#(\d+)[.:]?$|\#(\d+)[.:]\s  # alone: GitLab closes every issue of a list
          |[\[<(\\]{0,3}(?:&\#|[\w./-]{0,200}\#\d|gh-\d|issue:|https?://\S{1,300}/\d))""",
    re.I | re.MULTILINE | re.VERBOSE,
)
# Such a line of a description is the host's, and says which issue the pull request is for.
RELATED_ISSUE = re.compile(r"^Related to(?= #\d+\r?$)", re.MULTILINE)
_Replacement = Callable[[re.Match[str]], str]


def sanitize_plain(text: str, limit: int, may_close: int | None = None) -> str:
    """For a commit message or a title, where only the keywords that close other issues act."""
    return _CLOSING.sub(_not_closing(may_close), _cut(text, limit))


def sanitize(
    text: str, limit: int, may_close: int | None = None, *, is_comment: bool = False
) -> str:
    """Disable mentions, quick actions and keywords that close other issues; drop HTML comments.

    Closing keywords act in a description's code too, since it may become a commit message.
    The text is cut first, as a cut starts a new line. So the result may be up to twice `limit`.
    """
    text = _outside_code(_COMMENT, lambda _: "", _cut(text, limit))
    text = _outside_code(_RAW_HTML, _broken, text)
    closing = _not_closing(may_close)
    text = _outside_code(_CLOSING, closing, text) if is_comment else _CLOSING.sub(closing, text)
    if _outside_code(_RAW_HTML, _broken, text) != text:  # those edits moved a code block's end
        text = _RAW_HTML.sub(_broken, text)
    text = text.replace("<!-- worktrain:", f"<{_ZERO_WIDTH}!-- worktrain:")
    text = text if is_comment else RELATED_ISSUE.sub(_broken, text)
    text = _without_quick_actions(text + _closing_fence(text))
    return _outside_code(_MENTION, _not_mentioning, text)


def sanitize_line(line: str, may_close: int | None = None) -> str:
    """Like `sanitize`, for a line that is put into a table's cell, a list or a sentence."""
    line = sanitize_plain(line, len(line), may_close)
    line = _QUICK_ACTION.sub(_broken, _RAW_HTML.sub(_broken, line))
    # Where it is put, these may end a code span, or be escaped.
    if re.search(r"[<|\\]|```|~~~", line):
        return _MENTION.sub(_not_mentioning, line)
    return _outside_code(_MENTION, _not_mentioning, line)


def _cut(text: str, limit: int) -> str:
    return head_and_tail(printable(re.sub(r"\r\n?", "\n", text)), limit)


def _broken(match: re.Match[str]) -> str:
    return match[0] + _ZERO_WIDTH


def _not_mentioning(match: re.Match[str]) -> str:
    return _broken(match) if match["at"] else match[0]


def _not_closing(may_close: int | None) -> _Replacement:
    return lambda match: match[0] if str(may_close) in match.groups() else f"{match[0]}ref "


def _outside_code(pattern: re.Pattern[str], replace: _Replacement, text: str) -> str:
    if not pattern.search(text):
        return text
    masked = mask_code(text)
    return pattern.sub(lambda m: m[0] if masked[m.start()] == CODE else replace(m), text)


def _without_quick_actions(text: str) -> str:
    if not _QUICK_ACTION.search(text):
        return text
    masked = mask_code(text)
    fenced = _PLAIN_FENCE.sub(lambda fence: CODE * len(fence[0]), text)

    def disable(indent: re.Match[str]) -> str:
        inert = masked[indent.end()] == CODE and (indent[0] or fenced[indent.end()] == CODE)
        return indent[0] if inert else _broken(indent)

    return _QUICK_ACTION.sub(disable, text)


def _closing_fence(text: str) -> str:
    """Left open, a code block would swallow what the host adds, the marker included."""
    if "```" not in text and "~~~" not in text:
        return ""
    last = MarkdownIt().disable("inline").parse(f"{text}\n\nafter")[-1]
    return f"\n{last.markup}" if last.type == "fence" else ""
