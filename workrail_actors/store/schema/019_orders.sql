-- Who started each run by hand, and who gave each order. `gate` is the title of what was approved or rejected.
CREATE TABLE orders (
    seq INTEGER PRIMARY KEY,
    run_id TEXT NOT NULL REFERENCES runs (id),
    kind TEXT NOT NULL,
    sender TEXT,
    channel TEXT,
    at REAL,
    gate TEXT,
    text TEXT
);
CREATE INDEX orders_by_run ON orders (run_id);

-- Earlier releases kept these decisions, but not who made them or when.
INSERT INTO orders (run_id, kind, gate, text)
SELECT run_id, iif(approved, 'approve', 'reject'), subject, nullif(reason, '')
FROM approvals WHERE approved IS NOT NULL ORDER BY rowid;
