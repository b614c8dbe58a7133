import base64
import random

import PIL.Image
import PIL.PngImagePlugin
import pytest

from tests.support.images import BLUE, RED, decoded, encoded, picture
from workrail_actors import images
from workrail_actors.images import UnusableImage, prepare_image
from workrail_actors.markdown import image_links


@pytest.mark.parametrize("kind", ["png", "jpeg", "gif", "webp"])
def test_each_format_keeps_its_pixels(kind):
    image = prepare_image(picture(BLUE, kind=kind))

    assert image.description == f"{kind.upper()} image, 40x30"
    assert decoded(image.data).getpixel((9, 9)) == pytest.approx(BLUE, abs=3)


def test_an_image_too_wide_for_the_api_is_scaled_down():
    image = prepare_image(picture(size=(9000, 900)))

    assert decoded(image.data).size == (2000, 200)
    assert image.description == "PNG image, 9000x900, shown at 2000x200"


def test_a_photo_is_compressed_to_fit():
    noise = PIL.Image.frombytes("RGB", (800, 800), random.Random(0).randbytes(800 * 800 * 3))

    image = prepare_image(encoded(noise))

    assert image.media_type == "image/webp"
    assert len(base64.b64decode(image.data)) <= images.MAX_SENT_BYTES


def test_a_photo_is_turned_upright_and_metadata_is_not_sent():
    exif, text = PIL.Image.Exif(), PIL.PngImagePlugin.PngInfo()
    exif[PIL.Image.ExifTags.Base.Orientation] = 6
    text.add_text("Comment", "hunter2")

    assert decoded(prepare_image(picture(kind="jpeg", exif=exif)).data).size == (30, 40)
    assert not decoded(prepare_image(picture(pnginfo=text)).data).info


def test_a_png_with_damaged_metadata_is_shown_as_a_browser_would():
    text = PIL.PngImagePlugin.PngInfo()
    text.add_text("Comment", "intact")

    image = prepare_image(picture(pnginfo=text).replace(b"intact", b"broken"))

    assert decoded(image.data).getpixel((0, 0)) == RED


def test_an_animation_shows_its_first_frame_and_says_so():
    second = PIL.Image.new("RGB", (40, 30), BLUE)

    image = prepare_image(picture(kind="gif", save_all=True, append_images=[second]))

    assert decoded(image.data).getpixel((0, 0)) == RED
    assert image.description.endswith("first frame only")


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (lambda: picture()[:60], "damaged"),
        (lambda: picture(kind="bmp"), "not a PNG"),
        (lambda: b"<svg/>", "not a PNG"),
        (lambda: picture() + bytes(images.MAX_FILE_BYTES), "over 10 MiB"),
        (lambda: encoded(PIL.Image.new("1", (7000, 7000))), "over 40,000,000 pixels"),
    ],
)
def test_what_cannot_be_shown_is_refused_with_the_reason(content, reason):
    with pytest.raises(UnusableImage, match=reason):
        prepare_image(content())


def test_links_are_found_in_markdown_and_html_but_not_in_code():
    text = """![a](/one.png "title"){width=50} [a link](/no.png) `![b](/no.png)` ![c][ref]

<img width="9" alt="Image" src="https://h/three?a=1&amp;b=2" />

| x |
|---|
| <IMG SRC=four> |

```
<img src="/no.png">
```

[ref]: </two words.png>
"""
    assert image_links(text) == ["/one.png", "/two%20words.png", "https://h/three?a=1&b=2", "four"]
