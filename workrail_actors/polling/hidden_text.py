"""Leaves out what a forge's page does not show, since whoever asked for the run never saw it."""

import html
import re
import unicodedata
from collections.abc import Iterator

from workrail_actors.markdown import CELL_BORDER, Block, blocks

# Letters and marks that have no glyph. Format and control characters are found by their category.
_BLANKS = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2065\u2800\u3164\ufe00-\ufe0f\uffa0"
    "\ufff0-\ufff8\U000e0000-\U000e0fff]"
)
# After a character outside ASCII, one of these shapes an emoji or a word.
_SHAPING = re.compile("\ufe0f\u200d|[\u200c\u200d\ufe0e\ufe0f]")
_HTML = re.compile(
    r"""<!--.*?(?:-->|(?P<open>\Z))
      | <(?P<dropped>script|style|svg|math|noscript|template|iframe|object|video|audio|rp)\b
        .*?</(?P=dropped)\s*>
      | <[!?][^>]*>?
      | <[a-z][a-z0-9+.-]+:[^\s<>]*> | <[^\s<>@]+@[^\s<>]+>  # links, which are shown
      | <(?P<slash>/?)(?P<tag>[a-z][^\s/>]*)(?P<attributes>(?:"[^"]*"|'[^']*'|[^>])*+)>?""",
    re.DOTALL | re.IGNORECASE | re.VERBOSE,
)
_SHOWN_TAG = re.compile(
    "a|b|blockquote|br|code|d[dlt]|del|details|div|em|h[1-6r]|i|img|ins|kbd|li|ol|p|pre|q|s|samp"
    "|span|strike|strong|su[bp]|summary|t[dhrt]|table|tbody|tfoot|thead|ul|var",
    re.IGNORECASE,
)
_ADDRESS = re.compile(r"""\s(?:href|src)=(?:"[^"\s]*"|'[^'\s]*')""", re.IGNORECASE)
_TITLE = r"""\s[\s>]*(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|\((?:\\.|[^()\\])*\))"""
_LINK_TITLE = re.compile(rf"\]\(\s*(?:<[^<>]*>|\S{{1,2000}}?)({_TITLE})\s*\)", re.DOTALL)
_DEFINITION_TITLE = re.compile(rf"\]:\s*(?:<[^<>]*>|\S+)({_TITLE})\s*\Z", re.DOTALL)
_EMPTY_LINK = re.compile(r"(?<!!)(\[\s*\]\([^\s)]{0,2000}\))")
_FOOTNOTE = re.compile(r"^ {0,3}(\[\^[^\]\s]+\]):.*(?:\n(?! {0,3}\[\^).+)*", re.MULTILINE)
_FENCE_INFO = re.compile(r"\A.*?(?:`{3,}+|~{3,}+)[ \t]*+[\w+#.:-]{0,20}+(.*\S)")
_ENTITY = re.compile(r"&#?\w{1,30};")
_Cut = tuple[int, int, str]  # start, end, and what is put there


def without_invisible(text: str) -> str:
    """The text without characters that take no space, such as Unicode tags and direction marks."""
    kept, index = [], 0
    while index < len(text):
        character, index = text[index], index + 1
        if _is_invisible(character):
            continue
        kept.append(character)
        # A digit, # or * with a selector starts a keycap.
        shapes = not character.isascii() or text.startswith("\ufe0f\u20e3", index)
        if shapes and (shaping := _SHAPING.match(text, index)):
            kept.append(shaping[0])
            index = shaping.end()
    return "".join(kept)


def _is_invisible(character: str) -> bool:
    unseen = unicodedata.category(character) in ("Cc", "Cf") or _BLANKS.match(character)
    return bool(unseen) and character not in "\t\n\r"


