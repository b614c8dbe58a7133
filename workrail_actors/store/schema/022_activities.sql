-- What a running run waits for that its transcript does not show: a check, or a failing model API.
CREATE TABLE activities (
    run_id TEXT PRIMARY KEY REFERENCES runs (id),
    kind TEXT NOT NULL,
    detail TEXT NOT NULL,
    attempts INTEGER NOT NULL,
    began_at REAL NOT NULL
) WITHOUT ROWID;
CREATE TRIGGER activities_end_with_state AFTER UPDATE OF state ON runs BEGIN
    DELETE FROM activities WHERE run_id = new.id;
END;
