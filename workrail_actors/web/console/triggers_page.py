"""The console's Triggers pages: what is in force, and each trigger's decisions."""

from pydantic import Field
from starlette.requests import Request

from workrail_actors.domain.fields import ConfigBlock
from workrail_actors.lock import holder
from workrail_actors.triggers.sources import ForgeSource
from workrail_actors.views.trigger_history import history, item_number
from workrail_actors.web.console.rendering import Page
from workrail_actors.web.context import WebContext
from workrail_actors.web.errors import ErrorResponse

FEW_DECISIONS, MANY_DECISIONS = 5, 100


class _TriggersQuery(ConfigBlock):
    q: str = ""  # an item's number, or text to find in reasons and run ids
    page: int = Field(1, ge=1, le=10**9)


def triggers_page(ctx: WebContext, request: Request) -> Page:
    """Show all triggers, or one trigger with more of its decisions."""
    query = _TriggersQuery.model_validate(dict(request.query_params))
    config, only = ctx.config(), request.path_params.get("id")
    status = config.status()
    names = [*status.skipped, *config.triggers]
    if only and only not in names:
        raise ErrorResponse(404, status.why_absent(only))
    limit, offset = (
        (MANY_DECISIONS, (query.page - 1) * MANY_DECISIONS) if only else (FEW_DECISIONS, 0)
    )
    rows = []
    with ctx.store.reading() as db:
        for name in [only] if only else names:
            trigger = config.triggers.get(name)
            has_items = not trigger or isinstance(trigger.source, ForgeSource)
            number = item_number(query.q) if has_items else None
            text = query.q.strip() if number is None else ""
            rows.append((name, trigger, history(db, name, number, text, limit, offset)))
    on_cards = "\n".join(status.skipped.values())
    values = {
        "status": status,
        "problems": [] if only else [one for one in status.problems if one not in on_cards],
        "has_file": config.file.path.is_file(),
        "rows": rows,
        "only": only,
        "query": query,
        "active": None if ctx.tree else (holder(config.settings.daemon_lock) or {}).get("command"),
    }
    return Page("triggers.html", values)
