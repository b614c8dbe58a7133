"""The daemon process: start its actors, reload its configuration and handle its signals."""

import logging
import os
import queue
import signal
import threading
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Self

from workrail_actors import __version__, process_limits
from workrail_actors.actors import start_tree
from workrail_actors.actors.courier import Courier
from workrail_actors.actors.for_triggers import restart_trigger_actors
from workrail_actors.actors.web import Web, listen
from workrail_actors.clock import Clock
from workrail_actors.cluster.settings import ClusterSettings
from workrail_actors.errors import UserError
from workrail_actors.events import types as events
from workrail_actors.git import Git
from workrail_actors.http import ca_bundle
from workrail_actors.llm.models import require_credentials
from workrail_actors.lock import Lock
from workrail_actors.masking import log_to_stderr
from workrail_actors.service.config import check_reload, load_config
from workrail_actors.service.run_service import RunService, session_name
from workrail_actors.settings import ALL_ADDRESSES, load_settings
from workrail_actors.signals import STOPPING, SignalQueue, forward_signals
from workrail_actors.store import deliveries, lifecycle
from workrail_actors.store.database import StoreUnavailable
from workrail_actors.store.lost_database import require_none_lost
from workrail_actors.store.runs import ParkReason
from workrail_actors.supervision.actor import ActorSpec
from workrail_actors.supervision.watchdog import with_watchdog
from workrail_actors.text import counted
from workrail_actors.web.api import control_app
from workrail_actors.web.auth import control_token
from workrail_actors.web.readonly import console_address, take_console_port
from workrail_actors.web.webhooks import webhook_app
from workrail_actors.workspace.sandbox.probe import NoSandbox

HEARTBEAT_S = 30
# Runs parked for these reasons are retried after a restart or a reload, which may have fixed them.
_RETRIED_ON_RELOAD = (
    ParkReason.SHUTDOWN,
    ParkReason.HOST,
    ParkReason.HOST_BUSY,
    ParkReason.WORKER,
    ParkReason.CLUSTER,
    ParkReason.CREDENTIALS,
    ParkReason.SANDBOX,
    ParkReason.REMOTE,
    ParkReason.MCP,
    ParkReason.DAILY_CAP,
)

log = logging.getLogger(__name__)


