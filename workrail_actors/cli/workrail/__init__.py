"""The `workrail` command: the MCP server (cli/serving.py), and its subcommands (commands.py)."""

import sys


def main() -> None:
    # Imported here: editors run the bare command, which must not wait for click or the engine.
    if sys.argv[1:] in ([], ["start"]):
        from workrail_actors.cli.serving import serve

        serve()
    else:
        from workrail_actors.cli.workrail.commands import workrail

        workrail(prog_name="workrail")
