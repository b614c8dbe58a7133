"""`worktrain backup` and `worktrain restore`: the daemon's state as one file, an archive."""
