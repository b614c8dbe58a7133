-- Runs that people's own agents follow over MCP. Each is a tree of nodes, and only ever grows.

-- Signs tokens. Kept here, so that a token is good wherever its run is, and nowhere else.
CREATE TABLE mcp_key (secret BLOB NOT NULL);
INSERT INTO mcp_key VALUES (randomblob(32));

CREATE TABLE mcp_runs (
    seq INTEGER PRIMARY KEY,
    session_id TEXT NOT NULL UNIQUE,
    run_id TEXT NOT NULL UNIQUE,
    workflow_id TEXT NOT NULL,
    workflow_hash TEXT NOT NULL,
    goal TEXT NOT NULL,
    model_tier TEXT,
    workspace TEXT NOT NULL,
    repository TEXT NOT NULL,
    branch TEXT,
    head_sha TEXT,
    -- The end of the most recently active branch, and the step that is pending there.
    tip INTEGER,
    step_id TEXT,
    step_title TEXT,
    started_at REAL NOT NULL,
    updated_at REAL NOT NULL,
    completed_at REAL
);
CREATE INDEX mcp_runs_by_activity ON mcp_runs (updated_at);

-- Apart from the nodes, which share one for as long as it does not change.
CREATE TABLE mcp_contexts (id INTEGER PRIMARY KEY, body TEXT NOT NULL);

-- A run's root, or an answer to the step that was pending at `parent`, with the state it led to.
CREATE TABLE mcp_nodes (
    id INTEGER PRIMARY KEY,
    run INTEGER NOT NULL REFERENCES mcp_runs,
    parent INTEGER REFERENCES mcp_nodes,
    attempt INTEGER,
    outcome TEXT NOT NULL CHECK (outcome IN ('started', 'advanced', 'blocked')),
    at REAL NOT NULL,
    checkpointed_at REAL,
    step_id TEXT,
    step_title TEXT,
    digest TEXT,
    context INTEGER NOT NULL REFERENCES mcp_contexts,
    state TEXT NOT NULL,
    findings TEXT NOT NULL,
    notes TEXT NOT NULL,
    artifacts TEXT NOT NULL,
    -- This is what records a step once, however many processes are handed the same token.
    UNIQUE (parent, attempt)
);
CREATE INDEX mcp_nodes_by_run ON mcp_nodes (run);

-- The distinct words of a goal or of one step's notes, for searching.
CREATE TABLE mcp_words (run INTEGER NOT NULL REFERENCES mcp_runs, words TEXT NOT NULL);
