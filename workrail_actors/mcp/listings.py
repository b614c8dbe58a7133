"""The JSON replies of list_workflows, inspect_workflow and the tags resource."""

from collections import defaultdict
from collections.abc import Collection

from workrail_actors import __version__
from workrail_actors.mcp.replies import JsonDict, non_empty, references_json
from workrail_actors.text import did_you_mean, one_line
from workrail_actors.workflows import engine
from workrail_actors.workflows.catalog import Listed, Listing, SourceReport
from workrail_actors.workflows.compiled import Workflow
from workrail_actors.workflows.render import render_step
from workrail_actors.workflows.sources.source import Source
from workrail_actors.workflows.tags import Tag, names_of

_MAX_EXAMPLES = 3
_MAX_UNKNOWN_TAGS = 10


def listing_json(listing: Listing, tags: Collection[str], *, with_sources: bool) -> JsonDict:
    """The workflows that have one of the tags, or a summary of the tags if none has."""
    names = [(item, names_of(item.workflow.id, item.tags)) for item in listing.workflows]
    chosen = [item for item, its in names if with_sources or not its.isdisjoint(tags)]
    known = {name for _, its in names for name in its}
    unknown = [one_line(tag, 100) for tag in tags if tag not in known][:_MAX_UNKNOWN_TAGS]
    warnings = [f"No workflow has the tag {tag!r}.{did_you_mean(tag, known)}" for tag in unknown]
    reply: JsonDict = {"workflows": [_item(item) for item in chosen]}
    if with_sources:
        reply["sources"] = [_source(report) for report in listing.sources]
    elif not chosen:
        reply["tagSummary"] = [
            _tag(tag, ids) | {"count": len(ids)} for tag, ids in _by_tag(listing).items()
        ]
        reply["_nextStep"] = "Call list_workflows again, with those of these tags that fit."
    rejected = [
        {"workflowId": f.workflow_id or f.origin, "sourceKind": f.source.kind, "errors": f.errors}
        for f in listing.rejected
    ]
    return reply | non_empty(
        staleRoots=listing.stale_roots,
        warnings=[*warnings, *listing.troubles],
        validationWarnings=rejected,
    )


def inspection_json(item: Listed, mode: str) -> JsonDict:
    """One workflow's metadata and, in preview mode, its first step."""
    workflow = item.workflow
    compiled = {"schemaVersion": 1, "sourceKind": "v1_preview", "workflowId": workflow.id}
    if mode == "preview":
        compiled |= _about(workflow) | {"preview": _first_step(workflow)}
    head = {"workflowId": workflow.id, "workflowHash": workflow.hash, "mode": mode}
    references = non_empty(references=references_json(workflow))
    return head | {"compiled": compiled} | _provenance(item) | references


def tags_json(listing: Listing) -> JsonDict:
    return {
        "version": __version__,
        "tags": [_tag(tag, ids) for tag, ids in _by_tag(listing).items()],
        "workflows": {
            item.workflow.id: {"tags": [tag.id for tag in item.tags]} for item in listing.workflows
        },
    }


def _by_tag(listing: Listing) -> dict[Tag, list[str]]:
    ids = defaultdict(list)
    for item in listing.workflows:
        for tag in item.tags:
            ids[tag].append(item.workflow.id)
    return {tag: ids[tag] for tag in sorted(ids, key=lambda tag: tag.id)}


def _tag(tag: Tag, ids: list[str]) -> JsonDict:
    examples = ids[:_MAX_EXAMPLES]
    return {"id": tag.id, "displayName": tag.display_name, "when": tag.when, "examples": examples}


def _about(workflow: Workflow) -> JsonDict:
    return {"name": workflow.name, "description": workflow.description, "version": workflow.version}


def _item(item: Listed) -> JsonDict:
    workflow = item.workflow
    return {
        "workflowId": workflow.id,
        **_about(workflow),
        "kind": "workflow",
        "workflowHash": workflow.hash,
        **non_empty(examples=item.examples),
        **_provenance(item),
    }


def _provenance(item: Listed) -> JsonDict:
    staleness = item.staleness
    return {
        "visibility": {"category": _category(item.source), "source": _source_name(item.source)}
    } | non_empty(staleness=staleness and {"level": staleness.level, "reason": staleness.reason})


def _category(source: Source) -> str:
    return "external" if source.category == "managed" else source.category


def _source_name(source: Source) -> JsonDict:
    name = "Built-in" if source.kind == "bundled" else source.location
    return {"kind": source.kind, "displayName": name}


def _source(report: SourceReport) -> JsonDict:
    source = report.source
    return {
        "sourceKey": source.key,
        "category": source.category,
        "source": _source_name(source),
        "sourceMode": "live_directory" if _category(source) == "external" else source.category,
        "effectiveWorkflowCount": report.effective,
        "totalWorkflowCount": report.total,
        "shadowedWorkflowCount": report.shadowed,
    } | non_empty(stale=report.stale)


def _first_step(workflow: Workflow) -> JsonDict:
    started = engine.start(workflow, {"goal": "<goal>"})
    if isinstance(started, engine.Moved) and started.state.pending:
        view = render_step(workflow, started.state, unattended=False)
        return {"stepId": view.step_id, "title": view.title, "prompt": view.prompt}
    # No step can run without context, so the first is shown as it was written.
    step = next(workflow.all_steps())
    return {"stepId": step.id, "title": step.title, "prompt": step.prompt}
