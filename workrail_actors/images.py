"""Making an image fit to show to the model. One that the API refuses would fail every request."""

import base64
import io
import re
import threading
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import PIL.Image

MAX_FILE_BYTES = 10 * 1024 * 1024
MAX_PIXELS = 40_000_000
# The API's limit for a request with more than 20 images.
MAX_EDGE = 2000
# Every later request of the conversation sends the image again.
MAX_SENT_BYTES = 1024 * 1024

_SIGNATURE = re.compile(rb"\x89PNG\r\n\x1a\n|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP", re.DOTALL)
_FORMATS = ("PNG", "JPEG", "GIF", "WEBP")
_PNG_PIXEL_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND")
_decoding = threading.Lock()  # one at a time, as a decoded image can take 160 MB


class UnusableImage(Exception):
    """An image cannot be shown. The message is a clause, such as "it is damaged"."""


@dataclass(frozen=True, slots=True)
class Image:
    """An image as the model gets it."""

    media_type: str
    data: str  # in base64
    description: str  # its format and size


def is_image(start: bytes) -> bool:
    """Whether a file's first 12 bytes are those of a PNG, JPEG, GIF or WebP image."""
    return bool(_SIGNATURE.match(start))


def prepare_image(content: bytes) -> Image:
    """Decode an image, and encode its pixels again within the API's limits.

    Metadata, which may hold a secret, is left behind. Raises UnusableImage.
    """
    import PIL.Image  # here, as most runs see no image
    import PIL.ImageOps

    if len(content) > MAX_FILE_BYTES:
        raise UnusableImage(f"it is over {MAX_FILE_BYTES >> 20} MiB")
    if not is_image(content):
        raise UnusableImage("it is not a PNG, JPEG, GIF or WebP image")
    if content.startswith(b"\x89PNG"):
        content = _without_png_metadata(content)
    too_large = f"it has over {MAX_PIXELS:,} pixels"
    try:
        with _decoding, PIL.Image.open(io.BytesIO(content), formats=_FORMATS) as opened:
            if opened.width * opened.height > MAX_PIXELS:
                raise UnusableImage(too_large)
            PIL.ImageOps.exif_transpose(opened, in_place=True)
            size = opened.size
            description = f"{opened.format} image, {size[0]}x{size[1]}"
            if getattr(opened, "is_animated", False):
                description += ", first frame only"
            pixels = opened.convert("RGBA" if opened.has_transparency_data else "RGB")
            pixels.info.clear()
            media_type, encoded = _shrink_and_encode(pixels)
    except PIL.Image.DecompressionBombError:
        raise UnusableImage(too_large) from None
    except (OSError, SyntaxError, ValueError, EOFError):
        raise UnusableImage("it is damaged") from None
    if pixels.size != size:
        description += f", shown at {pixels.width}x{pixels.height}"
    return Image(media_type, base64.b64encode(encoded).decode(), description)


def _without_png_metadata(content: bytes) -> bytes:
    """Browsers ignore a damaged comment or colour profile, but Pillow would refuse the file."""
    kept, start = [content[:8]], 8
    while start < len(content):
        end = start + 12 + int.from_bytes(content[start : start + 4])
        if content[start + 4 : start + 8] in _PNG_PIXEL_CHUNKS:
            kept.append(content[start:end])
        start = end
    return b"".join(kept)


def _shrink_and_encode(pixels: "PIL.Image.Image") -> tuple[str, bytes]:
    """PNG keeps text sharp, so the lossy WebP is only for an image that is too large as PNG."""
    edge = MAX_EDGE
    while True:
        pixels.thumbnail((edge, edge))
        for name, options in ("png", {}), ("webp", {"quality": 85, "method": 0}):
            pixels.save(buffer := io.BytesIO(), name, **options)
            if buffer.tell() <= MAX_SENT_BYTES:
                return f"image/{name}", buffer.getvalue()
        edge = max(pixels.size) * 2 // 3
