-- With these, the console's one list of both kinds of run is a merge, and needs no sort.
CREATE INDEX roots_by_age ON runs (created_at) WHERE parent_id IS NULL;
CREATE INDEX mcp_runs_by_age ON mcp_runs (started_at);
