"""`python -m workrail_actors` is `worktrain`."""

from workrail_actors.cli.worktrain import main

main(prog_name="worktrain")
