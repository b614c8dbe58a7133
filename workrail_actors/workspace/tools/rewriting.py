"""Working out a file's new bytes for `Write` and `Edit`, so that nothing changes by accident.

Read does not show line endings, a BOM, secrets or bytes that are not UTF-8. Each of them is kept
as it was, or the change is refused with a ToolFailure. No encoding is ever guessed.
"""

import codecs
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain

from workrail_actors.masking import MASK, Masker
from workrail_actors.workspace.tools.base import ToolFailure

LARGEST_FILE = 16 << 20
TOO_LARGE = f"Write and Edit change files of up to {LARGEST_FILE >> 20} MiB. Use Bash."
USE_EDIT = "Change it with Edit. To replace all of it on purpose, delete it first."
_CONTROL = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f]")
_MASK_COPIED = (
    f"Read shows {MASK} in place of a value in this file, and writing that would destroy the "
    "value. Use Edit on the text around it."
)


def encoded(text: str) -> bytes:
    """An argument as UTF-8. Refuses a lone surrogate, which JSON allows and UTF-8 does not."""
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        raise ToolFailure(
            f"Your text has the lone surrogate U+{ord(text[error.start]):04X}, which UTF-8 cannot "
            "hold. Send the whole character, or an escape sequence."
        ) from error


def overwritten(content: bytes, text: str, masker: Masker) -> bytes:
    """The bytes that replace `content` when `text` is written, with its line endings and BOM."""
    if problem := _encoding_problem(content):
        raise ToolFailure(f"{problem}, so writing it whole would change its encoding. {USE_EDIT}")
    crlf = content.count(b"\r\n")
    if 0 < crlf < content.count(b"\n"):
        raise ToolFailure(f"It mixes CRLF and LF line endings, which Read hides. {USE_EDIT}")
    before, after = (whole.replace("\r\n", "\n") for whole in (content.decode(), text))
    if lost := Counter(_CONTROL.findall(before)) - Counter(_CONTROL.findall(after)):
        character = next(iter(lost))
        name = "a carriage return with no line feed" if character == "\r" else "a control character"
        line = before.count("\n", 0, before.index(character)) + 1
        raise ToolFailure(
            f"Line {line} has {name} (U+{ord(character):04X}), and your text has fewer of them "
            f"than the file. {USE_EDIT}"
        )
    if masker.secrets_in(before):
        new_lines = set(after.split("\n")) - set(before.split("\n"))
        if any(MASK in line for line in new_lines):
            raise ToolFailure(_MASK_COPIED)
    new = encoded(text.replace("\n", "\r\n") if crlf and "\r\n" not in text else text)
    bom = codecs.BOM_UTF8
    # Read hides only the first BOM, so one that the agent sends may be the file's second.
    if content.startswith(bom * 2 if new.startswith(bom) else bom):
        return bom + new
    return new


def edited(
    content: bytes, old_text: str, new_text: str, masker: Masker, *, replace_all: bool
) -> tuple[bytes, int]:
    """Replace `old_text` in `content`. Returns the new bytes and the number of matches."""
    old, new = encoded(old_text), encoded(new_text)
    # Read hides line endings, so "\n" matches any of them, unless the agent spells them out.
    literal = b"\r" in old or b"\r" not in content
    ending = re.compile(rb"\r?\n" if b"\n" in content else rb"\r")
    searched = content if literal else ending.sub(b"\n", content)
    count = searched.count(old)
    if not count:
        raise ToolFailure(f"old_string is not in the file. {_why_not_found(content, old_text)}")
    if count > 1 and not replace_all:
        raise ToolFailure(
            f"old_string occurs {count} times. Include more of the text around it, or set "
            "replace_all."
        )
    if len(content) + count * (len(new) - len(old)) > LARGEST_FILE:
        raise ToolFailure(TOO_LARGE)
    between = searched.split(old)
    for secret in masker.secrets_in(content.decode(errors="replace")):
        if new_text.count(MASK) > old_text.count(MASK):
            raise ToolFailure(_MASK_COPIED)
        value = secret.encode()
        if secret not in old_text and b"\n".join(between).count(value) < content.count(value):
            raise ToolFailure(
                f"old_string also matches inside a value that Read shows as {MASK}. Include more "
                "of the text around it."
            )
    if problem := _encoding_problem(content):
        _require_safe_in_any_encoding(problem, between, old_text, new_text)
    if literal:
        return new.join(between), count
    return b"".join(_join_with_endings(between, old, new, ending.findall(content))), count


def _encoding_problem(content: bytes) -> str | None:
    try:
        content.decode()
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        return f"It is not UTF-8 (byte 0x{content[error.start]:02X} on line {line})"
    return None


def _why_not_found(content: bytes, old_text: str) -> str:
    if MASK in old_text:
        return f"{MASK} may stand for a masked value: match only the text before or after it."
    if not old_text.isascii() and (problem := _encoding_problem(content)):
        return f"{problem}: match only ASCII text, or use Bash."
    return "Copy it exactly, with its indentation and without line numbers."


def _require_safe_in_any_encoding(problem: str, between: list[bytes], old: str, new: str) -> None:
    """Refuse an edit whose effect depends on the file's encoding, which is unknown."""
    advice = "Use Bash, with the file's own encoding"
    if added := next((c for c in new if not c.isascii() and c not in old), None):
        raise ToolFailure(
            f"{problem}, so adding {added!r} would mix two encodings. {advice}, or only ASCII."
        )
    # In Shift JIS, GBK and Big5, the second byte of a character can be any from "@" upwards.
    if old[0] >= "@" and old[0] != new[:1] and any(p[-1:] >= b"\x80" for p in between[:-1]):
        raise ToolFailure(
            f"{problem}, and a match starts right after a byte that is not ASCII, so it may be "
            f"the second half of a character. {advice}."
        )


def _join_with_endings(
    between: list[bytes], old: bytes, new: bytes, endings: list[bytes]
) -> Iterator[bytes]:
    """Give each old line its own ending back, and each new line that of the lines it replaces."""
    line = 0
    for number, piece in enumerate(between):
        if number:
            touched = old.removesuffix(b"\n").count(b"\n") + 1
            ending, *others = set(endings[line : line + touched] or endings[-1:])
            if others and b"\n" in new:
                raise ToolFailure(
                    f"Lines {line + 1} to {line + touched} mix CRLF and LF line endings, which "
                    "Read hides. Edit them one line at a time."
                )
            yield new if ending == b"\n" else re.sub(rb"\r?\n", ending, new)
            line += old.count(b"\n")
        *lines, rest = piece.split(b"\n")
        yield from chain.from_iterable(zip(lines, endings[line : line + len(lines)], strict=True))
        yield rest
        line += len(lines)
