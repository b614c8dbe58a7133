-- Runs whose agent has finished, or is about to, and so takes no more messages.
CREATE TABLE closed_to_messages (run_id TEXT PRIMARY KEY REFERENCES runs (id)) WITHOUT ROWID;

-- Runs for which a message on the forge came too late. Their status comment says so.
CREATE TABLE late_messages (run_id TEXT PRIMARY KEY REFERENCES runs (id)) WITHOUT ROWID;
