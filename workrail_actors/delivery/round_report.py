"""Reports a later run on its pull request: the new evidence, and a reply in each thread."""

import re
from functools import partial

from workrail_actors.delivery import text
from workrail_actors.delivery.context import DeliveryClients, DeliveryContext, Receipt
from workrail_actors.delivery.sanitize import RELATED_ISSUE
from workrail_actors.delivery.waiting import what_to_type
from workrail_actors.domain.follow_up import NOT_PROVED, Thread
from workrail_actors.errors import UserError
from workrail_actors.forges.base import ForgeWriter
from workrail_actors.forges.drivers import DRIVERS
from workrail_actors.http import HttpRefused, TryLater
from workrail_actors.store.database import Database
from workrail_actors.store.deliveries import DeliveryKind
from workrail_actors.store.runs import RunState
from workrail_actors.text import counted, first_line, paragraphs

REPLY_ARTIFACT = "wr.thread_reply"
_REPLY_LIMIT = 4000
_BEGIN, _END = "<!-- follow-up evidence -->", "<!-- end of follow-up evidence -->"
_EARLIER_EVIDENCE = re.compile(rf"^{_BEGIN}.*?^{_END}\s*", re.DOTALL | re.MULTILINE)


def post_report(ctx: DeliveryContext, clients: DeliveryClients) -> Receipt:
    threads, commit = ctx.request.round.threads if ctx.request.round else (), _pushed_commit(ctx)
    writer = clients.writer()
    if not (pull := _pull_number(ctx, writer)):
        return Receipt("no evidence, as the pull request is no longer open")
    writer.edit_pull(pull, partial(_with_evidence, ctx, commit))
    for number, thread in enumerate(threads, 1):
        _post_reply(writer, pull, thread, f"reply:{number}", _reply(ctx, number, commit))
    return Receipt(f"replies in {counted(len(threads), 'thread')}" if threads else "evidence")


def post_failure(ctx: DeliveryContext, clients: DeliveryClients, store: Database) -> Receipt:
    """Say in each of a round's threads that it ended with no answer, and what to type."""
    run, round_, pull = ctx.run, ctx.request.round, ctx.number
    assert round_
    assert pull
    writer = clients.writer()
    if run.ended_at is None or run.state is RunState.SUCCESS or _is_overtaken(ctx, writer, pull):
        return Receipt("not posted, as it is done again")
    how = "was stopped" if run.state is RunState.KILLED else "failed"
    cause = ctx.line(first_line(run.detail or ""), 300)
    body = f"**WorkTrain** {how} before it could answer this. {cause}".strip()
    body = paragraphs(body, what_to_type(ctx, clients, store))
    for number, thread in enumerate(round_.threads, 1):
        _post_reply(writer, pull, thread, f"reply:{number}:failed", body)
    return Receipt(f"replies in {counted(len(round_.threads), 'thread')}")


def _is_overtaken(ctx: DeliveryContext, writer: ForgeWriter, pull: int) -> bool:
    """Whether its push lost to a person's. The next round then takes up the same threads."""
    lost = any(
        result.kind is DeliveryKind.PUSH and result.state == "failed" for result in ctx.results
    )
    if not (lost and ctx.checkout and ctx.run.state is RunState.ERROR):
        return False
    item = DRIVERS[writer.connection.forge].reader(writer.connection).item("pull", pull)
    start = ctx.checkout.merge_head or ctx.checkout.start
    return bool(item and item.head and item.head.sha != start)


def _post_reply(writer: ForgeWriter, pull: int, thread: Thread, purpose: str, body: str) -> None:
    try:
        writer.reply(pull, thread.id, purpose, body)
    except HttpRefused:  # the thread is gone, or the token's owner has a pending review
        writer.put_comment("pull", pull, purpose, f"On {thread.url}:\n\n{body}")


def _with_evidence(
    ctx: DeliveryContext, commit: str | None, title: str, body: str
) -> tuple[str, str]:
    """The pull request's title and description after this run."""
    if not (ctx.evidence and ctx.checkout):
        return title, body
    # Passing checks prove the head even if no file had to change, as after a flaky failure.
    passed = bool(ctx.request.settings.checks) and not ctx.is_unproved
    newly_proved = passed and NOT_PROVED in title and bool(commit or not ctx.checkout.tree)
    if not (commit or newly_proved):
        return title, body
    body = _EARLIER_EVIDENCE.sub("", body, count=1)
    if newly_proved:
        title = title.replace(f"{NOT_PROVED} ", "", 1)
        body = RELATED_ISSUE.sub("Closes", body, count=1)
    evidence = text.evidence_section(ctx, ctx.evidence)
    return title, paragraphs(_evidence_section(evidence, commit or ctx.checkout.start), body)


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
