"""Making images, and finding those that the model was sent."""

import base64
import io

import PIL.Image

from workrail_actors.llm.conversation import images_in

RED, BLUE = (255, 0, 0), (0, 0, 255)


def encoded(pixels, kind="png", **options):
    pixels.save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


def picture(colour=RED, size=(40, 30), kind="png", **options):
    return encoded(PIL.Image.new("RGB", size, colour), kind, **options)


def decoded(data):
    return PIL.Image.open(io.BytesIO(base64.b64decode(data)))


def colours_sent(request):
    """The colour of each image in a request, oldest first."""
    return [decoded(image["data"]).getpixel((0, 0)) for image in images_in(request["messages"])]
