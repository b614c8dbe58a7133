-- The follow-up runs of a pull request. One that a maintainer asked for is not `automatic`.
CREATE TABLE rounds (
    item TEXT NOT NULL REFERENCES pulls (item),
    run_id TEXT NOT NULL REFERENCES runs (id),
    automatic INTEGER NOT NULL,
    PRIMARY KEY (item, run_id)
) WITHOUT ROWID;

-- What has been dealt with on a pull request: by a round or, with no `run_id`, by a comment.
CREATE TABLE pull_causes (
    item TEXT NOT NULL REFERENCES pulls (item),
    key TEXT NOT NULL,
    run_id TEXT REFERENCES runs (id),
    PRIMARY KEY (item, key)
) WITHOUT ROWID;

-- The comments whose mention a trigger has accepted. A round takes all that are waiting.
CREATE TABLE pull_mentions (
    item TEXT NOT NULL REFERENCES pulls (item),
    comment_id TEXT NOT NULL,
    by_guest INTEGER NOT NULL,
    PRIMARY KEY (item, comment_id)
) WITHOUT ROWID;