class Daemon:
    """Takes the lock and starts the Logger and Store. Leaving its `with` block stops everything."""

    def __init__(
        self,
        command: str,
        signals: SignalQueue,
        config_path: Path | None = None,
        environ: Mapping[str, str] = os.environ,
        clock: Clock | None = None,
        *,
        triggers: bool = True,
    ) -> None:
        self._config_path, self._environ = config_path, environ
        self.signals = signals
        self.last_event: events.Event | None = None
        self._cleanup = ExitStack()
        self._reloading = threading.Lock()
        settings = load_settings(environ)
        process_limits.raise_open_file_limit()
        process_limits.share_malloc_arenas()
        with ExitStack() as on_failure:
            self._lock = Lock(settings.daemon_lock, command)
            on_failure.callback(self._lock.release)
            config = load_config(config_path, environ, triggers=triggers)
            require_none_lost(settings.database)
            tree = start_tree(
                settings.database, settings.events_dir, self._lock, self.signals.put, clock
            )
            on_failure.pop_all()
        self.service = RunService(tree, config)

    def serve(self) -> None:
        """Start the remaining actors, and accept work from the triggers."""
        service, config = self.service, self.service.config
        require_credentials(config.settings)
        port = config.settings.port("WORKRAIL_TRIGGER_PORT")
        listener = self._cleanup.enter_context(listen(config.host, port, "WORKRAIL_TRIGGER_PORT"))
        console = self._cleanup.enter_context(take_console_port(config.settings))
        token = self._token()
        service.store.write(lifecycle.requeue_running)
        service.store.write(partial(deliveries.pause_interrupted_posts, now=service.clock.now()))
        self._retry_parked()
        self.port = listener.getsockname()[1]
        folder = str(config.file.path.parent)
        service.log.emit(events.DaemonStarted(self.port, folder, os.getpid(), __version__))
        accepting_since = service.clock.now()
        service.tree.start([Web.spec("web", webhook_app(service, token), listener)])
        from workrail_actors.actors.janitor import Janitor  # late: webhooks need not wait for it

        core = [
            *(self._cluster_actors(config.cluster) if config.cluster else ()),
            self._router(),
            Courier.spec("courier", service),
            Janitor.spec("janitor", service, on_give_up=self._janitor_given_up),
            Web.spec("console", control_app(service, token, self.reload), console),
        ]
        service.tree.start(with_watchdog(core, service.tree, config.settings))
        # Afterwards, or the Watchdog would count them as core.
        restart_trigger_actors(service, accepting_since)
        host = ALL_ADDRESSES.get(config.host, config.host)
        addresses = {"host": host, "port": self.port} | console_address(console)
        self._lock.publish(addresses | {"triggersFile": str(config.file.path)})
        url, loaded = f"http://{config.host}:{self.port}", counted(len(config.triggers), "trigger")
        log.info("Listening on %s, with %s from %s", url, loaded, config.file.path)
        self._report_config()
        threading.Thread(target=self._warm_up, name="warm-up", daemon=True).start()

    def _router(self) -> ActorSpec:
        from workrail_actors.actors.router import Router  # late: webhooks need not wait for it

        return Router.spec("router", self.service)

    def _cluster_actors(self, cluster: ClusterSettings) -> list[ActorSpec]:
        """They come before the Router, so that they are still there while its Sessions stop."""
        from workrail_actors.actors.leases import Leases  # these load Temporal
        from workrail_actors.cluster.placer import Placer
        from workrail_actors.cluster.transfers import transfer_app

        service = self.service
        listener = self._cleanup.enter_context(listen(*cluster.listen_at, "WORKRAIL_CLUSTER_URL"))
        url = f"{cluster.url.rpartition(':')[0]}:{listener.getsockname()[1]}"
        service.placer = Placer(cluster, url, service.store, service.clock, service.wake_router)
        app = transfer_app(service.placer, Git.for_user(Path("/"), service.config.settings))
        tls = service.placer.keys.server_tls() if cluster.uses_tls else None
        return [Leases.spec("leases", service.placer), Web.spec("transfers", app, listener, 5, tls)]

    def serve_one(self, run_id: str) -> None:
        """Start only the actors that one run needs, and the control API so that it takes orders."""
        service = self.service
        if service.store.verifies_first:
            service.store.verify()
        console = self._cleanup.enter_context(listen("127.0.0.1", 0, "WORKRAIL_CONSOLE_PORT"))
        control = control_app(service, self._token())
        service.store.write(lifecycle.requeue_running)
        service.only_root = run_id
        service.tree.start([self._router(), Web.spec("console", control, console)])
        self._lock.publish({"consolePort": console.getsockname()[1]})

    def reload(self) -> str | None:
        """Reread the configuration, and return the reason if it is refused.

        Runs keep the settings they started with. Ports stay open.
        """
        with self._reloading:
            return self._reload()

    def _reload(self) -> str | None:
        service, reason = self.service, None
        try:
            config = load_config(self._config_path, self._environ)
            check_reload(service.config, config)
            require_credentials(config.settings)
        except Exception as error:  # whatever is wrong with the files, runs must continue
            reason = str(error) if isinstance(error, UserError) else repr(error)
            log.error("The reload was refused, so the old configuration still applies. %s", reason)
            reason = service.tree.masker.text(reason)
            service.set_config(replace(service.config, refused_reload=reason))
            service.log.emit(events.ConfigRejected(reason))
        else:
            service.set_config(config)
            restart_trigger_actors(service, service.clock.now())
            loaded = counted(len(config.triggers), "trigger")
            log.info("Reloaded, with %s from %s", loaded, config.file.path)
            self._report_config()
            with suppress(StoreUnavailable):
                self._retry_parked()
            service.log.emit(events.ConfigReloaded(len(config.triggers)))
        service.tree.restart_given_up()
        service.tree.replace("router", self._router())
        service.tree.replace("courier", Courier.spec("courier", service))
        return reason

    def log_actors(self) -> None:
        for state in self.service.tree.states_and_stacks():
            self.service.log.emit(state)
            summary = f"{state.actor} is {state.state}, with {counted(state.restarts, 'restart')}"
            log.info("%s\n%s", summary, state.stack)

    def run_until_stopped(self) -> str | None:
        """Handle signals until it is time to stop. Return the cause if a failure stopped it."""
        while True:
            try:
                received = self.signals.get(timeout=HEARTBEAT_S)
            except queue.Empty:
                names = (actor.name for actor in self.service.tree.actors())
                active = sum(name.startswith(session_name("")) for name in names)
                self.service.log.emit(events.DaemonHeartbeat(active))
                continue
            match received:
                case signal.SIGHUP:
                    # On its own thread, so that a slow workflow source cannot delay a stop.
                    threading.Thread(target=self.reload, name="reload", daemon=True).start()
                case signal.SIGUSR1:
                    self.log_actors()
                case str():
                    return received
                case _:
                    return None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.service.tree.stop(self.last_event)
        self._cleanup.close()

    def _janitor_given_up(self, cause: str) -> None:
        self.service.inbox.notify(f"Old files are not being pruned ({cause}). Reload to try again.")

    def _token(self) -> str:
        token = control_token(self.service.config.settings.token_file)
        self.service.tree.masker.add([token])
        return token

    def _retry_parked(self) -> None:
        self.service.store.write(lambda db: lifecycle.resume_all(db, _RETRIED_ON_RELOAD))

    def _report_config(self) -> None:
        config = self.service.config
        for message in config.warnings:
            self._warn(message)
        if warning := process_limits.file_limit_warning(config.max_concurrent):
            self._warn(warning)
        for name in (name for name, trigger in config.triggers.items() if trigger.sandbox.off):
            self._warn(f"Trigger {name!r} has `sandbox: off`: its agent can do all that you can.")
        threading.Thread(target=self._report_sandbox, name="sandbox-probe", daemon=True).start()

    def _warn(self, message: str) -> None:
        log.warning("%s", message)
        self.service.log.emit(events.ConfigWarning(message))

    def _report_sandbox(self) -> None:
        try:
            log.info("Commands are sandboxed by %s", self.service.config.probe.backend().name)
        except NoSandbox as error:
            self._warn(f"No run can start. {error}")

    def _warm_up(self) -> None:
        """Load what runs need, while webhooks are already being accepted."""
        with process_limits.loading_for_good():
            # First, so that the SDK fills the memory which loading the prices leaves free.
            from workrail_actors.llm import model_info  # noqa: F401, I001
            from workrail_actors.actors.cache_warmer import warmer_spec
            from workrail_actors.agent import loop  # noqa: F401
            from workrail_actors.llm import client

            with suppress(OSError):  # the first model call reports a bad CA bundle
                client.tls_context(ca_bundle(self.service.config.settings))
        self.service.tree.ensure(warmer_spec(self.service))


def run_daemon(config_path: Path | None) -> None:
    """Serve until a signal stops it. Raises UserError if it cannot start, or keeps crashing."""
    signals: SignalQueue = queue.SimpleQueue()
    for number in signal.SIGHUP, signal.SIGUSR1:
        signal.signal(number, lambda *_: None)  # ignored until the daemon has started
    with Daemon("worktrain daemon", signals, config_path) as daemon:
        # Not earlier: while a slow configuration loads, Ctrl-C should end the process at once.
        forward_signals(signals.put, *STOPPING, signal.SIGUSR1)
        log_to_stderr(daemon.service.tree.masker)
        daemon.serve()
        failure = daemon.run_until_stopped()
        daemon.last_event = events.DaemonStopped("crash" if failure else "graceful", failure)
    if failure:
        raise UserError(daemon.service.tree.masker.text(f"The daemon gave up: {failure}"))
