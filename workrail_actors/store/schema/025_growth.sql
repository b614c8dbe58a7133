-- So that no request reads more as the history grows.

-- How many root runs there are of each kind. `trigger_id` is empty for a run with no trigger.
CREATE TABLE run_counts (
    state TEXT NOT NULL,
    trigger_id TEXT NOT NULL,
    workflow_id TEXT NOT NULL,
    runs INTEGER NOT NULL,
    PRIMARY KEY (state, trigger_id, workflow_id)
) WITHOUT ROWID;
INSERT INTO run_counts
SELECT state, coalesce(trigger_id, ''), workflow_id, count(*) FROM runs
WHERE parent_id IS NULL GROUP BY 1, 2, 3;
CREATE TRIGGER run_counts_adds AFTER INSERT ON runs WHEN new.parent_id IS NULL BEGIN
    INSERT INTO run_counts VALUES (new.state, coalesce(new.trigger_id, ''), new.workflow_id, 1)
    ON CONFLICT DO UPDATE SET runs = runs + 1;
END;
CREATE TRIGGER run_counts_moves AFTER UPDATE OF state ON runs WHEN new.parent_id IS NULL BEGIN
    UPDATE run_counts SET runs = runs - 1
    WHERE (state, trigger_id, workflow_id) = (old.state, coalesce(old.trigger_id, ''), old.workflow_id);
    INSERT INTO run_counts VALUES (new.state, coalesce(new.trigger_id, ''), new.workflow_id, 1)
    ON CONFLICT DO UPDATE SET runs = runs + 1;
END;

-- Each of these has its rows in the order of `seq`, as lists do.
CREATE INDEX roots_by_kind ON runs (state, trigger_id, workflow_id) WHERE parent_id IS NULL;
CREATE INDEX mcp_runs_by_kind ON mcp_runs (workflow_id);

CREATE INDEX pulls_by_age ON pulls (opened_at);
CREATE INDEX pulls_by_run ON pulls (run_id);
CREATE INDEX closed_pulls ON pulls (trigger_id, number) WHERE state = 'closed';
CREATE INDEX refused_webhooks ON decisions (trigger_id, reason) WHERE outcome = 'refused';
