"""Rendering the console's templates, and their filters. Only two filters produce markup."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from functools import lru_cache, partial
from itertools import groupby
from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from markdown_it import MarkdownIt
from markupsafe import Markup
from starlette.requests import Request

from workrail_actors.clock import span
from workrail_actors.domain.items import item_name
from workrail_actors.events.format import source_in_words
from workrail_actors.store.placements import IN_LINE
from workrail_actors.store.runs import ParkReason, Run
from workrail_actors.text import counted, head_and_tail, printable
from workrail_actors.views.diff_lines import classified
from workrail_actors.views.run_list import MCP
from workrail_actors.web.context import WebContext

LONGEST_MARKDOWN, LONGEST_VALUE = 20_000, 6000

# Images are off: the browser would fetch them unasked, which could leak data.
_PARSER = MarkdownIt("js-default", {"html": False}).disable("image")
# Drop the `style` attribute that aligns cells, as the Content-Security-Policy forbids it.
_PARSER.add_render_rule("th_open", lambda *_: "<th>")
_PARSER.add_render_rule("td_open", lambda *_: "<td>")


def visible(value: Any) -> Any:
    """Escape control and bidirectional characters in everything that a template prints."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return printable(value.replace("\r\n", "\n"))
    return value


def excerpt(value: Any) -> str:
    """Text or JSON, without its middle if it is long."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2)
    return head_and_tail(text, LONGEST_VALUE)


def code_spans(message: str) -> Markup:
    """A message that is worded for the terminal too, with what is in backticks shown as code."""
    code, parts = Markup("<code>{}</code>"), re.split(r"`([^`\n]+)`", visible(message))
    return Markup().join(code.format(part) if n % 2 else part for n, part in enumerate(parts))


def markdown(text: str) -> Markup:
    return _rendered(head_and_tail(text, LONGEST_MARKDOWN))


@lru_cache(maxsize=256)  # a live page is drawn again and again
def _rendered(text: str) -> Markup:
    return Markup(_PARSER.render(visible(text)))


@dataclass(frozen=True, slots=True)
class Page:
    template: str
    values: Mapping[str, Any] = field(default_factory=dict)


def render(page: Page, ctx: WebContext | None, request: Request) -> str:
    """Render a page. `ctx` is None for a visitor who is not signed in."""
    return _TEMPLATES.get_template(page.template).render(
        page.values,
        signed_in=ctx is not None,
        user=request.user,
        daemon_running=bool(ctx and ctx.tree),
        writable=bool(ctx and ctx.tree and request.user.may_act),
        now=ctx and ctx.clock.now(),
        path=request.url.path,
        link=partial(_link, request),
    )


def _link(request: Request, **changes: object) -> str:
    """This page's address, with some of its query changed. What is empty is left out."""
    wanted = {**request.query_params, "after": None, **changes}  # only live updates send `after`
    query = urlencode({name: value for name, value in wanted.items() if value})
    return f"{request.url.path}?{query}" if query else request.url.path


def _diff_blocks(lines: Iterable[str]) -> list[tuple[str, str]]:
    """Consecutive lines of one kind, joined: a span for each line would be slow to update."""
    groups = groupby(classified(lines), key=lambda pair: pair[0])
    return [(kind, "\n".join(line for _, line in group)) for kind, group in groups]


def _reason(run: Run) -> str:
    """Why a run is parked or has ended, in a few words."""
    if run.reason == ParkReason.WORKER and (run.detail or "").startswith(IN_LINE):
        return "in line for a worker"  # "no worker" would say that none is connected
    return (run.reason or "").replace("_", " ")


def _headline(goal: str) -> str:
    line = goal.strip().partition("\n")[0].strip()
    return line if len(line) <= 140 else f"{line[:139]}…"


def _money(usd: float) -> str:
    return "<$0.01" if 0 < usd < 0.005 else f"${usd:,.2f}"


def _compact(number: float) -> str:
    for size, unit in (1e9, "B"), (1e6, "M"), (1e3, "k"):
        if number >= size:
            return f"{round(number / size, 1):g}{unit}"
    return f"{number:g}"


def _ago(seconds: float) -> str:
    return f"{span(seconds).split()[0]} ago" if seconds >= 5 else "just now"


_TEMPLATES = Environment(
    loader=PackageLoader("workrail_actors.web.console"),
    autoescape=True,
    finalize=visible,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.globals |= {"MCP": MCP, "item_name": item_name}
_TEMPLATES.filters |= {
    "markdown": markdown,
    "code_spans": code_spans,
    "excerpt": excerpt,
    "diff_blocks": _diff_blocks,
    "headline": _headline,
    "counted": counted,
    "reason": _reason,
    "source_in_words": source_in_words,
    "money": _money,
    "compact": _compact,
    "grouped": "{:,}".format,
    "span": span,
    "ago": _ago,
    "day": lambda iso: f"{date.fromisoformat(iso):%b %-d}",
    "utc": lambda at: f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M:%S}Z",
}
