"""The `workrail` command."""

import sys


def main() -> None:
    # Imported here: editors run the bare command, which must not wait for click or the engine.
    from workrail_actors.cli.workrail_verbs import workrail

    workrail(sys.argv[1:] or ["--help"], prog_name="workrail")
