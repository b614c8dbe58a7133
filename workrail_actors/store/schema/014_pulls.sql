-- The pull requests that runs have opened. The runs that work on one share its `branch`.
CREATE TABLE pulls (
    -- As in `runs`.
    item TEXT PRIMARY KEY,
    -- The run that opened it.
    run_id TEXT NOT NULL REFERENCES runs (id),
    trigger_id TEXT NOT NULL,
    repository TEXT NOT NULL,
    number INTEGER NOT NULL,
    url TEXT NOT NULL,
    branch TEXT NOT NULL,
    requester TEXT,
    opened_at REAL NOT NULL,
    -- The rest is as the forge last showed it.
    state TEXT NOT NULL,
    ended_at REAL,
    head TEXT,
    ci TEXT,
    review TEXT,
    conflicts INTEGER NOT NULL,
    -- Whether it holds a commit that no run made.
    edited INTEGER NOT NULL
);
CREATE INDEX pulls_by_branch ON pulls (branch);
CREATE INDEX open_pulls ON pulls (trigger_id) WHERE state = 'open';

-- The root runs that are set to open a pull request, so that the cost of those that fail to counts.
CREATE TABLE pull_attempts (
    run_id TEXT PRIMARY KEY REFERENCES runs (id),
    repository TEXT NOT NULL,
    requester TEXT
) WITHOUT ROWID;
