"""Options that several commands share."""

from pathlib import Path

import click

config_option = click.option(
    "--config",
    "config_path",
    type=click.Path(path_type=Path),
    help="The triggers.yml to use. Otherwise the first one in WORKRAIL_DEFAULT_WORKSPACE, "
    "the current directory and ~/.workrail.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for programs.")
