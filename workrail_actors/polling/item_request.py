"""Builds the request for an item, with its text and comments: the agent cannot fetch them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from textwrap import indent
from typing import Any

from workrail_actors.domain.forges import FORGES, ITEM_VARIABLES
from workrail_actors.domain.items import Comment, Item, Origin, item_name
from workrail_actors.domain.request import Request
from workrail_actors.forges.api import iso
from workrail_actors.forges.markers import without_markers
from workrail_actors.markdown import image_links
from workrail_actors.polling.decisions import Decision
from workrail_actors.polling.hidden_text import visible_markdown, without_invisible
from workrail_actors.polling.permissions import display_name
from workrail_actors.text import head_and_tail, one_line, some_of
from workrail_actors.triggers.payload_mapping import new_request
from workrail_actors.triggers.trigger import Trigger

# Characters. A longer text goes into a file, so that it is not paid for on every turn.
MAX_INLINE_CHARS = 6_000
MAX_FILE_CHARS = 2_000_000
HIDDEN_TEXT = "hiddenText"  # the context variable that says what was left out


def item_request(
    trigger: Trigger, item: Item, decision: Decision, origin: Origin, item_key: str, dedupe_key: str
) -> Request:
    assert decision.action
    item, mention, comments, hidden_in = _as_shown(item, decision.action.comment, decision.comments)
    name = item_name(origin.forge, item.kind, item.number)
    payload = {"goal": f"{name}: {item.title}", **item.json}
    if mention:
        payload["comment"] = {"body": mention.body, "url": mention.url}
    request = new_request(trigger, payload, dedupe_key)
    context = _variables(item, origin)
    context |= {"event": decision.action.cause, "requestedBy": origin.actor}
    if hidden_in:
        context[HIDDEN_TEXT] = f"Text that the page does not show was left out of {hidden_in}"
    texts = {
        "mention": format_comments([mention]) if mention else "",
        "description": item.body,
        "comments": format_comments(comments),
    }
    changes = {"context": context, "origin": origin, "item": item_key}
    changes["image_links"] = _image_links(item, mention, comments)
    if origin.follow_up:  # the trigger's goal is about the issue
        changes["goal"] = f"Follow up on {name} as {origin.actor} asks in the mention"
    return with_texts(request.model_copy(update=changes), texts)


def with_texts(request: Request, texts: Mapping[str, str]) -> Request:
    """Add texts to the request's context, and the long ones as files."""
    context, material = dict(request.context), dict(request.material)
    for key, text in texts.items():
        if len(text) > MAX_INLINE_CHARS:
            material[f"{key}.md"] = head_and_tail(text, MAX_FILE_CHARS)
            context[key] = f"(too long to include: read the file {key}.md)"
        elif text:
            context[key] = text
    return request.model_copy(update={"context": context, "material": material})


def _image_links(
    item: Item, mention: Comment | None, comments: Sequence[Comment]
) -> tuple[str, ...]:
    """Only the first few are fetched, so the mention's come first and the comments' last."""
    links = [*image_links(mention.body if mention else ""), *image_links(item.body)]
    linked = {link.rpartition("/")[2] for link in links}
    links += [url for url in item.attached_images if url.rpartition("/")[2] not in linked]
    links += [link for comment in comments for link in image_links(comment.body)]
    return tuple(dict.fromkeys(links))


def _as_shown(
    item: Item, mention: Comment | None, comments: Sequence[Comment]
) -> tuple[Item, Comment | None, list[Comment], str]:
    """The item and its comments without their hidden text, and the parts that had any."""
    hidden_in = []

    def shown(text: str, part: str, clean: Callable[[str], str] = visible_markdown) -> str:
        text = without_markers(text)
        if (visible := clean(text)) != text:
            hidden_in.append(part)
        return visible

    def shown_comment(comment: Comment) -> Comment:
        part = f"a comment by {display_name(comment.author)}"
        return replace(comment, body=shown(comment.body, part))

    title = shown(item.title, "the title", without_invisible)
    body = shown(item.body, "the description")
    # Templates read the forge's own JSON.
    texts = {"title": title, "body": body, "description": body}
    json = {**item.json, **{key: text for key, text in texts.items() if item.json.get(key)}}
    item, mention = (
        replace(item, title=title, body=body, json=json),
        mention and shown_comment(mention),
    )
    return item, mention, [*map(shown_comment, comments)], some_of([*dict.fromkeys(hidden_in)], 5)


def _variables(item: Item, origin: Origin) -> dict[str, Any]:
    names = FORGES[origin.forge].pull_variables if item.kind == "pull" else ITEM_VARIABLES
    prefix, number, author = names
    variables = {
        f"{prefix}Id": item.id,
        f"{prefix}{number}": item.number,
        f"{prefix}Title": item.title,
        f"{prefix}Url": item.url,
        f"{prefix}UpdatedAt": item.json["updated_at"],
        f"{prefix}{author}": item.author and item.author.login,
        "repository": origin.repository,
        "labels": list(item.labels),
        "prBranch": item.head and item.head.branch,
        "baseBranch": item.head and item.head.base_branch,
        "headSha": item.head and item.head.sha,
    }
    return {name: value for name, value in variables.items() if value is not None}


def format_comments(comments: Sequence[Comment]) -> str:
    """Quote every line, so that a comment cannot forge the heading of another."""
    return "\n\n".join(
        f"{display_name(comment.author)}, {iso(comment.created_at)}"
        + (f", on {one_line(comment.location)}" if comment.location else "")
        + f":\n{indent(comment.body, '> ', lambda _: True)}"
        for comment in comments
    )
