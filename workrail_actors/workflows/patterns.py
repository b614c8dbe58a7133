"""JavaScript regular expressions, run under a deadline.

The `regex` library has timeouts but reads some syntax differently, so a pattern is translated
token by token.
"""

import re
import time
from functools import lru_cache

import regex

from workrail_actors.workflows.values import WHITESPACE

# The library unrolls counted repeats as it compiles, which no timeout interrupts.
MAX_UNROLLED = 10_000

_ESCAPE = (
    r"\\(?:u\{[0-9a-fA-F]+\}|u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}"
    r"|u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|c[A-Za-z]|[pP]\{[\w=]+\}|k<\w+>|\d+|.)"
)
_TOKEN = re.compile(
    rf"(?P<escape>{_ESCAPE})"
    r"|(?P<set>\[(?:[^\]\\]|\\.)*+\])"
    r"|(?P<open>\((?:\?(?:[:=!]|<[=!]|<\w+>|[ims]*-?[ims]+:))?)"
    r"|(?P<repeat>(?:[*+?]|\{(?P<least>\d+)(?:,\d*)?\})\??)"
    r"|.",
    re.DOTALL,
)
_SET_ITEM = re.compile(rf"({_ESCAPE}|.)(?:-({_ESCAPE}|.))?", re.DOTALL)
_BREAK = "\n\r\u2028\u2029"
_SETS = {"d": "0-9", "w": "A-Za-z0-9_", "s": WHITESPACE}
_CONTROLS = {"n": "\n", "r": "\r", "t": "\t", "f": "\f", "v": "\v", "0": "\0", "b": "\b"}


class BadPattern(Exception):
    """Its message says what is wrong with the pattern."""


def matches(pattern: str, flags: str, text: str, deadline: float) -> bool:
    """Raises TimeoutError once `time.monotonic()` passes the deadline."""
    compiled = compile_pattern(pattern, flags)
    return bool(compiled.search(text, timeout=seconds_left(deadline), concurrent=True))


def seconds_left(deadline: float) -> float:
    left = deadline - time.monotonic()
    if left <= 0:
        raise TimeoutError
    return left


@lru_cache(maxsize=64)
def compile_pattern(pattern: str, flags: str) -> regex.Pattern[str]:
    if set(flags) - set("dgimsuvy") or len(set(flags)) < len(flags):
        raise BadPattern(f"{flags!r} are not valid flags")
    try:
        translated = _translate(pattern, flags)
        return regex.compile(
            rf"\A(?:{translated})" if "y" in flags else translated,
            regex.V1 | (regex.IGNORECASE if "i" in flags else 0),
            cache_pattern=False,
        )
    except regex.error as error:
        raise BadPattern(str(error).partition(" at position")[0]) from None
    except (RecursionError, OverflowError, ValueError):
        raise BadPattern("it is nested too deeply, or holds too large a number") from None


def _translate(pattern: str, flags: str) -> str:
    symbols = {
        ".": "(?s:.)" if "s" in flags else f"[^{_BREAK}]",
        "^": f"(?<![^{_BREAK}])" if "m" in flags else r"\A",
        "$": f"(?![^{_BREAK}])" if "m" in flags else r"\Z",
        "|": "|",
    }
    unicode = "u" in flags or "v" in flags
    parts = ["(?-f)"]  # JavaScript folds case letter by letter
    sizes = [0]  # the unrolled size of each open group
    last = 0  # the size of the item that a repeat would apply to; 0 if there is none
    for token in _TOKEN.finditer(pattern):
        text = token[0]
        if token["repeat"]:
            if not last:
                raise BadPattern(f"nothing to repeat at position {token.start()}")
            required = int(token["least"] or (1 if text[0] == "+" else 0))
            # The body is unrolled once for each required repeat, and once for the optional ones.
            sizes[-1] += last * required
            last = 0
        elif token["open"]:
            sizes.append(0)
            last = 0
        elif text == "[" or text == "\\" or (text == ")" and len(sizes) == 1):
            raise BadPattern(f"unmatched {text} at position {token.start()}")
        else:
            size = sizes.pop() + 1 if text == ")" else 1
            sizes[-1] += size
            last = 0 if text in ("|", "^", "$", r"\b", r"\B") else size
            if token["set"]:
                text = _set(text[1:-1], unicode)
            elif text in (r"\b", r"\B"):
                text = f"(?a:{text})"
            elif re.fullmatch(r"\\([1-9]\d*|k<\w+>)", text):
                group = text[1:].removeprefix("k<").removesuffix(">")
                text = rf"(?({group})\g<{group}>)"  # a group that took no part matches nothing
            elif text != ")":
                text = symbols.get(text) or _atom(text, unicode)
        if sizes[-1] > MAX_UNROLLED:
            raise BadPattern(
                f"its repeat counts exceed {MAX_UNROLLED:,} (for a size, use a `length` rule)"
            )
        parts.append(text)
    return "".join(parts)


def _set(inside: str, unicode: bool) -> str:
    if inside in ("", "^"):
        return "(?s:.)" if inside else "(?!)"
    negation = "^" if inside.startswith("^") else ""
    items = []
    for first, last in _SET_ITEM.findall(inside.removeprefix("^")):
        ends = [_atom(end, unicode) for end in (first, last) if end]
        is_range = not any(end.startswith(("[", r"\p", r"\P")) for end in ends)
        items.append(("-" if is_range else r"\-").join(ends))
    return f"[{negation}{''.join(items)}]"


def _atom(text: str, unicode: bool) -> str:
    """One character or escape, in a form that means the same inside and outside a set."""
    name = text[1:]
    if name.lower() in _SETS:
        return f"[{'^' if name.isupper() else ''}{_SETS[name.lower()]}]"
    if len(name) > 1:
        match name[0]:
            case "p" | "P" if unicode:
                return text
            case "c":
                name = chr(ord(name[1]) % 32)
            case "u" if "\\" in name:
                name = bytes.fromhex(text.replace(r"\u", "")).decode("utf-16-be")
            case "u" | "x":
                name = chr(int(name[1:].strip("{}"), 16))
    literal = _CONTROLS.get(name, name) if len(text) == 2 else name or text
    return "".join(rf"\U{ord(character):08x}" for character in literal)
