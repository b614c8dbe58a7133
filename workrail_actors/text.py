"""Escaping, shortening and joining untrusted text, and suggesting spellings."""

import difflib
import io
import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any

# C0 and C1 controls except tab and newline, bidirectional overrides, and lone surrogates.
_UNPRINTABLE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Escape every character that could control a terminal."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def json_printable(encoded: str) -> str:
    """Escape those characters in encoded JSON, using JSON's own escapes."""
    return _UNPRINTABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", encoded)


def first_line(text: str) -> str:
    """The first line, without the marks of a Markdown heading."""
    return re.sub("^#+ ", "", text.strip().partition("\n")[0])


def one_line(text: str, limit: int | None = None) -> str:
    """Printable text on a single line, cut to `limit` characters."""
    return printable(" ".join(text.split()))[:limit]


def well_formed(text: str) -> str:
    """Replace lone surrogates, which are valid in JSON but not in UTF-8."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def head_and_tail(text: str, limit: int) -> str:
    """Shorten text to `limit` characters by replacing its middle with a marker."""
    return text if len(text) <= limit else _without_middle(text, len(text), limit)


def head_and_tail_of(pieces: Iterable[str], limit: int) -> str:
    """`head_and_tail` for a stream, of which little more than `limit` characters are ever held."""
    kept, length, half = io.StringIO(newline=""), 0, limit // 2
    for piece in pieces:
        length += kept.write(piece)
        if kept.tell() > limit + half:
            text, kept = kept.getvalue(), io.StringIO(newline="")
            kept.write(text[:half])
            kept.write(text[len(text) - half :])
    return kept.getvalue() if length <= limit else _without_middle(kept.getvalue(), length, limit)


def _without_middle(text: str, length: int, limit: int) -> str:
    half = limit // 2
    left_out = length - 2 * half
    return f"{text[:half]}\n[... {left_out:,} characters left out ...]\n{text[len(text) - half :]}"


def map_strings(value: Any, change: Callable[[str], str], keys: bool = False) -> Any:
    """Copy a JSON value with `change` applied to each string, and with `keys` to each key too."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        names = [map_strings(name, change) for name in value] if keys else value
        inner = [map_strings(each, change, keys) for each in value.values()]
        return dict(zip(names, inner, strict=True))
    if isinstance(value, list | tuple):
        return [map_strings(each, change, keys) for each in value]
    return value


def counted(number: int, noun: str) -> str:
    """Such as "1 step" or "1,200 steps"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some_of(names: Sequence[str], limit: int = 20) -> str:
    """List the first few names on one printable line, and count the rest."""
    rest = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(map(one_line, names[:limit])) + rest


def paragraphs(*parts: str | None) -> str:
    """Join the non-empty parts with blank lines."""
    return "\n\n".join(filter(None, parts))


@cache
def camel_case(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(map(str.capitalize, rest))


def nearest(word: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    """The likeliest intended spelling of `word`, if any is close."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    matches = difflib.get_close_matches(word.casefold(), by_folded, n=1, cutoff=cutoff)
    return by_folded[matches[0]] if matches else None


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """Return " Did you mean 'x'?" to append to a message, or "" if nothing is close."""
    match = nearest(word, known)
    return f" Did you mean {match!r}?" if match else ""
