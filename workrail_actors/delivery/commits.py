"""Making a run's commit. That is done before the proof, so that what passes is what is pushed."""

import re
import textwrap

from workrail_actors.delivery.sanitize import sanitize_plain
from workrail_actors.domain.delivery_settings import CommitOptions
from workrail_actors.domain.request import Request
from workrail_actors.git import Git
from workrail_actors.markdown import blocks
from workrail_actors.masking import Masker
from workrail_actors.repositories.remotes import RunRepository
from workrail_actors.text import first_line, one_line, paragraphs
from workrail_actors.workflows.handoff import read_handoff
from workrail_actors.workspace.git.clone import RunClone

_PROPOSED_REF = "refs/proposed"
_RUN_TRAILER = "Worktrain-Session: "
_WIDTH = 72
_LINE = re.compile(r"^([ >]*(?:[-*+] +|\d+[.)] +)?)(.+)", re.MULTILINE)


def make_commit(
    clone: RunClone,
    tree: str,
    message: str,
    repository: RunRepository,
    options: CommitOptions,
    *,
    merges: bool = False,
) -> str:
    """Commit a tree. The same tree and message give the same commit, also after a park."""
    record, spec = clone.record, clone.spec
    parent, merged = spec.merge_head or spec.start, spec.base if merges else None
    parents = f"{parent} {merged}" if merged else parent
    earlier = record.git.ask("log", "-1", "--format=%H%n%T %P%n%B", _PROPOSED_REF, "--") or ""
    commit, _, content = earlier.partition("\n")
    if not content.startswith(f"{tree} {parents}\n{message.rstrip()}"):
        commit = record.commit(tree, parent, message, repository.user_config, options, merged)
        record.keep(_PROPOSED_REF, commit)
    return commit


def commit_message(request: Request, run_id: str, notes: str, masker: Masker) -> str:
    handoff, origin = read_handoff(notes), request.origin
    subject = masker.text(handoff.subject or first_line(request.goal) or request.workflow_id)
    body = masker.text(handoff.commit_body or handoff.body or handoff.prose)
    issue = origin.number if origin and origin.kind == "issue" else None
    text = sanitize_plain(paragraphs(one_line(subject, 100), body), 2000, issue)
    subject, _, body = text.partition("\n\n")
    co_author = "Co-authored-by: WorkTrain <worktrain@noreply.local>"
    return paragraphs(subject, wrap_prose(body), f"{_RUN_TRAILER}{run_id}\n{co_author}\n")


def commit_of_run(git: Git, run_id: str, start: str, tip: str) -> str | None:
    """The run's commit between these two. A restored run may have delivered one already."""
    search = "--fixed-strings", f"--grep={_RUN_TRAILER}{run_id}"
    return git.ask("rev-list", "-1", *search, f"{start}..{tip}", "--") or None


def wrap_prose(text: str) -> str:
    """Wrap long lines as git's convention asks. Code, tables, headings and addresses stay whole."""

    def wrap(line: re.Match[str]) -> str:
        marker, words = line.groups()
        if len(line[0]) <= _WIDTH or words.startswith("#"):
            return line[0]
        return textwrap.fill(
            words,
            _WIDTH,
            initial_indent=marker,
            subsequent_indent=re.sub("[^>]", " ", marker),
            break_long_words=False,
            break_on_hyphens=False,
        )

    return "".join(
        _LINE.sub(wrap, block.source) if block.kind == "text" else block.source
        for block in blocks(text)
    )
