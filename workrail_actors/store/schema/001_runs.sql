-- Times are seconds since the epoch.

CREATE TABLE installation (created_at REAL NOT NULL);
INSERT INTO installation VALUES (CAST(strftime('%s') AS REAL));

-- Compiled workflows, pinned by the runs that use them.
CREATE TABLE workflows (hash TEXT PRIMARY KEY, body TEXT NOT NULL);

CREATE TABLE runs (
    seq INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    trigger_id TEXT,
    workflow_id TEXT NOT NULL,
    goal TEXT NOT NULL,
    workspace TEXT NOT NULL,
    parent_id TEXT REFERENCES runs (id),
    root_id TEXT NOT NULL,
    depth INTEGER NOT NULL,
    -- The root's seq, so that children start ahead of newer requests.
    rank INTEGER NOT NULL,
    -- Runs that share a lane, or an item, go one at a time. `ready`: none is ahead of this one.
    lane TEXT,
    item TEXT,
    ready INTEGER NOT NULL DEFAULT 0,
    state TEXT NOT NULL,
    reason TEXT,
    detail TEXT,
    resume_at REAL,
    created_at REAL NOT NULL,
    started_at REAL,
    ended_at REAL,
    step_id TEXT,
    step_title TEXT,
    steps_done INTEGER NOT NULL DEFAULT 0,
    turns INTEGER NOT NULL DEFAULT 0,
    -- Includes the run's descendants.
    cost_usd REAL NOT NULL DEFAULT 0,
    -- Includes, for each group of children that has ended, the longest one's.
    active_s REAL NOT NULL DEFAULT 0,
    max_cost_usd REAL NOT NULL
);
CREATE INDEX runs_by_state ON runs (state, ready, rank);
CREATE INDEX runs_by_parent ON runs (parent_id) WHERE parent_id IS NOT NULL;
CREATE INDEX runs_due ON runs (resume_at) WHERE resume_at IS NOT NULL;
CREATE INDEX open_runs_by_trigger ON runs (trigger_id, depth) WHERE ended_at IS NULL;
CREATE INDEX open_runs_by_lane ON runs (lane, seq) WHERE ended_at IS NULL;
CREATE INDEX open_runs_by_item ON runs (item, seq) WHERE ended_at IS NULL;

-- Apart from `runs`, as it can be large and never changes.
CREATE TABLE requests (run_id TEXT PRIMARY KEY REFERENCES runs (id), body TEXT NOT NULL);

CREATE TABLE dedupe_keys (
    scope TEXT NOT NULL,
    key TEXT NOT NULL,
    run_id TEXT NOT NULL REFERENCES runs (id),
    PRIMARY KEY (scope, key)
) WITHOUT ROWID;

-- Where a run stands in its workflow: written once a step.
CREATE TABLE positions (
    run_id TEXT PRIMARY KEY REFERENCES runs (id),
    workflow_hash TEXT NOT NULL REFERENCES workflows (hash),
    state TEXT NOT NULL
);

-- Where a run stands in its conversation: written with every message.
CREATE TABLE bookmarks (run_id TEXT PRIMARY KEY REFERENCES runs (id), body TEXT NOT NULL);

CREATE TABLE messages (
    seq INTEGER PRIMARY KEY,
    run_id TEXT NOT NULL REFERENCES runs (id),
    conversation INTEGER NOT NULL,
    role TEXT NOT NULL,
    content TEXT NOT NULL
);
CREATE INDEX messages_by_run ON messages (run_id, conversation);

CREATE TABLE steps (
    seq INTEGER PRIMARY KEY,
    run_id TEXT NOT NULL REFERENCES runs (id),
    step_id TEXT NOT NULL,
    title TEXT NOT NULL,
    notes TEXT NOT NULL,
    artifacts TEXT NOT NULL,
    accepted INTEGER NOT NULL,
    at REAL NOT NULL
);
CREATE INDEX steps_by_run ON steps (run_id);

-- Commands that the host ran itself: set-up, verification and checks.
CREATE TABLE checks (
    seq INTEGER PRIMARY KEY,
    run_id TEXT NOT NULL REFERENCES runs (id),
    source TEXT NOT NULL,
    step_id TEXT,
    command TEXT NOT NULL,
    exit_code INTEGER,
    output TEXT NOT NULL,
    duration_ms INTEGER NOT NULL,
    at REAL NOT NULL
);
CREATE INDEX checks_by_run ON checks (run_id);

-- `approved` is null until the operator decides.
CREATE TABLE approvals (
    run_id TEXT NOT NULL REFERENCES runs (id),
    key TEXT NOT NULL,
    subject TEXT NOT NULL,
    notes TEXT NOT NULL,
    approved INTEGER,
    reason TEXT,
    PRIMARY KEY (run_id, key)
);

-- The operator's messages to a run. `told`: a turn has taken it.
CREATE TABLE steering (
    seq INTEGER PRIMARY KEY,
    run_id TEXT NOT NULL REFERENCES runs (id),
    text TEXT NOT NULL,
    told INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX steering_by_run ON steering (run_id);

CREATE TABLE spend (
    day TEXT PRIMARY KEY,
    cost_usd REAL NOT NULL,
    input_tokens INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    cache_read_tokens INTEGER NOT NULL,
    cache_write_tokens INTEGER NOT NULL
);

-- The operator is told of each `topic` once.
CREATE TABLE notices (
    seq INTEGER PRIMARY KEY,
    id TEXT NOT NULL,
    run_id TEXT,
    topic TEXT UNIQUE,
    message TEXT NOT NULL,
    at REAL NOT NULL,
    read INTEGER NOT NULL DEFAULT 0
);
