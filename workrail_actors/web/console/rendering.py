"""The templates, and how they write amounts and times."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from functools import partial
from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.requests import Request

from workrail_actors.clock import span
from workrail_actors.store.everything import MCP
from workrail_actors.web.console.markup import excerpt, markdown, visible
from workrail_actors.web.scene import Scene


@dataclass(frozen=True, slots=True)
class Page:
    template: str
    values: Mapping[str, Any] = field(default_factory=dict)


def render(page: Page, scene: Scene | None, request: Request) -> str:
    """Without a scene, the page is for somebody who is not signed in."""
    return _TEMPLATES.get_template(page.template).render(
        page.values,
        signed_in=scene is not None,
        writable=bool(scene and scene.tree),
        now=scene and scene.clock.now(),
        path=request.url.path,
        link=partial(_link, request),
    )


def _link(request: Request, **changes: object) -> str:
    """This page's address, with some of its query changed. What is empty is left out."""
    query = urlencode({k: v for k, v in {**request.query_params, **changes}.items() if v})
    return request.url.path + (query and f"?{query}")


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


def _day(iso: str) -> str:
    day = date.fromisoformat(iso)
    return f"{day:%b} {day.day}"


_TEMPLATES = Environment(
    loader=PackageLoader("workrail_actors.web.console"),
    autoescape=True,
    finalize=visible,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.globals["MCP"] = MCP
_TEMPLATES.filters |= {
    "markdown": markdown,
    "excerpt": excerpt,
    "headline": _headline,
    "money": _money,
    "compact": _compact,
    "grouped": "{:,}".format,
    "span": span,
    "ago": _ago,
    "day": _day,
    "utc": lambda at: f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M:%S}Z",
}
