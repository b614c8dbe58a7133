"""`scripts/bench`."""

import os
import tempfile
from pathlib import Path

import click

from benchmarks import (
    cluster,
    daemon,
    editors,
    features,
    history,
    repositories,
    sandboxes,
    soak,
    warm_starts,
)
from benchmarks.measurements import Figure, TimedModel
from tests.support.site import Site

BENCHMARKS = {
    benchmark.__name__: benchmark
    for benchmark in (
        daemon.start,
        daemon.dispatch,
        daemon.commands,
        daemon.turns,
        daemon.long,
        daemon.cache,
        daemon.slow_checks,
        daemon.load,
        daemon.queue,
        editors.editors,
        editors.steps,
        editors.sessions,
        features.follow_up,
        features.messages,
        features.services,
        features.mcp_tools,
        history.history,
        history.interfaces,
        history.follow,
        repositories.pollers,
        repositories.poll,
        repositories.watch,
        repositories.small,
        repositories.clone,
        repositories.worktree,
        repositories.proof,
        repositories.environment,
        repositories.reads,
        sandboxes.sandboxes,
        warm_starts.npm,
        warm_starts.pip,
        warm_starts.pip_uncached,
        cluster.remote,
        cluster.workers,
        soak.soak,
    )
}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(BENCHMARKS)))
def main(names):
    """Run the benchmarks, or those named, and print one table."""
    figures = [Figure("Figure", "Measured", "Target", "WorkRail")]
    for name in names or BENCHMARKS:
        click.echo(f"{name} (load average {os.getloadavg()[0]:.1f})", err=True)
        with tempfile.TemporaryDirectory(prefix="bench-") as folder, TimedModel() as model:
            site = Site(Path(folder).resolve(), model)
            with site.cleanup:
                figures += BENCHMARKS[name](site)
    widths = [max(map(len, column)) for column in zip(*figures, strict=True)]
    figures.insert(1, Figure(*("-" * width for width in widths)))
    for figure in figures:
        click.echo(f"| {' | '.join(map(str.ljust, figure, widths))} |")


main(prog_name="scripts/bench")
