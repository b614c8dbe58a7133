"""The `worktrain` and `workrail` commands, and the few modules that they share."""
