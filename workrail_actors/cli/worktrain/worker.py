"""`worktrain worker`."""

import asyncio
import os
import signal
from contextlib import suppress
from dataclasses import replace

import click

from workrail_actors import process_limits
from workrail_actors.cluster.settings import SECRET_VARIABLES, ClusterSettings
from workrail_actors.domain.run_settings import worker_label
from workrail_actors.lock import Lock
from workrail_actors.masking import Masker, log_to_stderr
from workrail_actors.private_files import private_folder
from workrail_actors.settings import load_settings
from workrail_actors.workspace.sandbox.probe import SandboxProbe


@click.command()
@click.option(
    "--slots",
    type=click.IntRange(1, 500),
    default=1,
    show_default=True,
    metavar="N",
    help="How many runs may work here at once.",
)
@click.option(
    "--label",
    "labels",
    type=worker_label,
    multiple=True,
    metavar="NAME",
    help="Also take the runs of triggers with `runsOn: NAME`. May be repeated.",
)
def worker(slots: int, labels: tuple[str, ...]) -> None:
    """Run the commands of a daemon's runs on this machine.

    It needs TEMPORAL_ADDRESS, and the daemon's WORKRAIL_CLUSTER_KEY. On SIGTERM or Ctrl-C it
    finishes its runs and exits. A second signal ends it at once, and its runs go on elsewhere.
    """
    settings = load_settings()
    cluster = ClusterSettings.load(settings)
    process_limits.raise_open_file_limit()
    home = private_folder(settings.worker_lock.parent)
    lock = Lock(settings.worker_lock, "worktrain worker")
    log_to_stderr(Masker(map(settings.get, SECRET_VARIABLES)))
    for_runs = {name: v for name, v in settings.values.items() if name not in SECRET_VARIABLES}
    probe = SandboxProbe(settings)
    probe.backend()  # without a sandbox it would take runs only to fail them

    from workrail_actors.cluster.hosted_run import Machine
    from workrail_actors.cluster.worker import Worker

    machine = Machine(replace(settings, values=for_runs), probe.backend, cluster.key_files)

    async def serve() -> None:
        process, loop = Worker(cluster, machine, home, slots, labels), asyncio.get_running_loop()

        def drain() -> None:
            process.drain()
            for number in signal.SIGINT, signal.SIGTERM:
                loop.add_signal_handler(number, os._exit, 1)  # its sandboxes end with it

        def show_life(published: str | None = None) -> None:
            """For `worktrain health`. It runs in the event loop, so it stops if that hangs."""
            with suppress(OSError):  # a full disk must not end these calls
                if process.obstacle != published:
                    lock.publish({"problem": process.obstacle})
                    published = process.obstacle
                os.utime(settings.worker_lock)
            loop.call_later(1, show_life, published)

        for number in signal.SIGINT, signal.SIGTERM:
            loop.add_signal_handler(number, drain)
        show_life()
        await process.serve()

    asyncio.run(serve())
    lock.release()
