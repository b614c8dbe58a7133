"""The daemon's own use of git: fetching, a run's files, commits and pushes."""
