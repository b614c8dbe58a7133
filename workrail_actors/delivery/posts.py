"""Delivering words to the issue or the pull that asked: a review, a comment, the status."""

from collections.abc import Callable, Iterable
from functools import cache

from workrail_actors.delivery import wording
from workrail_actors.delivery.outlets import Outlets
from workrail_actors.delivery.parcel import Parcel, Receipt
from workrail_actors.errors import UserError
from workrail_actors.forges.writer import Remark
from workrail_actors.store import reviews
from workrail_actors.store.database import Database
from workrail_actors.store.deliveries import Kind
from workrail_actors.store.reviews import Finding
from workrail_actors.triggers.origin import ItemKind
from workrail_actors.workspace.changes import Changes

# GitLab allows 60 new notes a minute.
MOST_INLINE = 40


def _target(parcel: Parcel) -> tuple[ItemKind, int]:
    request = parcel.request
    if parcel.number is None:
        raise UserError(
            "The request names no issue or pull to post on. Give the trigger a `source`, or set "
            "itemNumber (on GitLab, mrIid for a merge request) in its contextMapping."
        )
    if request.origin:
        return request.origin.kind, parcel.number
    on_pull = parcel.delivery.kind is not Kind.COMMENT or "mrIid" in request.context
    return "pull" if on_pull else "issue", parcel.number


def post_status(parcel: Parcel, outlets: Outlets) -> Receipt:
    url = outlets.writer().put_comment(*_target(parcel), "status", wording.status_comment(parcel))
    return Receipt(f"status: {parcel.run.state}", url)


def post_comment(parcel: Parcel, outlets: Outlets) -> Receipt:
    """A verdict is what the agent wrote for the author, so it takes the place of the notes."""
    body = wording.notes_comment(parcel)
    if verdict := parcel.verdict:
        body = _with_findings(parcel, wording.review_body(parcel, verdict, 0), verdict.findings)
    return Receipt(
        "comment", outlets.writer().put_comment(*_target(parcel), parcel.delivery.kind, body)
    )


def post_review(parcel: Parcel, outlets: Outlets, store: Database) -> Receipt:
    (kind, number), verdict = _target(parcel), parcel.verdict
    assert verdict
    if kind != "pull":
        raise UserError("A review cannot be posted on an issue. Write delivery.kind: comment.")
    trigger_id = parcel.run.trigger_id or ""
    with store.reading() as db:
        said = {finding.identity for finding in reviews.posted(db, trigger_id, number)}
    findings = {finding.identity: finding for finding in verdict.findings}
    new = [finding for identity, finding in findings.items() if identity not in said]
    anchor = _anchorer(parcel, outlets)
    inline = {finding: remark for finding in new[:MOST_INLINE] if (remark := anchor(finding))}
    body = wording.review_body(parcel, verdict, len(findings) - len(new))
    draft = parcel.delivery.kind is Kind.DRAFT_REVIEW
    url = outlets.writer().review(
        number,
        parcel.proposal.head if parcel.proposal else None,
        _with_findings(parcel, body, (finding for finding in new if finding not in inline)),
        list(inline.values()),
        draft=draft,
    )
    if draft:  # its findings may never be submitted, so they do not count as said
        return Receipt("draft review", url)
    return Receipt("review", url, lambda db: reviews.add_posted(db, trigger_id, number, new))


def _with_findings(parcel: Parcel, body: str, findings: Iterable[Finding]) -> str:
    listed = (wording.finding_comment(parcel, finding, with_place=True) for finding in findings)
    return "\n\n".join([body, *listed])


def _anchorer(parcel: Parcel, outlets: Outlets) -> Callable[[Finding], Remark | None]:
    """A forge takes a comment only on a line that its diff shows."""
    if not (proposal := parcel.proposal):
        return lambda _: None
    changes = Changes.proposed(outlets.clone().git, proposal.base, proposal.head)
    files, shown_lines = {file.path: file for file in changes.files}, cache(changes.shown_lines)

    def anchor(finding: Finding) -> Remark | None:
        file = files.get(finding.path)
        if not (file and (line := shown_lines(file).get(finding.line or 0))):
            return None
        return Remark(
            wording.finding_comment(parcel, finding, with_place=False),
            *(file.path, file.old_path, line.number, line.old_number),
            in_body=wording.finding_comment(parcel, finding, with_place=True),
        )

    return anchor
