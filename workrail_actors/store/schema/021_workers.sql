CREATE TABLE placements (
    root_id TEXT PRIMARY KEY REFERENCES runs (id),
    label TEXT NOT NULL,
    worker TEXT,
    folder_id TEXT,
    lost_work INTEGER NOT NULL DEFAULT 0,
    lease_id TEXT,
    token_hash TEXT
) WITHOUT ROWID;
CREATE UNIQUE INDEX placements_by_lease ON placements (lease_id) WHERE lease_id IS NOT NULL;

CREATE TABLE workers (
    name TEXT PRIMARY KEY,
    labels TEXT NOT NULL,
    slots INTEGER NOT NULL,
    state TEXT NOT NULL,
    problem TEXT NOT NULL,
    seen_at REAL NOT NULL
) WITHOUT ROWID;
