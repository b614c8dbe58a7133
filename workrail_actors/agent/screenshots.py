"""Fetches the images of a run's issue or pull request for the agent, which has no network."""

from contextlib import closing
from dataclasses import dataclass

from workrail_actors.agent.context import AgentContext
from workrail_actors.domain.request import Request
from workrail_actors.forges.attachments import Attachments
from workrail_actors.forges.auth import ForgeConnection
from workrail_actors.http import HttpClient, HttpError
from workrail_actors.images import MAX_FILE_BYTES, Image, UnusableImage, prepare_image
from workrail_actors.text import counted, one_line
from workrail_actors.triggers.sources import ForgeAccess

MAX_SCREENSHOTS = 10


@dataclass(frozen=True, slots=True)
class Screenshot:
    link: str  # shortened, to show
    content: bytes
    image: Image


def fetch_screenshots(request: Request, ctx: AgentContext) -> tuple[list[Screenshot], list[str]]:
    """Return the images that can be shown, and a line about each that cannot."""
    trigger, links = ctx.trigger(), request.image_links
    if not (request.origin and trigger and isinstance(trigger.source, ForgeAccess)):
        return [], [f"{counted(len(links), 'image')}: the trigger is no longer loaded"]
    screenshots, problems = [], []
    with (
        ForgeConnection(trigger.source, ctx.settings, ctx.masker, ctx.cancel) as forge,
        closing(HttpClient(ctx.settings, ctx.cancel)) as http,
    ):
        attachments = Attachments(forge, request.origin, http)
        for link in links[:MAX_SCREENSHOTS]:
            shown = one_line(link.partition("?")[0], 200)
            try:
                content = attachments.download(link, MAX_FILE_BYTES)
                screenshots.append(Screenshot(shown, content, prepare_image(content)))
            except (HttpError, UnusableImage) as error:
                problems.append(f"{shown}: {error}")
            except ValueError:
                problems.append(f"{shown}: it is not a valid address")
    if more := len(links[MAX_SCREENSHOTS:]):
        problems.append(f"{more} more: only the first {MAX_SCREENSHOTS} images are fetched")
    return screenshots, ctx.masker.json(problems)
