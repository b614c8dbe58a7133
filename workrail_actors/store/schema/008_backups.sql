-- The user's uncommitted work, saved before a root run worked in place. `body` and `loss` are JSON.
CREATE TABLE backups (
    run_id TEXT PRIMARY KEY REFERENCES runs (id),
    body TEXT NOT NULL,
    -- Null until the run has ended, and the folder has been compared with the backup.
    loss TEXT,
    -- Whether it outlasts the retention time, because work was lost or could not be compared.
    keep INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX backups_to_compare ON backups (run_id) WHERE loss IS NULL;