def visible_markdown(text: str) -> str:
    """The Markdown without the parts that are not rendered. If there are none, `text` itself."""
    whole = re.sub(r"\r\n?", "\n", text).replace("\0", "\N{REPLACEMENT CHARACTER}")
    found = blocks(whole)
    used = {token.meta.get("label") for b in found if b.kind != "definition" for token in b.tokens}
    shown, columns, in_comment = [], 0, False
    for block in found:
        if in_comment and not (block.kind == "html" and "-->" in block.source):
            continue
        cuts = list(_hidden_parts(block, whole, used))
        if in_comment:
            cuts.append((0, block.source.index("-->") + 3, ""))
        if block.kind == "row":
            ends = _cell_ends(block.source)
            columns = columns or len(ends)
            if len(ends) > columns:
                cuts.append((ends[columns - 1], len(block.source.rstrip()), ""))
        elif block.kind != "other" or not block.source.strip("> \t").startswith(("|", "-", ":")):
            columns = 0
        in_comment = block.kind == "html" and any(
            match["open"] is not None for match in _HTML.finditer(block.source)
        )
        shown.append(_apply(block.source, cuts))
    visible = without_invisible("".join(shown))
    return text if visible == whole and "\0" not in text else visible.strip("\n")


def _hidden_parts(block: Block, whole: str, used_labels: set[object]) -> Iterator[_Cut]:
    source, masked, types = block.source, block.masked, {token.type for token in block.tokens}
    if block.kind == "fence":
        yield from _groups(_FENCE_INFO, source)
    if block.kind == "definition":
        if block.tokens[0].meta["id"] in used_labels:
            used_labels.remove(block.tokens[0].meta["id"])  # a second definition is ignored
            yield from _groups(_DEFINITION_TITLE, source)
        else:
            yield 0, len(source), ""
    if block.kind == "html" or "html_inline" in types:
        yield from ((*match.span(), _shown_html(match)) for match in _HTML.finditer(masked))
    if types & {"link_open", "image"}:
        yield from _groups(_LINK_TITLE, masked)
        yield from _groups(_EMPTY_LINK, masked)
    for alt in {token.content for token in block.tokens if token.type == "image"}:
        lines = r"\s[\s>]*".join(re.escape(line.strip()) for line in alt.split("\n"))
        yield from _groups(re.compile(rf"!\[(\s*{lines}\s*)\]"), source)
    for note in _FOOTNOTE.finditer(masked) if block.kind == "text" else ():
        if whole.count(note[1]) == whole.count(f"{note[1]}:"):
            yield *note.span(), ""
    for entity in _ENTITY.finditer(masked):
        if not without_invisible(html.unescape(entity[0])):
            yield *entity.span(), ""


def _groups(pattern: re.Pattern[str], text: str) -> Iterator[_Cut]:
    return ((*match.span(1), "") for match in pattern.finditer(text))


def _shown_html(match: re.Match[str]) -> str:
    """What is left of a piece of HTML: a tag that formats text, with only its address."""
    if not (tag := match["tag"]):
        is_link = not (match["dropped"] or match[0].startswith(("<!", "<?")))
        return match[0] if is_link else ""
    if not _SHOWN_TAG.fullmatch(tag):
        return ""
    if not _ADDRESS.sub("", match["attributes"]).strip(" /"):
        return match[0]
    return f"<{match['slash']}{tag}{''.join(_ADDRESS.findall(match['attributes']))}>"


def _cell_ends(row: str) -> list[int]:
    """Where each cell of a table's row ends. Cells beyond the heading's are not shown."""
    start, end = len(row) - len(row.lstrip("> \t")), len(row.rstrip())
    ends = [border.end() for border in CELL_BORDER.finditer(row) if border.start() > start]
    return ends if end in ends else [*ends, end]


def _apply(source: str, cuts: list[_Cut]) -> str:
    parts, done = [], 0
    for start, end, replacement in sorted(cuts, key=lambda cut: (cut[0], -cut[1])):
        if start >= done:
            parts += [source[done:start], replacement]
        done = max(done, end)
    return "".join(parts) + source[done:]
