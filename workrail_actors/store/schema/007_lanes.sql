-- Why a run is not in line for its lane: it waits for an earlier run on its `item`, or for the
-- `operator`. Of the runs in line, the one that is `ready` holds the lane. A child is `ready` when
-- its root is.
ALTER TABLE runs ADD COLUMN aside TEXT;
DROP INDEX open_runs_by_lane;
CREATE INDEX runs_in_line ON runs (lane, ready, seq) WHERE ended_at IS NULL AND aside IS NULL;

-- The lane of a run that works in place is its folder.
UPDATE runs SET lane = real_path(workspace)
WHERE ended_at IS NULL AND lane IS NOT NULL AND (
    SELECT coalesce(
        json_extract(body, '$.settings.branchStrategy') = 'none',
        NOT (json_extract(body, '$.settings.autoCommit') IS 1
             OR json_extract(body, '$.settings.autoOpenPR') IS 1
             OR json_extract(body, '$.origin.kind') IS 'pull'))
    FROM requests WHERE run_id = runs.id);

UPDATE runs AS this SET aside = 'item'
WHERE ended_at IS NULL AND NOT ready
AND EXISTS (SELECT 1 FROM runs WHERE item = this.item AND seq < this.seq AND ended_at IS NULL);

UPDATE runs SET aside = 'operator'
WHERE ended_at IS NULL AND NOT instr(lane, '/') AND id NOT IN (
    SELECT root_id FROM runs WHERE ended_at IS NULL
    AND NOT (state = 'parked' AND reason IN ('cost_cap', 'approval', 'children')));

-- Two triggers may each have a started run in one folder. The older continues first.
UPDATE runs SET ready = root_id IN (
    SELECT id FROM (
        SELECT id, lane, row_number() OVER (PARTITION BY lane ORDER BY started_at IS NULL, seq) AS n
        FROM runs WHERE ended_at IS NULL AND aside IS NULL AND parent_id IS NULL)
    WHERE lane IS NULL OR n = 1)
WHERE ended_at IS NULL;
