-- The worktree of a root run.
CREATE TABLE checkouts (
    run_id TEXT PRIMARY KEY REFERENCES runs (id),
    folder TEXT NOT NULL,
    repository TEXT NOT NULL,
    base_branch TEXT NOT NULL,
    base TEXT NOT NULL,
    -- The commit that the agent works on: the base, or a pull's head.
    start TEXT NOT NULL,
    -- Null if it is read-only.
    branch TEXT,
    -- The run that this one was chained to, and whose files it begins with.
    previous_id TEXT REFERENCES runs (id),
    -- The files that passed the checks. Null if they are those of `start`.
    tree TEXT,
    commit_id TEXT,
    -- Set once the retention time is over: `removed`, or `kept` for work that was not delivered.
    fate TEXT
);
CREATE INDEX checkouts_by_branch ON checkouts (branch);
CREATE INDEX checkouts_to_prune ON checkouts (run_id) WHERE fate IS NULL;

-- The change that a run is about: a pull's, or that of the run which it was chained to.
CREATE TABLE proposals (
    run_id TEXT PRIMARY KEY REFERENCES runs (id),
    base_branch TEXT NOT NULL,
    base TEXT NOT NULL,
    head TEXT NOT NULL
);

-- For people to read. Apart from `checkouts`, as it can be large.
CREATE TABLE diffs (run_id TEXT PRIMARY KEY REFERENCES runs (id), body TEXT NOT NULL);

CREATE TABLE deliveries (
    seq INTEGER PRIMARY KEY,
    -- New whenever there is something new to say, as there is for a status comment.
    id TEXT NOT NULL,
    run_id TEXT NOT NULL REFERENCES runs (id),
    kind TEXT NOT NULL,
    state TEXT NOT NULL,
    due_at REAL NOT NULL,
    attempts INTEGER NOT NULL DEFAULT 0,
    error TEXT,
    receipt TEXT,
    url TEXT,
    delivered_at REAL,
    UNIQUE (run_id, kind)
);
CREATE INDEX deliveries_pending ON deliveries (kind, due_at) WHERE state = 'pending';
CREATE INDEX deliveries_sending ON deliveries (kind) WHERE state = 'sending';

-- What our reviews of a pull have said, so that the next one does not say it again.
CREATE TABLE posted_findings (
    trigger_id TEXT NOT NULL,
    number INTEGER NOT NULL,
    severity TEXT NOT NULL,
    summary TEXT NOT NULL,
    path TEXT NOT NULL,
    line INTEGER
);
CREATE INDEX posted_findings_by_pull ON posted_findings (trigger_id, number);

-- Runs whose request has lost its payload to `retentionDays`.
CREATE TABLE pruned_requests (run_id TEXT PRIMARY KEY REFERENCES runs (id)) WITHOUT ROWID;
