"""Reports a later run on its pull request: the new evidence, and a reply in each thread."""

import re

from workrail_actors.delivery import text
from workrail_actors.delivery.context import DeliveryClients, DeliveryContext, Receipt
from workrail_actors.errors import UserError
from workrail_actors.forges.base import ForgeWriter
from workrail_actors.http import HttpRefused, TryLater
from workrail_actors.store.deliveries import DeliveryKind
from workrail_actors.text import paragraphs

REPLY_ARTIFACT = "wr.thread_reply"
_REPLY_LIMIT = 4000
_BEGIN, _END = "<!-- follow-up evidence -->", "<!-- end of follow-up evidence -->"
_EARLIER_EVIDENCE = re.compile(rf"^{_BEGIN}.*?^{_END}\s*", re.DOTALL | re.MULTILINE)


def post_report(ctx: DeliveryContext, clients: DeliveryClients) -> Receipt:
    threads, commit = ctx.request.round.threads if ctx.request.round else (), _pushed_commit(ctx)
    writer = clients.writer()
    if not (pull := _pull_number(ctx, writer)):
        return Receipt("no evidence, as the pull request is no longer open")
    if commit and ctx.evidence:
        section = _evidence_section(text.evidence_section(ctx, ctx.evidence), commit)
        writer.edit_description(
            pull, lambda body: paragraphs(section, _EARLIER_EVIDENCE.sub("", body, count=1))
        )
    for number, thread in enumerate(threads, 1):
        body, purpose = _reply(ctx, number, commit), f"reply:{number}"
        try:
            writer.reply(pull, thread.id, purpose, body)
        except HttpRefused:  # the thread is gone, or the token's owner has a pending review
            writer.put_comment("pull", pull, purpose, f"On {thread.url}:\n\n{body}")
    return Receipt(f"replies in {len(threads)} thread(s)" if threads else "evidence")


def _pull_number(ctx: DeliveryContext, writer: ForgeWriter) -> int | None:
    """A run that was asked for on an issue knows only the pull request's branch."""
    if ctx.number and not ctx.issue:
        return ctx.number
    assert ctx.checkout
    assert ctx.checkout.branch
    return next((pull.number for pull in writer.pulls_from(ctx.checkout.branch) if pull.open), None)


def _pushed_commit(ctx: DeliveryContext) -> str | None:
    """Raises until the push has arrived, so that no reply claims what is not there."""
    push = next((result for result in ctx.results if result.kind is DeliveryKind.PUSH), None)
    if push and push.state == "failed":
        raise UserError("The commit was not pushed.")
    if push and push.state != "delivered":
        raise TryLater("The commit has not been pushed yet.")
    return ctx.checkout.commit_id if push and ctx.checkout else None


def _evidence_section(evidence: str, commit: str) -> str:
    scope = f"That is for the latest follow-up, {commit[:12]}. The rest is about the first commit."
    return paragraphs(_BEGIN, evidence.replace(_END, ""), scope, "---", _END)


def _reply(ctx: DeliveryContext, number: int, commit: str | None) -> str:
    """The agent's reply for a thread, or else its notes. The host says what was pushed."""
    replies = [
        artifact["body"]
        for step in ctx.steps
        for artifact in step.artifacts
        if isinstance(artifact, dict)
        and artifact.get("kind") == REPLY_ARTIFACT
        and str(artifact.get("thread")) == str(number)
        and isinstance(artifact.get("body"), str)
    ]
    words = replies[-1] if replies else ctx.handoff.prose
    unpushed = (
        "nothing was pushed, as the checks fail" if ctx.is_unproved else "no file was changed"
    )
    outcome = f"pushed {commit[:12]}" if commit else unpushed
    return paragraphs(
        ctx.text(words, _REPLY_LIMIT, is_comment=True), f"<sub>WorkTrain · {outcome}</sub>"
    )
