"""The console's Changes tab, and the pages for a long list of files and for one large file."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

from pydantic import Field
from starlette.requests import Request

from workrail_actors.domain.fields import ConfigBlock
from workrail_actors.masking import Masker
from workrail_actors.repositories.run_changes import FileChange, RunChanges, run_changes
from workrail_actors.store import runs
from workrail_actors.store.database import Db
from workrail_actors.web.console.rendering import Page
from workrail_actors.web.context import WebContext
from workrail_actors.web.errors import ErrorResponse

FILES_PER_PAGE, LINES_PER_PAGE = 300, 2000
# A larger file's diff is on a page of its own, and so is any for which the list has no room left.
_SMALL_LINES, _SMALL_BYTES, _INLINE_CHARACTERS = 400, 1 << 20, 400_000


class _Query(ConfigBlock):
    page: int = Field(1, ge=1, le=10**9)


@dataclass(frozen=True, slots=True)
class FileList:
    """One page of a run's changed files, with the diffs of the small ones by key."""

    changes: RunChanges
    page: int
    first: int
    files: Sequence[FileChange]
    lines: Mapping[str, Sequence[str]]


def file_list(ctx: WebContext, db: Db, run: runs.Run, page: int = 1) -> FileList:
    changes, first = _changes(ctx, db, run), (page - 1) * FILES_PER_PAGE
    files = changes.files[first : first + FILES_PER_PAGE]
    small = [f for f in files if f.added + f.removed < _SMALL_LINES and f.size < _SMALL_BYTES]
    lines, room = defaultdict[str, list[str]](list), _INLINE_CHARACTERS
    for key, line in changes.lines(small):
        lines[key].append(line)
        if (room := room - len(line) - 1) < 0:
            del lines[key]
            break
    return FileList(changes, page, first, files, dict(lines))


def files_page(ctx: WebContext, request: Request) -> Page:
    page = _Query.model_validate(dict(request.query_params)).page
    with ctx.store.reading() as db:
        run = runs.find(db, request.path_params["id"])
        return Page("changes.html", {"run": run, "entries": file_list(ctx, db, run, page)})


def file_page(ctx: WebContext, request: Request) -> Page:
    page = _Query.model_validate(dict(request.query_params)).page
    with ctx.store.reading() as db:
        run = runs.find(db, request.path_params["id"])
        changes = _changes(ctx, db, run)
    file = next((file for file in changes.files if file.key == request.path_params["key"]), None)
    if not file:
        raise ErrorResponse(
            404, f"That file is not among run {run.id[:8]}'s changes. {changes.summary}"
        )
    first = (page - 1) * LINES_PER_PAGE
    lines = [line for _, line in islice(changes.lines([file]), first, first + LINES_PER_PAGE + 1)]
    values = {
        "run": run,
        "summary": changes.summary,
        "file": file,
        "lines": lines[:LINES_PER_PAGE],
        "first": first,
        "page": page,
        "has_more": len(lines) > LINES_PER_PAGE,
    }
    return Page("changed_file.html", values)


def _changes(ctx: WebContext, db: Db, run: runs.Run) -> RunChanges:
    config = ctx.config()
    masker = ctx.tree.masker if ctx.tree else Masker(config.secrets)
    return run_changes(db, run, config.settings, masker)
