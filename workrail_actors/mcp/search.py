"""Ranks stored runs for resume_session, by id, words, commit, branch and recency."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from workrail_actors.git import Git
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


@dataclass(frozen=True, slots=True)
class SearchMatch:
    """A run, with the keys of REASONS that apply to it, best first."""

    run: McpRunRecord
    reasons: tuple[str, ...]
    text_score: float

    @property
    def confidence(self) -> str:
        if _RANKS[self.reasons[0]] <= _RANKS["matched_notes"]:
            return "strong"
        return "weak" if self.reasons == ("recency_fallback",) else "medium"


def words_of(text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(_WORD.findall(unicodedata.normalize("NFKC", text).lower())))


def searchable(text: str) -> str:
    """The text's words as they are stored for searching, with a space on each side of each."""
    words = words_of(text)
    return f" {' '.join(words)} " if words else ""


def rank_runs(
    runs: Iterable[McpRunRecord], texts: Iterable[tuple[int, str]], query: SearchQuery
) -> list[SearchMatch]:
    """The runs, best match first. `texts` pairs a run's `seq` with its searchable words."""
    # For each run, the query words found in it: True for a whole word, False for part of one.
    found: dict[int, dict[str, bool]] = defaultdict(dict)
    for seq, text in texts if query.words else ():
        words_found = found[seq]
        for word in query.words:
            if not words_found.get(word) and word in text:
                whole = f" {word} " in text
                if whole or len(word) >= _MIN_PARTIAL_LENGTH:
                    words_found[word] = whole
    return sorted((_match(run, found[run.seq], query) for run in runs), key=_order)


def _match(run: McpRunRecord, words_found: Mapping[str, bool], query: SearchQuery) -> SearchMatch:
    here = query.checkout
    share = sum(map(len, words_found)) / sum(map(len, query.words)) if words_found else 0
    has_all = share == 1 and all(words_found.values())
    applies = {
        "matched_exact_id": run.run_id in query.ids or run.session_id in query.ids,
        "matched_notes": has_all,
        "matched_notes_partial": share >= _MIN_SHARE and not has_all,
        "matched_workflow_id": any(
            len(word) >= _MIN_PARTIAL_LENGTH and word in run.workflow_id for word in query.words
        ),
        "matched_head_sha": run.head_sha and run.head_sha == here.head_sha,
        "matched_branch": run.branch
        and here.branch
        and (run.branch.startswith(here.branch) or here.branch.startswith(run.branch)),
    }
    reasons = [reason for reason in applies if applies[reason]] or ["recency_fallback"]
    if run.repository == here.repository:
        reasons.append("matched_repo_root")
    return SearchMatch(run, tuple(reasons), share)


def _order(match: SearchMatch) -> tuple[int, bool, bool, float, float]:
    return (
        _RANKS[match.reasons[0]],
        "matched_repo_root" not in match.reasons,
        match.run.step_id is None,
        -match.text_score,
        -match.run.updated_at,
    )
