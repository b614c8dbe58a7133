"""Finds and ranks stored runs for resume_session, by id, words, commit, branch and recency."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from workrail_actors.git import Git
from workrail_actors.store import mcp_runs, mcp_search
from workrail_actors.store.database import Db
from workrail_actors.store.mcp_runs import McpRunRecord
from workrail_actors.workflows.sources.discovery import repository_of
from workrail_actors.workflows.sources.files import real_path

# Best first.
REASONS = {
    "matched_exact_id": "it has the id",
    "matched_notes": "its goal or notes have every word",
    "matched_notes_partial": "its goal or notes have some of the words",
    "matched_workflow_id": "its workflow's id has one of the words",
    "matched_head_sha": "it started on this commit",
    "matched_branch": "it started on this branch",
    "recency_fallback": "it was recently active",
    "matched_repo_root": "it is in this repository",
}
_RANKS = {reason: rank for rank, reason in enumerate(REASONS)}
_WORD = re.compile(r"[\w-]+")
_MIN_PARTIAL_LENGTH = 3
_MIN_SHARE = 0.4
_MAX_WORDS_LOOKED_UP = 8
# The reasons that answer each argument of resume_session.
_ANSWERS = {
    "query": ("matched_exact_id", "matched_notes", "matched_notes_partial", "matched_workflow_id"),
    "run_id": ("matched_exact_id",),
    "session_id": ("matched_exact_id",),
    "git_branch": ("matched_branch",),
    "git_head_sha": ("matched_head_sha",),
}


@dataclass(frozen=True, slots=True)
class GitPosition:
    repository: str  # the same for all its worktrees; outside git, the workspace itself
    branch: str | None = None
    head_sha: str | None = None


def git_position(workspace: Path) -> GitPosition:
    """Ask git where the workspace is. This only helps searches, so a failure gives None fields."""
    workspace = real_path(workspace)
    repository = repository_of(workspace)
    if repository is None:
        return GitPosition(str(workspace))
    # Asked apart, since a new repository has a branch before it has a commit.
    git = Git.for_reading(workspace, Path.home())
    branch = git.ask("branch", "--show-current") or None
    return GitPosition(repository, branch, git.ask("rev-parse", "--verify", "HEAD"))


@dataclass(frozen=True, slots=True)
class SearchQuery:
    """What resume_session is looking for."""

    ids: frozenset[str]
    words: tuple[str, ...]
    checkout: GitPosition
    same_repository_only: bool
    given: frozenset[str]  # the names of the arguments that the caller gave


@dataclass(frozen=True, slots=True)
class SearchMatch:
    """A run, with the keys of REASONS that apply to it, best first."""

    run: McpRunRecord
    reasons: tuple[str, ...]
    text_score: float
    # Whether it has nothing that the caller asked for, and is offered only for being recent.
    is_miss: bool

    @property
    def confidence(self) -> str:
        if self.is_miss:
            return "weak"
        if _RANKS[self.reasons[0]] <= _RANKS["matched_notes"]:
            return "strong"
        return "weak" if self.reasons == ("recency_fallback",) else "medium"


def words_of(text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(_WORD.findall(unicodedata.normalize("NFKC", text).lower())))


def find_runs(db: Db, query: SearchQuery) -> list[SearchMatch]:
    """The likeliest runs, best match first."""
    runs = [mcp_runs.run(db, seq) for seq in set(_shortlist(db, query))]
    if query.same_repository_only:
        runs = [run for run in runs if run.repository == query.checkout.repository]
    texts = (mcp_search.words_of_run(db, run.seq) if query.words else "" for run in runs)
    matches = (_match(run, text, query) for run, text in zip(runs, texts, strict=True))
    return sorted(matches, key=_order)


def _shortlist(db: Db, query: SearchQuery) -> Iterator[int]:
    """The newest few runs for each of the REASONS."""
    here = query.checkout
    for name in query.ids:
        yield from mcp_search.with_id(db, name)
    if query.words:
        yield from mcp_search.with_new_words(db)
        longest = sorted(query.words, key=len, reverse=True)[:_MAX_WORDS_LOOKED_UP]
        forms = [_forms_of(db, word) for word in longest]
        for groups in [[word] for word in query.words], forms, *([each] for each in forms):
            yield from mcp_search.with_words(db, groups, here.repository)
        for workflow_id in mcp_search.workflow_ids(db):
            if _names_workflow(query, workflow_id):
                yield from mcp_search.of_workflow(db, workflow_id)
    if here.head_sha:
        yield from mcp_search.on_commit(db, here.head_sha)
    if here.branch:
        yield from mcp_search.on_branch(db, here.branch)
    yield from mcp_search.recently_active(db, here.repository)


def _forms_of(db: Db, word: str) -> list[str]:
    """The word, and longer ones that count as a partial match of it."""
    is_long = len(word) >= _MIN_PARTIAL_LENGTH
    return [word, *(mcp_search.words_containing(db, word) if is_long else ())]


def _names_workflow(query: SearchQuery, workflow_id: str) -> bool:
    """Whether a word starts one of the id's parts. "the" does not name `hypothesis-challenge`."""
    words = (word for word in query.words if len(word) >= _MIN_PARTIAL_LENGTH)
    return any(re.search(f"(^|[._-]){re.escape(word)}", workflow_id) for word in words)


def _least_to_match(word: str) -> str:
    """The text that a run must hold. A very short word counts only as a whole word."""
    return word if len(word) >= _MIN_PARTIAL_LENGTH else f" {word} "


def _match(run: McpRunRecord, text: str, query: SearchQuery) -> SearchMatch:
    words_found = [word for word in query.words if _least_to_match(word) in text]
    here = query.checkout
    share = sum(map(len, words_found)) / sum(map(len, query.words)) if words_found else 0
    has_all = share == 1 and all(f" {word} " in text for word in words_found)
    applies = {
        "matched_exact_id": run.run_id in query.ids or run.session_id in query.ids,
        "matched_notes": has_all,
        "matched_notes_partial": share >= _MIN_SHARE and not has_all,
        "matched_workflow_id": _names_workflow(query, run.workflow_id),
        "matched_head_sha": run.head_sha and run.head_sha == here.head_sha,
        "matched_branch": run.branch
        and here.branch
        and (run.branch.startswith(here.branch) or here.branch.startswith(run.branch)),
    }
    reasons = [reason for reason in applies if applies[reason]] or ["recency_fallback"]
    if run.repository == here.repository:
        reasons.append("matched_repo_root")
    wanted = {reason for name in query.given for reason in _ANSWERS.get(name, ())}
    return SearchMatch(run, tuple(reasons), share, bool(wanted) and wanted.isdisjoint(reasons))


def _order(match: SearchMatch) -> tuple[bool, int, bool, bool, float, float]:
    return (
        match.is_miss,
        _RANKS[match.reasons[0]],
        "matched_repo_root" not in match.reasons,
        match.run.step_id is None,
        0 if match.is_miss else -match.text_score,
        -match.run.updated_at,
    )
