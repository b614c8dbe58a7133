"""A review's verdict, and the findings already posted on a pull request."""

from collections.abc import Iterable
from dataclasses import astuple, dataclass
from typing import Any

from workrail_actors.store import progress
from workrail_actors.store.database import Db

_VERDICT_FOR = {"critical": "blocking", "major": "blocking", "minor": "minor", "nit": "minor"}


@dataclass(frozen=True, slots=True)
class Finding:
    severity: str
    summary: str
    path: str  # empty if it is not about one file
    line: int | None

    @property
    def place(self) -> str:
        return f"{self.path}:{self.line}" if self.path and self.line else self.path

    @property
    def identity(self) -> tuple[str, ...]:
        """The key for spotting a repeated finding. It omits the line, which pushes move."""
        return self.path, *self.summary.split()


@dataclass(frozen=True, slots=True)
class Verdict:
    word: str
    summary: str
    findings: tuple[Finding, ...]


def verdict(db: Db, run_id: str) -> Verdict | None:
    """Read the run's last `wr.review_verdict` artifact, which may not have been validated."""
    artifacts = [a for step in progress.steps(db, run_id) if step.accepted for a in step.artifacts]
    for artifact in reversed(with_derived_verdicts(artifacts)):
        match artifact:
            case {"kind": "wr.review_verdict", "verdict": str(word), "findings": list(findings)}:
                usable = (f for f in findings if isinstance(f, dict) and f.get("summary"))
                return Verdict(word, str(artifact.get("summary", "")), tuple(map(_finding, usable)))
    return None


def with_derived_verdicts(artifacts: Iterable[Any]) -> tuple[Any, ...]:
    """The artifacts, with each review's verdict set to what its findings amount to."""
    return tuple(map(_with_derived_verdict, artifacts))


def _with_derived_verdict(artifact: Any) -> Any:
    match artifact:
        # With no findings the agent's verdict stands: it may block a change that it could not read.
        case {"kind": "wr.review_verdict", "findings": [_, *_] as findings}:
            severities = (f.get("severity") if isinstance(f, dict) else None for f in findings)
            words = {_VERDICT_FOR.get(str(severity).strip().lower()) for severity in severities}
            # A severity that we do not know gives no ground to overrule the agent's `blocking`.
            blocks = "blocking" in words or (
                None in words and artifact.get("verdict") == "blocking"
            )
            return {**artifact, "verdict": "blocking" if blocks else "minor"}
    return artifact


def _finding(given: dict[str, Any]) -> Finding:
    path = str(given.get("path") or given.get("file") or "").removeprefix("./")
    line = str(given.get("line") or given.get("startLine"))
    number = int(line) if line.isdecimal() and len(line) < 10 else None
    return Finding(str(given.get("severity", "minor")), str(given["summary"]), path, number)


def posted(db: Db, trigger_id: str, number: int) -> list[Finding]:
    query = """SELECT severity, summary, path, line FROM posted_findings
               WHERE trigger_id = ? AND number = ? ORDER BY rowid"""
    return [Finding(*row) for row in db.execute(query, [trigger_id, number])]


def add_posted(db: Db, trigger_id: str, number: int, findings: Iterable[Finding]) -> None:
    rows = [(trigger_id, number, *astuple(finding)) for finding in findings]
    db.executemany("INSERT INTO posted_findings VALUES (?, ?, ?, ?, ?, ?)", rows)
