-- Whether the run's sandbox shows the clone and the home folder at the paths that all runs share.
ALTER TABLE checkouts ADD COLUMN fixed_paths INTEGER NOT NULL DEFAULT 0;
