"""GitHub's and GitLab's own webhooks, sent to a trigger that watches that forge."""

from collections.abc import Mapping
from typing import Any

from workrail_actors.actors.host import Host, Wake
from workrail_actors.actors.pollers import poller_name
from workrail_actors.store import watches
from workrail_actors.triggers.sources import ForgeSource
from workrail_actors.triggers.trigger import Trigger
from workrail_actors.web.bodies import Refusal


def receive_native(
    host: Host, trigger: Trigger, headers: Mapping[str, str], payload: Mapping[str, Any]
) -> dict[str, Any] | None:
    """The answer's fields, or None if it is not such a webhook. May raise StoreUnavailable.

    Deciding takes calls to the forge, which allows only seconds for the answer. So the webhook is
    stored, and the trigger's Poller decides.
    """
    # No signature covers the headers, so a forge's payload stays one without them.
    sent_by = {
        "github": "x-github-event" in headers or {"sender", "repository"} <= payload.keys(),
        "gitlab": "x-gitlab-event" in headers or "object_kind" in payload,
    }
    if not isinstance(trigger.source, ForgeSource) or not any(sent_by.values()):
        return None
    from workrail_actors.forges.hooks import github_hint, gitlab_hint

    if not sent_by[trigger.source.forge]:
        raise Refusal(400, f"This trigger watches {trigger.source.forge}, not the sender's forge")
    try:
        github, event = trigger.source.forge == "github", headers.get("x-github-event")
        hint = github_hint(event, payload) if github else gitlab_hint(payload)
    except ValueError:
        raise Refusal(400, "The payload does not name its item") from None
    if hint is None:
        return {"skipped": "event"}
    host.store.write(lambda db: watches.add_hint(db, trigger.id, hint))
    host.tree.tell(poller_name(trigger.id), Wake())
    return {"number": hint.number}
