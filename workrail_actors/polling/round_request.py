"""Builds the request for a follow-up round, with all that the agent cannot fetch by itself."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from workrail_actors.domain.follow_up import Round, Thread
from workrail_actors.domain.items import Cause, Comment, Origin, item_name
from workrail_actors.domain.pulls import Job
from workrail_actors.domain.request import Request
from workrail_actors.forges.auth import ForgeConnection
from workrail_actors.forges.markers import without_markers
from workrail_actors.http import HttpError, RateLimited
from workrail_actors.polling.activity import Action
from workrail_actors.polling.decisions import Decision
from workrail_actors.polling.follow_up import RoundPlanner, StartRound
from workrail_actors.polling.hidden_text import visible_markdown
from workrail_actors.polling.item_request import format_comments, item_request, with_texts
from workrail_actors.polling.permissions import Permissions
from workrail_actors.store import orders, progress, rounds, runs
from workrail_actors.store.database import Db
from workrail_actors.store.pulls import PullRecord
from workrail_actors.text import one_line, paragraphs
from workrail_actors.workflows.compiled import Workflow

MAX_LOGS = 10
MAX_LOG_CHARS = 500_000
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


@dataclass(frozen=True, slots=True)
class Inheritance:
    """What a round takes over from the earlier runs on its pull request."""

    notes: str
    verifications: tuple[str, ...]
    needs_approval: bool


def inheritance(db: Db, record: PullRecord) -> Inheritance:
    """The verifications and gates are those of the steps that the first run went through."""
    notes = [
        f"## Run {run_id[:8]} ({runs.get(db, run_id).state}): {step.title}\n{step.notes}"
        for run_id in rounds.run_ids(db, record)
        for step in progress.steps(db, run_id)
    ]
    # After a restore, the first known run may have failed before its first step.
    if not (position := progress.position(db, record.run_id)):
        return Inheritance(paragraphs(*notes), (), needs_approval=False)
    workflow = Workflow.from_json(progress.pinned(db, position.workflow_hash))
    titles = {step.step_id: step.title for step in progress.steps(db, record.run_id)}
    steps = [step for step in workflow.all_steps() if step.id in titles]
    asked = {approval.subject for approval in orders.approvals(db, record.run_id)}
    return Inheritance(
        paragraphs(*notes),
        tuple(dict.fromkeys(step.verify_command for step in steps if step.verify_command)),
        any(step.gate and titles[step.id] in asked for step in steps),
    )


def round_request(
    planner: RoundPlanner,
    start: StartRound,
    record: PullRecord,
    earlier: Inheritance,
    connection: ForgeConnection,
    permissions: Permissions,
) -> Request:
    """Raises HttpError."""
    trigger, pull, work = planner.trigger, planner.pull, start.work
    mention = work.mentions[-1] if work.mentions else None
    asker = mention or next(iter(work.requests), None)
    actor = asker.author if asker else None
    # Only a person's mention vouches for what strangers wrote before it.
    action = Action(Cause.MENTIONED, actor, mention.created_at if mention else 0, mention)
    allowed = {
        comment.id for comment in [*permissions.comments_for(action, pull.item), *work.comments]
    }
    readable = [comment for comment in planner.reader.comments(pull.item) if comment.id in allowed]
    threads = {c.thread: Thread(id=c.thread, url=c.url) for c in work.comments if c.thread}
    others = tuple(c for c in readable if c not in work.comments and c.thread not in threads)
    origin = Origin(
        forge=connection.forge,
        repository=connection.repository.name,
        repository_id=connection.repository.id,
        kind="pull",
        number=record.number,
        url=pull.item.url,
        actor=actor.login if actor else record.requester or "",
        head=pull.head,
        mention_url=mention and mention.url,
        follow_up=True,
    )
    dedupe_key = f"{record.item}/round/{planner.history.rounds}"
    decision = Decision(start.reason, action, others)
    request = item_request(trigger, pull.item, decision, origin, record.item, dedupe_key)
    context = request.context | ({} if mention else {"event": "follow_up"})
    texts = {"feedback": paragraphs(*_feedback(work.comments, readable, [*threads]))}
    if work.conflicts:
        context["conflictsWith"] = pull.head.base_branch
    if work.failed_jobs:
        context["failedJobs"] = [one_line(job.name, 200) for job in work.failed_jobs]
    for number, job in enumerate(work.failed_jobs[:MAX_LOGS], 1):
        texts[f"ciLog{number}"] = _log(planner, job)
    name = item_name(origin.forge, "pull", record.number)
    changes = {
        "goal": request.goal if mention else f"Follow up on {name}: {start.reason}",
        "workflow_id": trigger.follow_up.workflow_id,
        "settings": trigger.round_settings(planner.history.spent_usd if start.automatic else 0),
        "context": context,
        "queue_limit": None,
        "round": Round(
            threads=tuple(threads.values()),
            merges=work.conflicts,
            verifications=earlier.verifications,
            needs_approval=earlier.needs_approval,
        ),
    }
    return with_texts(request.model_copy(update=changes), texts | {"earlierNotes": earlier.notes})


def _feedback(
    asking: Sequence[Comment], readable: Sequence[Comment], threads: Sequence[str]
) -> Iterator[str]:
    def shown(comments: list[Comment]) -> str:
        return format_comments(
            [replace(c, body=visible_markdown(without_markers(c.body))) for c in comments]
        )

    if general := [comment for comment in asking if not comment.thread]:
        yield f"## On the whole change\n{shown(general)}"
    for number, thread in enumerate(threads, 1):
        yield f"## Thread {number}\n{shown([c for c in readable if c.thread == thread])}"


def _log(planner: RoundPlanner, job: Job) -> str:
    """A log that has expired, is huge or may not be read is no reason to do nothing."""
    try:
        log = _COLOUR.sub("", planner.reader.log(planner.pull, job)[-MAX_LOG_CHARS:])
    except RateLimited:
        raise
    except HttpError as error:
        log = f"(Its log could not be fetched: {error})"
    return paragraphs(f"The job {one_line(job.name, 200)} failed.", job.summary, log)
