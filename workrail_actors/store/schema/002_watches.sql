-- How far each polling or scheduled trigger has got. Times are seconds since the epoch.
CREATE TABLE watches (
    trigger_id TEXT PRIMARY KEY,
    -- The repository or the schedule, once known. A trigger that is given another starts afresh.
    subject TEXT,
    -- These two go by the forge's clock.
    started_at REAL NOT NULL,
    cursor REAL,
    polled_at REAL,
    error TEXT,
    quota INTEGER
);

CREATE TABLE seen_items (
    trigger_id TEXT NOT NULL,
    kind TEXT NOT NULL,
    number INTEGER NOT NULL,
    body TEXT NOT NULL,
    -- When it was last read, if it was closed then.
    closed_at REAL,
    PRIMARY KEY (trigger_id, kind, number)
) WITHOUT ROWID;
CREATE INDEX seen_items_closed ON seen_items (trigger_id, closed_at) WHERE closed_at IS NOT NULL;

-- Webhooks that were answered, and whose item has not been looked at yet.
CREATE TABLE hints (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    trigger_id TEXT NOT NULL,
    head TEXT,
    body TEXT NOT NULL
);
CREATE INDEX hints_by_trigger ON hints (trigger_id, head);

-- `kind` and `number` are null for a schedule's tick and a generic webhook.
CREATE TABLE decisions (
    seq INTEGER PRIMARY KEY,
    trigger_id TEXT NOT NULL,
    kind TEXT,
    number INTEGER,
    at REAL NOT NULL,
    outcome TEXT NOT NULL,
    reason TEXT NOT NULL,
    run_id TEXT REFERENCES runs (id),
    -- The login, if a stranger started the run.
    guest TEXT
);
CREATE INDEX decisions_by_item ON decisions (trigger_id, number);
CREATE INDEX decisions_by_time ON decisions (trigger_id, at);
CREATE INDEX decisions_for_guests ON decisions (trigger_id, at) WHERE guest IS NOT NULL;

CREATE TABLE own_pushes (sha TEXT PRIMARY KEY, trigger_id TEXT, at REAL NOT NULL) WITHOUT ROWID;
CREATE INDEX own_pushes_by_trigger ON own_pushes (trigger_id, at);
