"""Filling a database with a long history, and counting the work that SQLite then does."""

import sqlite3
from collections import Counter

from tests.support.history import add_run
from workrail_actors.store.runs import Ended, RunState

# Each run has a row in every table that is never emptied. `past` has `n`, `name` and `at`.
_ROWS = {
    """runs (seq, rank, id, root_id, trigger_id, workflow_id, goal, workspace, depth, item, state,
             reason, created_at, started_at, ended_at, cost_usd, max_cost_usd)""": """
        n, n, name, name, trigger, 'one-step', 'Mend ' || n, '/project', 0, 'old#' || n,
        iif(n % 5, 'success', 'error'), 'end_turn', at, at, at, 0.3, 5""",
    "run_goals (rowid, goal)": "(n << 32) + n, 'Mend ' || n",
    "requests": """name, iif(n > 9, json_object('settings', json_object()),
                              (SELECT body FROM requests WHERE rowid = 1))""",
    "pruned_requests": "name",
    "dedupe_keys": "trigger, n, name",
    "steps (run_id, step_id, title, notes, artifacts, accepted, at)": """
        name, 's', 'S', '', '[]', 1, at""",
    "checks (run_id, source, command, output, duration_ms, at)": "name, 'check', 'true', '', 1, at",
    "approvals": "name, '1:1', 'S', '', 1, NULL",
    "orders (run_id, kind)": "name, 'approve'",
    "notices (id, run_id, message, at, read)": "name, name, 'Done.', at, 1",
    "checkouts (run_id, folder, repository, base_branch, base, start, branch, fate)": """
        name, '/gone/clones/' || name, '', 'main', hex(zeroblob(20)), hex(zeroblob(20)),
        'worktrain/' || name, 'removed'""",
    "deliveries (id, run_id, kind, state, due_at)": "name, name, 'push', 'delivered', at",
    """pulls (item, run_id, trigger_id, repository, number, url, branch, opened_at, state, ended_at,
              conflicts, edited)""": """
        'pull#' || n, name, trigger, 'acme/shop', 1000 + n, '', 'worktrain/' || name, at,
        iif(n % 5, 'merged', 'closed'), at + 9, 0, 0""",
    "pull_attempts": "name, 'acme/shop', 'maria'",
    "rounds": "'pull#' || n, name, 1",
    "posted_findings": "trigger, 1000 + n, 'major', 'Wrong.', 'app.py', 1",
    # These are pruned by age, so they are recent.
    "decisions (trigger_id, kind, number, at, outcome, reason, run_id)": """
        trigger, 'issue', 1000 + n, :now - 9, 'fired', 'Labelled.', name""",
    "seen_items": "trigger, 'issue', 1000 + n, '{}', NULL",
    """mcp_runs (seq, session_id, run_id, workflow_id, workflow_hash, goal, workspace, repository,
                 branch, head_sha, tip, started_at, updated_at, completed_at)""": """
        n, 'sess_' || name, 'run_' || name, 'one-step', '', 'Mend ' || n, '/project', '/project',
        'main', 'a', n, at, at, iif(n % 5, NULL, at)""",
    "mcp_nodes (id, run, outcome, at, context, state, findings, notes, artifacts)": """
        n, n, 'started', at, 1, '{}', '[]', '', '[]'""",
}


def add_history(db, runs, triggers, now):
    """Add this many runs of each kind to an empty database. All but one ended a year ago."""
    db.execute("PRAGMA foreign_keys = OFF")
    db.execute("PRAGMA cache_size = -100000")
    db.execute("BEGIN")
    add_run(db, at=now, then=Ended(RunState.SUCCESS, "end_turn"))
    db.execute("INSERT INTO mcp_contexts VALUES (1, '{}')")
    db.execute(
        """CREATE TEMP TABLE past AS
           WITH RECURSIVE numbers (n) AS (SELECT 2 UNION ALL SELECT n + 1 FROM numbers LIMIT ?1)
           SELECT n, printf('%08x-0000-4000-8000-000000000000', n * 4096) AS name,
                  ?2 - 400 * 86400 - ?1 + n AS at, iif(n % 2, ?3, ?4) AS trigger FROM numbers""",
        [runs, now, *triggers],
    )
    for table, values in _ROWS.items():
        db.execute(f"INSERT INTO {table} SELECT {values} FROM past", {"now": now})
    db.execute("UPDATE mcp_search SET words = ' mend orders '")
    db.execute("COMMIT")


class StepCounter:
    """Counts the steps of SQLite's virtual machine, on every connection that is opened after it."""

    EVERY = 100

    def __init__(self, monkeypatch):
        self._steps = Counter()
        self._connect = sqlite3.connect
        monkeypatch.setattr(sqlite3, "connect", self._counting)

    def take(self):
        """The steps of each statement since the last call."""
        taken, self._steps = self._steps, Counter()
        return taken

    def _counting(self, *arguments, **options):
        db, latest = self._connect(*arguments, **options), [""]

        def began(statement):
            if not statement.startswith("--"):  # a trigger, or a statement of FTS5's own
                latest[0] = " ".join(statement.split())

        db.set_trace_callback(began)
        db.set_progress_handler(lambda: self._steps.update({latest[0]: self.EVERY}), self.EVERY)
        return db
