-- Lists and totals leave out child runs. These keep them from reading the whole table.
CREATE INDEX roots_by_state ON runs (state) WHERE parent_id IS NULL;
CREATE INDEX roots_by_end ON runs (ended_at, state) WHERE parent_id IS NULL AND ended_at IS NOT NULL;
CREATE INDEX unread_notices ON notices (seq) WHERE NOT read;
