-- Where the run's fetched history is, as JSON. Null until the run starts, and for a run that was
-- given a linked worktree of the user's checkout: those are converted when next opened.
ALTER TABLE checkouts ADD COLUMN source_json TEXT;

-- For a run in place, the mirror that holds the proposal. Null if the run's record holds it, or
-- the user's checkout.
ALTER TABLE proposals ADD COLUMN mirror TEXT;

-- With no branchStrategy these worked in place, and they must go on there.
UPDATE requests SET body = json_set(body, '$.settings.branchStrategy', 'none')
WHERE json_extract(body, '$.settings.branchStrategy') IS NULL
  AND NOT coalesce(json_extract(body, '$.settings.autoCommit'), 0)
  AND NOT coalesce(json_extract(body, '$.settings.autoOpenPR'), 0)
  AND json_extract(body, '$.origin.kind') IS NOT 'pull';
