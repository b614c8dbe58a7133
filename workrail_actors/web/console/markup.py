"""Other people's text on a page. `markdown` is the one place where Jinja does not escape it."""

import json
from functools import lru_cache
from typing import Any

from markdown_it import MarkdownIt
from markupsafe import Markup

from workrail_actors.text import head_and_tail, printable

LONGEST_MARKDOWN, LONGEST_VALUE = 20_000, 6000

# An image would be fetched just by looking, and so could carry data out.
_PARSER = MarkdownIt("js-default", {"html": False}).disable("image")
# The policy forbids the `style` attribute, with which a cell would be aligned.
_PARSER.add_render_rule("th_open", lambda *_: "<th>")
_PARSER.add_render_rule("td_open", lambda *_: "<td>")


def visible(value: Any) -> Any:
    """For all that a template prints: controls, and marks that reorder text, are spelt out."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return printable(value.replace("\r\n", "\n"))
    return value


def excerpt(value: Any) -> str:
    """Text or JSON, without its middle if it is long."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2)
    return head_and_tail(text, LONGEST_VALUE)


def markdown(text: str) -> Markup:
    return _rendered(head_and_tail(text, LONGEST_MARKDOWN))


@lru_cache(maxsize=256)  # a live page is drawn again and again
def _rendered(text: str) -> Markup:
    return Markup(_PARSER.render(visible(text)))
