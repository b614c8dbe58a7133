-- The tree that a command was run on, if that was in a clean checkout.
ALTER TABLE checks ADD COLUMN tree TEXT;

-- What the host found out about a root run's result, as JSON.
CREATE TABLE evidence (run_id TEXT PRIMARY KEY REFERENCES runs (id), body TEXT NOT NULL);
