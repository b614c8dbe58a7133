"""Finding the code, HTML and prose in Markdown, so that its source can be edited in place."""

import html
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import Literal

from markdown_it import MarkdownIt
from markdown_it.token import Token

# Stands for each character of code in `Block.masked`.
CODE = "\0"

BlockKind = Literal["fence", "indented", "html", "text", "row", "definition", "other"]
_KINDS: dict[str, BlockKind] = {
    "fence": "fence",
    "code_block": "indented",
    "html_block": "html",
    "inline": "text",
    "tr_open": "row",
    "definition": "definition",
}
# A backtick in an escape, a tag or an address opens no code span.
_SPAN = re.compile(
    r"""\\. | <!--.{0,2000}?--> | </?[a-z][\w-]*(?:\s+[\w:-]+=(?:"[^"]*"|'[^']*'))+\s*/?>
      | \]\([^)]{0,2000}\) | ://\S*
      | (?P<code>(?P<ticks>`++).+?(?<!`)(?P=ticks)(?!`)) | `+""",
    re.DOTALL | re.IGNORECASE | re.VERBOSE,
)
# GitLab's long quotes, formulas and footnotes: the forges end code blocks elsewhere than we do.
_EXTENSION = re.compile(r"^[ \t>]*(>>>[ \t]*(\[!.*)?$|\$\$[ \t]*$|\[\^[^\]\n]+\]:)", re.MULTILINE)
_IMG = re.compile(r"""<img\b[^<>]{0,2000}?\ssrc=("[^"]*"|'[^']*'|[^\s>]+)""", re.IGNORECASE)
CELL_BORDER = re.compile(r"((?<!\\)\|)")


@dataclass(frozen=True, slots=True)
class Block:
    """Whole lines of a Markdown text, with their list and quote markers."""

    kind: BlockKind
    source: str
    masked: str  # the source, with CODE for each character that is certainly shown as code
    tokens: tuple[Token, ...] = ()  # the parser's: inline ones for text and rows, else the block's


def blocks(text: str) -> list[Block]:
    """Split text whose lines end in `\\n` into blocks. Their sources add up to the text."""
    found = list(_blocks(text))
    if not any(_EXTENSION.search(block.masked) for block in found):
        return found
    return [
        Block("html", block.source, block.source) if block.kind in ("fence", "indented") else block
        for block in found
    ]


def mask_code(text: str) -> str:
    """The text, with CODE for each character of its code blocks and code spans."""
    return "".join(block.masked for block in blocks(text))


def _blocks(text: str) -> Iterator[Block]:
    options = {"inline_definitions": True, "store_labels": True}
    tokens = MarkdownIt("commonmark", options).enable("table").parse(text)
    offsets = [0, *accumulate(len(line) + 1 for line in text.split("\n"))]
    done = 0
    for index, token in enumerate(tokens):
        if token.type not in _KINDS or not token.map or offsets[token.map[0]] < done:
            continue
        kind, start, end = _KINDS[token.type], offsets[token.map[0]], offsets[token.map[1]]
        if done < start:
            yield Block("other", text[done:start], text[done:start])
        source, done = text[start:end], end
        if kind in ("text", "row"):
            inline = tuple(_cells(tokens, index) if kind == "row" else token.children or ())
            parts = CELL_BORDER.split(source) if kind == "row" else [source]
            yield Block(kind, source, _mask_spans(parts, inline), inline)
        else:
            masked = CODE * len(source) if kind in ("fence", "indented") else source
            yield Block(kind, source, masked, (token,))
    if rest := text[done:]:
        yield Block("other", rest, rest)


def _cells(tokens: list[Token], index: int) -> Iterator[Token]:
    while tokens[index := index + 1].type != "tr_close":
        yield from tokens[index].children or ()


def _mask_spans(parts: list[str], inline: tuple[Token, ...]) -> str:
    """The parser gives no positions within a line, so spans are searched for, and it confirms."""
    spans = 0

    def mask(match: re.Match[str]) -> str:
        nonlocal spans
        spans += bool(match["code"])
        return CODE * len(match[0]) if match["code"] else match[0]

    masked = "".join(_SPAN.sub(mask, part) for part in parts)
    confirmed = spans == sum(token.type == "code_inline" for token in inline)
    return masked if confirmed else "".join(parts)


def image_links(text: str) -> list[str]:
    """The address of each image that the text shows, whether as Markdown or as an HTML tag."""
    links = []
    for block in MarkdownIt().parse(text):
        for token in block.children or [block]:
            if token.type == "image":
                links.append(str(token.attrs["src"]))
            elif token.type in ("html_block", "html_inline"):
                links += [html.unescape(src.strip("\"'")) for src in _IMG.findall(token.content)]
    return [link for link in links if link]
