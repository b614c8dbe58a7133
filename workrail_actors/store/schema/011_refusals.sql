-- The requests that a run's proxy refused. `host` is written as in `sandbox.hosts`.
CREATE TABLE refusals (
    run_id TEXT NOT NULL REFERENCES runs (id),
    host TEXT NOT NULL,
    reason TEXT NOT NULL,
    detail TEXT NOT NULL,
    UNIQUE (run_id, detail)
);
