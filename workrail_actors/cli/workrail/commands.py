"""The subcommands of `workrail`. Each imports the engine itself, so that help is quick."""

import json
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING

import click

from workrail_actors import __version__
from workrail_actors.cli.group import UserErrorGroup
from workrail_actors.cli.output import aligned, print_json, say, warn
from workrail_actors.cli.worktrain.console import console
from workrail_actors.errors import UserError
from workrail_actors.settings import load_settings
from workrail_actors.text import counted, one_line

if TYPE_CHECKING:
    from workrail_actors.workflows.catalog import Catalog, Listing
    from workrail_actors.workflows.compiled import Workflow
    from workrail_actors.workflows.preview import Preview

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
    "paths", metavar="PATH...", nargs=-1, required=True, type=click.Path(readable=False)
)
def validate(paths: tuple[str, ...]) -> None:
    """Report every error and warning in workflow files, or in folders of them."""
    from workrail_actors.workflows.given_files import GivenFiles

    failed = False
    for level, text in GivenFiles(paths, _catalog(), Path.cwd()).validate():
        failed |= level == "error"
        say(text if level == "valid" else f"{level}: {text}")
    if failed:
        raise click.exceptions.Exit(1)


def _parse_values(
    _context: click.Context, _option: click.Parameter, pairs: tuple[str, ...]
) -> dict[str, object]:
    values = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not (key and equals):
            raise click.BadParameter(f"{pair!r} is not KEY=VALUE, such as risk=high.")
        try:
            values[key] = json.loads(text, parse_constant=str)
        except (ValueError, RecursionError):
            values[key] = text
    return values


@workrail.command()
@click.argument("target", metavar="FILE|ID")
@click.option(
    "--set",
    "values",
    metavar="KEY=VALUE",
    multiple=True,
    callback=_parse_values,
    help="A value of the context: JSON, or else text. Repeat it for each key.",
)
@click.option("--unattended", is_flag=True, help="Show the daemon's run instead of an editor's.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def preview(target: str, values: dict[str, object], unattended: bool, as_json: bool) -> None:
    """Print the steps that a workflow takes under given values, with their prompts."""
    from workrail_actors.workflows.preview import preview_run

    result = preview_run(_load(target), values, Path.cwd(), unattended=unattended)
    if as_json:
        print_json(result)
    else:
        _print_preview(result)
    warn(*result.warnings)


def _print_preview(result: "Preview") -> None:
    for entry in result.entries:
        size = f"(about {counted(entry.tokens, 'token')})"
        match entry.kind:
            case "briefing":
                say(f"=== Shown at the start {size}\n{entry.text}\n")
            case "step":
                say(f"=== {entry.step_id}: {one_line(entry.title)} {size}\n{entry.text}\n")
            case "skip":
                say(f"--- Skipped {entry.step_id}: {entry.text}\n")
            case "notice":
                say(f"--- {entry.text}\n")
    say(f"Path: {' > '.join(result.path) or 'no step runs'}")
    say(f"{counted(len(result.path), 'step')}, about {counted(result.tokens, 'token')} of prompts.")


@workrail.command("list")
@click.option("-v", "--verbose", is_flag=True, help="Add each one's description and file.")
def list_workflows(verbose: bool) -> None:
    """List the workflows that can be started here."""
    listing = _catalog().listing(Path.cwd())
    rows = [[w.workflow.id, w.source.kind, one_line(w.workflow.name)] for w in listing.workflows]
    for item, row in zip(listing.workflows, aligned(rows), strict=True):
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
    for row in aligned(rows):
        say(row)
    _warn_of_problems(listing)


@workrail.command()
def refresh() -> None:
    """Fetch the git sources now. Running servers and daemons use the result at once."""
    scans = [*_catalog().sources.refresh_git()]
    if not scans:
        say("There is no git source. Set WORKFLOW_GIT_REPOS to add one.")
    for source, scan in scans:
        if scan.failure:
            say(f"error: {scan.failure}", err=True)
        else:
            say(f"{source.location}: up to date, with {counted(len(scan.files), 'workflow')}.")
    if any(scan.failure for _, scan in scans):
        raise click.exceptions.Exit(1)


@workrail.command()
@click.argument("target", metavar="FILE|ID")
def graph(target: str) -> None:
    """Print a workflow's steps, conditions and loops as Mermaid."""
    from workrail_actors.workflows.graph import mermaid

    say(mermaid(_load(target)).rstrip("\n"))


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


def _load(target: str) -> "Workflow":
    from workrail_actors.workflows.given_files import load_file_or_id

    return load_file_or_id(target, _catalog(), Path.cwd())


def _create(path: Path, text: str) -> None:
    try:
        path.touch(mode=0o600, exist_ok=False)
    except FileExistsError:
        say(f"{path} already exists, and is left as it is.")
    else:
        path.write_text(text, encoding="utf-8")
        say(f"Created {path}")


def _warn_of_problems(listing: "Listing") -> None:
    warn(*listing.troubles, *(error for file in listing.rejected for error in file.errors))
