"""Posts a run's status, comment or review on its issue or pull request."""

from collections.abc import Iterable

from workrail_actors.delivery import text
from workrail_actors.delivery.context import DeliveryClients, DeliveryContext, Receipt
from workrail_actors.delivery.waiting import missed_message, what_to_type
from workrail_actors.domain.items import ItemKind
from workrail_actors.errors import UserError
from workrail_actors.forges.base import InlineComment
from workrail_actors.repositories.clones import history_of
from workrail_actors.store import review_findings
from workrail_actors.store.database import Database
from workrail_actors.store.deliveries import DeliveryKind
from workrail_actors.store.review_findings import Finding
from workrail_actors.text import paragraphs
from workrail_actors.workspace.git.changes import Changes

# GitLab allows 60 new notes a minute.
MAX_INLINE_COMMENTS = 40


def _target(ctx: DeliveryContext) -> tuple[ItemKind, int]:
    request = ctx.request
    if ctx.number is None:
        raise UserError(
            "The request names no issue or pull request to post on. Give the trigger a `source`, "
            "or set itemNumber (on GitLab, mrIid for a merge request) in its contextMapping."
        )
    if request.origin:
        return request.origin.kind, ctx.number
    on_pull = ctx.delivery.kind is not DeliveryKind.COMMENT or "mrIid" in request.context
    return "pull" if on_pull else "issue", ctx.number


def post_status(ctx: DeliveryContext, clients: DeliveryClients, store: Database) -> Receipt:
    closing_lines = paragraphs(missed_message(ctx, store), what_to_type(ctx, clients, store))
    body = text.status_comment(ctx, closing_lines)
    url = clients.writer().put_comment(*_target(ctx), "status", body)
    return Receipt(f"status: {ctx.run.state}", url)


def post_comment(ctx: DeliveryContext, clients: DeliveryClients) -> Receipt:
    """Post the agent's review verdict if it gave one, and otherwise its last notes."""
    body = text.notes_comment(ctx)
    if verdict := ctx.verdict:
        body = _with_findings(ctx, text.review_body(ctx, verdict, 0), verdict.findings)
    return Receipt("comment", clients.writer().put_comment(*_target(ctx), ctx.delivery.kind, body))


def post_review(ctx: DeliveryContext, clients: DeliveryClients, store: Database) -> Receipt:
    (kind, number), verdict = _target(ctx), ctx.verdict
    assert verdict
    if kind != "pull":
        raise UserError("A review cannot be posted on an issue. Write delivery.kind: comment.")
    trigger_id = ctx.run.trigger_id or ""
    with store.reading() as db:
        posted = {finding.identity for finding in review_findings.posted(db, trigger_id, number)}
    findings = {finding.identity: finding for finding in verdict.findings}
    new = [finding for identity, finding in findings.items() if identity not in posted]
    inline = _inline_comments(ctx, clients, store, new[:MAX_INLINE_COMMENTS])
    body = text.review_body(ctx, verdict, len(findings) - len(new))
    draft = ctx.delivery.kind is DeliveryKind.DRAFT_REVIEW
    body = _with_findings(ctx, body, (finding for finding in new if finding not in inline))
    head = ctx.proposal.head if ctx.proposal else None
    url = clients.writer().review(number, head, body, list(inline.values()), draft=draft)
    if draft:  # its findings may never be submitted, so they are not recorded as posted
        return Receipt("draft review", url)
    return Receipt(
        "review", url, lambda db: review_findings.add_posted(db, trigger_id, number, new)
    )


def _with_findings(ctx: DeliveryContext, body: str, findings: Iterable[Finding]) -> str:
    listed = (text.finding_comment(ctx, finding, with_location=True) for finding in findings)
    return "\n\n".join([body, *listed])


def _inline_comments(
    ctx: DeliveryContext, clients: DeliveryClients, store: Database, findings: list[Finding]
) -> dict[Finding, InlineComment]:
    """An inline comment for each finding whose line is in the diff."""
    if not (proposal := ctx.proposal):
        return {}
    git = history_of(proposal, ctx.checkout, ctx.run.workspace, clients.repository.git, store)
    changes = Changes.proposed(git, proposal.base, proposal.head)
    files = {file.path: file for file in changes.files}
    return {
        finding: InlineComment(
            text.finding_comment(ctx, finding, with_location=False),
            file.path,
            file.old_path,
            line.number,
            line.old_number,
            in_body=text.finding_comment(ctx, finding, with_location=True),
        )
        for finding in findings
        if (file := files.get(finding.path))
        and (line := changes.shown_line(file, finding.line or 0))
    }
