-- The runs that went on with another run's pull request, for `pulls.forgotten`.
CREATE INDEX continuing_checkouts ON checkouts (branch)
WHERE previous_id IS NULL AND substr(branch, -length(run_id)) != run_id;
