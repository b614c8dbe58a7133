"""The `worktrain` and `workrail` commands. They import lazily, so that they start fast."""
