"""The subcommands of `workrail`. Each imports the engine itself, so that help is quick."""

import json
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING

import click

from workrail_actors import __version__
from workrail_actors.cli.group import UserErrorGroup
from workrail_actors.cli.output import pad_columns, say, warn
from workrail_actors.cli.worktrain.console import console
from workrail_actors.errors import UserError
from workrail_actors.settings import load_settings
from workrail_actors.text import one_line

if TYPE_CHECKING:
    from workrail_actors.workflows.catalog import Catalog, Listing

CONFIG_TEMPLATE = {"WORKFLOW_STORAGE_PATH": "", "WORKFLOW_GIT_REPOS": ""}


@click.group(
    cls=UserErrorGroup, commands=[console], context_settings={"help_option_names": ["-h", "--help"]}
)
@click.version_option(__version__, message="%(prog)s %(version)s")
def workrail() -> None:
    """Step-by-step workflows for coding agents.

    With no command, it is the MCP server. For the others, the working directory is the workspace.
    """


@workrail.command()
def start() -> None:
    """Serve MCP on stdio, or over HTTP if WORKRAIL_TRANSPORT is http."""
    from workrail_actors.cli.serving import serve

    serve()


@workrail.command()
@click.option(
    "-w",
    "--workspace",
    type=click.Path(path_type=Path),
    help="The folder that holds triggers.yml, or the file itself.",
)
def daemon(workspace: Path | None) -> None:
    """Run workflows unattended, as `worktrain daemon` does."""
    from workrail_actors.daemon import run_daemon

    run_daemon(workspace)


@workrail.command()
@click.argument(
    "paths", metavar="FILE...", nargs=-1, required=True, type=click.Path(readable=False)
)
def validate(paths: tuple[str, ...]) -> None:
    """Report every error and warning in workflow files."""
    from workrail_actors.workflows.lint import warnings_of
    from workrail_actors.workflows.loader import read_definition
    from workrail_actors.workflows.sources.files import read_file

    catalog, failed = _catalog(), False
    routine = partial(catalog.routine, workspace=Path.cwd())
    for path in paths:
        try:
            definition = read_definition(read_file(Path(path)), path, routine)
            for warning in warnings_of(definition):
                say(f"warning: {warning}")
            workflow = catalog.compile(definition, Path.cwd())
        except UserError as error:
            failed = True
            for line in str(error).splitlines():
                say(f"error: {line}")
        else:
            say(f"{path}: {workflow.id} is valid.")
    if failed:
        raise click.exceptions.Exit(1)


@workrail.command("list")
@click.option("-v", "--verbose", is_flag=True, help="Add each one's description and file.")
def list_workflows(verbose: bool) -> None:
    """List the workflows that can be started here."""
    listing = _catalog().listing(Path.cwd())
    rows = [[w.workflow.id, w.source.kind, one_line(w.workflow.name)] for w in listing.workflows]
    for item, row in zip(listing.workflows, _aligned(rows), strict=True):
        say(row)
        if verbose:
            description = one_line(item.workflow.description)
            wrapped = click.wrap_text(description, 100, initial_indent="  ", subsequent_indent="  ")
            say(f"{wrapped}\n  Version {item.workflow.version}, from {item.origin}")
            if item.staleness and item.staleness.level == "likely":
                say(f"  {item.staleness.reason}")
            say("")
    _warn_of_problems(listing)


@workrail.command()
def sources() -> None:
    """Show where workflows come from. A later source wins."""
    listing = _catalog().listing(Path.cwd())
    rows = []
    for report in listing.sources:
        rejected = sum(file.source == report.source for file in listing.rejected)
        parts = [
            f"{report.effective} in use",
            f"{report.shadowed} overridden" if report.shadowed else "",
            f"{rejected} rejected" if rejected else "",
            "failing" if report.failure else "",
        ]
        state = ", ".join(filter(None, parts))
        if report.absent:
            state = "missing" if report.stale else "not created"
        rows.append([report.source.kind, state, one_line(report.source.location)])
    for row in _aligned(rows):
        say(row)
    _warn_of_problems(listing)


@workrail.command()
@click.argument("workflow_id", metavar="ID")
def graph(workflow_id: str) -> None:
    """Print a workflow's steps, conditions and loops as Mermaid."""
    from workrail_actors.workflows.graph import mermaid

    say(mermaid(_catalog().load(workflow_id, Path.cwd())).rstrip("\n"))


@workrail.command()
def schema() -> None:
    """Print the JSON Schema of a workflow file, for editors."""
    from workrail_actors.workflows.schema import json_schema

    click.echo(json.dumps(json_schema(), indent=2))


@workrail.command()
@click.option("--config", is_flag=True, help="Create config.json instead.")
def init(config: bool) -> None:
    """Create your workflow directory, with a sample. Overwrites nothing."""
    from workrail_actors.workflows.sources.precedence import user_directory

    settings = load_settings()
    directory = user_directory(settings)
    sample = files(__package__).joinpath("sample-workflow.yml")
    try:
        settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        if config:
            _create(settings.config_file, json.dumps(CONFIG_TEMPLATE, indent=2) + "\n")
            return
        directory.mkdir(exist_ok=True)
        if any(not entry.name.startswith(".") for entry in directory.iterdir()):
            say(f"{directory} already has files, and is left as it is.")
        else:
            _create(directory / "fix-flaky-test.yml", sample.read_text(encoding="utf-8"))
            say("Edit it, then check it with `workrail validate` and that path.")
    except OSError as error:
        raise UserError(
            f"{error.filename or settings.home}: cannot be created: {error.strerror}. "
            "Fix that, or set WORKRAIL_HOME to another directory."
        ) from error


@workrail.command()
def version() -> None:
    """Print the version."""
    click.echo(f"workrail {__version__}")


def _catalog() -> "Catalog":
    from workrail_actors.workflows.catalog import Catalog

    settings = load_settings()
    warn(*settings.warnings)
    return Catalog(settings, attended=True)


def _create(path: Path, text: str) -> None:
    try:
        path.touch(mode=0o600, exist_ok=False)
    except FileExistsError:
        say(f"{path} already exists, and is left as it is.")
    else:
        path.write_text(text, encoding="utf-8")
        say(f"Created {path}")


def _aligned(rows: list[list[str]]) -> list[str]:
    return ["".join(row).rstrip() for row in pad_columns(rows)]


def _warn_of_problems(listing: "Listing") -> None:
    warn(*listing.troubles, *(error for file in listing.rejected for error in file.errors))
