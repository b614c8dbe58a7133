"""JSON values compared and printed as JavaScript does, since workflow files rely on that."""

import json
import math
import re
from decimal import Decimal
from typing import TypeGuard

WHITESPACE = (
    "\t\n\v\f\r \xa0\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a"
    "\u2028\u2029\u202f\u205f\u3000\ufeff"
)
_DECIMAL = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?", re.ASCII)
_PREFIXED = re.compile(r"0x[0-9a-f]+|0o[0-7]+|0b[01]+")
_BOOLEANS = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}


def is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool)


def folded(text: str) -> str:
    return text.strip(WHITESPACE).lower()


def truthy(value: object) -> bool:
    return isinstance(value, list | dict) or bool(value)


def loosely_equal(left: object, right: object) -> bool:
    match left, right:
        case (None, _) | (_, None):
            return left is right
        case str(one), str(other):
            return folded(one) == folded(other)
        case (str(text), bool(flag)) | (bool(flag), str(text)):
            return _BOOLEANS.get(folded(text)) is flag
        case (bool(), _) | (_, bool()):
            return left is right
        case (str(text), number) | (number, str(text)):
            return is_number(number) and _parsed(folded(text)) == number
        case _:
            return is_number(left) and left == right


def _parsed(text: str) -> float:
    if _PREFIXED.fullmatch(text):
        return int(text, 0)
    if _DECIMAL.fullmatch(text):
        return float(text)
    return math.nan if text else 0


def coerced(value: object) -> str:
    """What JavaScript makes of the value as text, with null as nothing."""
    match value:
        case None:
            return ""
        case bool():
            return "true" if value else "false"
        case int() | float():
            return _number_text(value)
        case list():
            return ",".join(map(coerced, value))
        case dict():
            return "[object Object]"
        case _:
            return str(value)


def shown(value: object) -> str:
    """The value for a prompt: JSON wherever plain text would lose its structure."""
    items = value if isinstance(value, list) else ()
    if isinstance(value, dict) or any(isinstance(item, dict | list) for item in items):
        return compact(value)
    return coerced(value)


def compact(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), allow_nan=False)


def _number_text(number: float) -> str:
    exact = Decimal(repr(number)).normalize()
    if not exact:
        return "0"
    if -7 < exact.adjusted() < 21:
        return f"{exact:f}"
    return f"{exact:e}"


def clipped(text: str, limit: int) -> str:
    """The text in at most `limit` bytes of UTF-8, ending in dots if it was cut."""
    encoded = text.encode(errors="replace")
    if len(encoded) <= limit:
        return encoded.decode()
    return encoded[: limit - 3].decode(errors="ignore") + "..."
