"""The daemon's side of a run's repository: what to fetch, from where, and when to remove it."""
