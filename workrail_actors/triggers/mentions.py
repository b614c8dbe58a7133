"""Telling a comment that addresses us from one that only quotes the name."""

import re

from markdown_it import MarkdownIt


def mentions(body: str, mention: str) -> bool:
    """Quotations, code and hidden HTML do not count, nor does a longer name or an address."""
    pattern = re.compile(rf"(?<![\w@/.-]){re.escape(mention)}(?![\w/-]|\.\w)", re.IGNORECASE)
    if mention.casefold() not in body.casefold():
        return False
    quoted = 0
    for token in MarkdownIt().parse(body):
        if token.type.startswith("blockquote"):
            quoted += token.nesting
        elif not quoted and any(
            part.type == "text" and pattern.search(part.content) for part in token.children or ()
        ):
            return True
    return False
