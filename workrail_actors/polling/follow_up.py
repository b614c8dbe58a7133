"""Decides what to do about our open pull request: start a round, comment, or nothing."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from workrail_actors.domain.follow_up import NOT_PROVED
from workrail_actors.domain.items import Comment
from workrail_actors.domain.pulls import Job, Pull, Review, ci_state
from workrail_actors.forges.pulls.base import PullReader
from workrail_actors.polling.commands import parse_command
from workrail_actors.polling.reviews import review_state
from workrail_actors.store.rounds import History
from workrail_actors.text import counted, one_line, some_of
from workrail_actors.triggers.sources import ForgeFilters
from workrail_actors.triggers.trigger import Trigger

# How long a forge may go on showing the head from before our push.
HEAD_LAG_S = 120


@dataclass(frozen=True, slots=True)
class Work:
    """All that is outstanding on a pull request at one head."""

    head: str
    failed_jobs: Sequence[Job]
    requests: Sequence[Comment]  # the comments of reviews that request changes
    mentions: Sequence[Comment]
    conflicts: bool

    @property
    def comments(self) -> list[Comment]:
        return sorted({*self.requests, *self.mentions}, key=lambda c: (c.created_at, c.id))

    @property
    def keys(self) -> list[str]:
        """One for each cause. A key starts one round, at most."""
        keys = [_ci_key(self.head)] if self.failed_jobs else []
        keys += [f"conflict:{self.head}"] if self.conflicts else []
        return [*keys, *map(_key, self.comments)]

    def describe(self) -> list[str]:
        """A line of Markdown for each cause."""
        lines = [f"CI fails: {_names(self.failed_jobs)}"] if self.failed_jobs else []
        lines += ["It conflicts with its base."] if self.conflicts else []
        return lines + [f"A comment has no answer: {comment.url}" for comment in self.comments]


@dataclass(frozen=True, slots=True)
class StartRound:
    work: Work
    automatic: bool
    reason: str


@dataclass(frozen=True, slots=True)
class PostNotice:
    """A comment that is posted once for its `key`."""

    key: str
    text: str
    reason: str


@dataclass(frozen=True, slots=True)
class Leave:
    """There is work, but it is not ours to do."""

    reason: str


@dataclass(frozen=True, slots=True)
class RoundPlanner:
    """Plans for a pull request that no run is working on. It may raise HttpError."""

    trigger: Trigger
    reader: PullReader
    pull: Pull
    jobs: Sequence[Job]
    reviews: Sequence[Review]  # only those that count
    history: History
    now: float
    has_conflicts: Callable[[], bool]  # asks git, which takes a fetch
    answered_until: float = 0  # comments up to then went to a round that a restore has lost

    def plan(self) -> StartRound | PostNotice | Leave | None:
        history, on, head = self.history, self.trigger.follow_up.on, self.pull.head.sha
        mentions = self._waiting_mentions()
        # A maintainer's mention also takes up what an earlier round has failed at.
        granted = any(not history.mentions[comment.id] for comment in mentions)
        done = history.answered if granted else history.handled
        wants_ci = granted or ("ci" in on and _ci_key(head) not in done)
        ours, inherited = self._failed_jobs() if wants_ci else ([], [])
        requests = self._requested_changes() if granted or "review" in on else []
        suspected = "conflict" in on and self.pull.may_conflict and f"conflict:{head}" not in done
        conflicts = (granted or suspected) and self.has_conflicts()
        work = Work(head, ours, [c for c in requests if _key(c) not in done], mentions, conflicts)
        if granted:
            return StartRound(work, False, _why(work))
        if not work.keys:
            return self._red_on_base(inherited) if inherited else None
        if review_state(self.reviews) == "approved":
            return Leave(f"{_why(work)}, but it is approved")
        if NOT_PROVED in self.pull.item.title:
            return Leave(f"{_why(work)}, but it is not proved")
        if limit := self._limit_reached():
            return self._limit_notice(work, limit)
        return StartRound(work, True, _why(work))

    @property
    def _head_is_stale(self) -> bool:
        pushed_at = self.history.last_push_at
        return pushed_at is not None and self.now - pushed_at < HEAD_LAG_S

    def _waiting_mentions(self) -> list[Comment]:
        history = self.history
        waiting = {id_ for id_ in history.mentions if f"comment:{id_}" not in history.handled}
        comments = self.reader.comments(self.pull.item) if waiting else []
        return [
            comment
            for comment in comments
            if comment.id in waiting and comment.created_at > self.answered_until
        ]

    def _requested_changes(self) -> list[Comment]:
        return [
            comment
            for review in self.reviews
            if review.state == "changes_requested"
            for comment in self.reader.comments_of(self.pull.item, review)
            if not (comment.ours or comment.resolved) and comment.created_at > self.answered_until
            if not self._is_command(comment)
        ]

    def _is_command(self, comment: Comment) -> bool:
        """On GitLab, one that comes right after a review looks like a part of it."""
        source = self.trigger.source
        return isinstance(source, ForgeFilters) and bool(
            parse_command(comment.body, source.mention)
        )

    def _failed_jobs(self) -> tuple[list[Job], list[Job]]:
        """Those that only we fail, and those that fail on the base too. None until CI is done."""
        if ci_state(self.jobs) != "failed" or self._head_is_stale:
            return [], []
        failed = [job for job in self.jobs if job.state == "failed"]
        names = {job.name for job in failed}
        on_base = [
            job for job in self.reader.jobs_at(self.pull.head.base_branch) if job.name in names
        ]
        if ci_state(on_base) == "pending":
            return [], []
        red = {job.name for job in on_base if job.state == "failed"}
        return [j for j in failed if j.name not in red], [j for j in failed if j.name in red]

    def _red_on_base(self, jobs: Sequence[Job]) -> PostNotice:
        text = (
            f"**WorkTrain** leaves the failing CI alone, because the same fails on "
            f"{_code(self.pull.head.base_branch)}: {_names(jobs)}."
        )
        return PostNotice(_ci_key(self.pull.head.sha), text, "CI fails, but so does the base's")

    def _limit_reached(self) -> str | None:
        history, cap = self.history, self.trigger.rounds_cap_usd
        if history.automatic_rounds >= self.trigger.follow_up.max_rounds:
            return f"it has made {counted(history.automatic_rounds, 'round')} (followUp.maxRounds)"
        if history.used_up_usd >= cap:
            return (
                f"its rounds have cost ${history.spent_usd:.2f} of ${cap:g} (followUp.maxCostUsd)"
            )
        return None

    def _limit_notice(self, work: Work, limit: str) -> PostNotice | None:
        if (key := f"limit:{self.history.rounds}") in self.history.handled:
            return None
        left = "\n".join(f"- {line}" for line in work.describe()[:25])
        text = f"**WorkTrain** has stopped following up: {limit}. This is left:\n\n{left}"
        if isinstance(source := self.trigger.source, ForgeFilters):
            text += f"\n\nFor another round, a maintainer can write {_code(source.mention)} here."
        return PostNotice(key, text, f"{_why(work)}, but {limit}")


def _ci_key(head: str) -> str:
    return f"ci:{head}"


def _key(comment: Comment) -> str:
    return f"comment:{comment.id}"


def _code(name: str) -> str:
    """A code span, in which a name from the forge notifies nobody."""
    return f"`{re.sub('[`<]', ' ', one_line(name, 100))}`"


def _names(jobs: Iterable[Job]) -> str:
    return some_of([*dict.fromkeys(_code(job.name) for job in jobs)], 10)


def _why(work: Work) -> str:
    def logins(comments: Iterable[Comment]) -> str:
        return ", ".join(dict.fromkeys(c.author.login for c in comments if c.author))

    causes = (
        work.mentions and f"{logins(work.mentions)} wrote the mention",
        work.requests and f"{logins(work.requests)} requested changes",
        work.failed_jobs and "CI fails",
        work.conflicts and "it conflicts",
    )
    return " and ".join(cause for cause in causes if isinstance(cause, str))
