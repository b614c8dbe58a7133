"""Getting started: `worktrain init` writes the files, and `worktrain doctor` checks them."""
