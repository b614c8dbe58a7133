-- Goals, indexed so that any part of one is found, in any case.

-- The rowid is (the root's seq << 32) + the run's seq, so that matches come by root, newest first.
CREATE VIRTUAL TABLE run_goals USING fts5 (goal, tokenize = trigram, columnsize = 0);
INSERT INTO run_goals (rowid, goal)
SELECT (rank << 32) + seq, substr(json_extract(body, '$.goal'), 1, 100000)
FROM runs JOIN requests ON run_id = id ORDER BY 1;

-- The rowid is the run's seq. Triggers fill it, as a server of the last release may be running.
CREATE VIRTUAL TABLE mcp_goals USING fts5 (goal, tokenize = trigram, columnsize = 0);
INSERT INTO mcp_goals (rowid, goal) SELECT seq, substr(goal, 1, 100000) FROM mcp_runs ORDER BY seq;
CREATE TRIGGER mcp_goals_adds AFTER INSERT ON mcp_runs BEGIN
    INSERT INTO mcp_goals (rowid, goal) VALUES (new.seq, substr(new.goal, 1, 100000));
END;
CREATE TRIGGER mcp_goals_drops AFTER DELETE ON mcp_runs BEGIN
    DELETE FROM mcp_goals WHERE rowid = old.seq;
END;

-- To see whether a later run has taken the place of one that failed.
CREATE INDEX roots_by_item ON runs (item, seq) WHERE parent_id IS NULL AND item IS NOT NULL;
