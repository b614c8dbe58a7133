"""The daemon: its tree put together, and what its signals do."""

import gc
import logging
import os
import queue
import signal
import threading
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

from workrail_actors import __version__
from workrail_actors.actors.child import Spec
from workrail_actors.actors.config import load_config, refuse_regression
from workrail_actors.actors.courier import courier_spec
from workrail_actors.actors.host import Host
from workrail_actors.actors.janitor import Janitor
from workrail_actors.actors.pollers import restart_pollers
from workrail_actors.actors.router import Router
from workrail_actors.actors.stderr import log_to_stderr
from workrail_actors.actors.tree import Tree
from workrail_actors.actors.watchdog import watched
from workrail_actors.actors.web import Web, listen
from workrail_actors.agent.models import require_credentials
from workrail_actors.clock import Clock
from workrail_actors.errors import UserError
from workrail_actors.events import types as events
from workrail_actors.settings import load_settings
from workrail_actors.signals import STOPPING, forward_signals
from workrail_actors.store import lifecycle
from workrail_actors.store.database import StoreUnavailable
from workrail_actors.store.lock import Lock
from workrail_actors.store.runs import Wait
from workrail_actors.web.access import control_token
from workrail_actors.web.control import control_app
from workrail_actors.web.stand_in import take_console_port
from workrail_actors.web.webhooks import webhook_app
from workrail_actors.workspace.probe import NoSandbox

HEARTBEAT_S = 30
# A restart or a reload may have mended what these wait for.
_WORTH_ANOTHER_TRY = (Wait.SHUTDOWN, Wait.CREDENTIALS, Wait.SANDBOX, Wait.REMOTE, Wait.DAILY_CAP)

# Signals, and the causes of fatal failures.
Mail = queue.SimpleQueue[signal.Signals | str]

log = logging.getLogger(__name__)


class Daemon:
    """Holds the lock, with a Logger and a Store, from its making to the end of its `with`."""

    def __init__(
        self,
        command: str,
        mail: Mail,
        config_path: Path | None = None,
        environ: Mapping[str, str] = os.environ,
        clock: Clock | None = None,
        *,
        triggers: bool = True,
    ) -> None:
        self._config_path, self._environ = config_path, environ
        self.mail = mail
        self.last_event: events.Event | None = None
        self._cleanup = ExitStack()
        self._reloading = threading.Lock()
        settings = load_settings(environ)
        with ExitStack() as on_failure:
            self._lock = Lock(settings.daemon_lock, command)
            on_failure.callback(self._lock.release)
            config = load_config(config_path, environ, triggers=triggers)
            tree = Tree(settings.database, settings.events_dir, self._lock, self.mail.put, clock)
            on_failure.pop_all()
        self.host = Host(tree, config)

    def serve(self) -> None:
        """Start the rest of the tree, and take work from the triggers."""
        host, config = self.host, self.host.config
        require_credentials(config.settings)
        port = config.settings.port("WORKRAIL_TRIGGER_PORT")
        listener = self._cleanup.enter_context(listen(config.host, port, "WORKRAIL_TRIGGER_PORT"))
        console = self._cleanup.enter_context(take_console_port(config.settings))
        token = self._token()
        webhooks, control = webhook_app(host, token), control_app(host, token)
        host.store.write(lifecycle.requeue_running)
        self._retry_parked()
        self.port = listener.getsockname()[1]
        folder = str(config.file.path.parent)
        host.log.emit(events.DaemonStarted(self.port, folder, os.getpid(), __version__))
        restart_pollers(host)
        core = [
            self._router(),
            courier_spec(host),
            Spec("janitor", lambda life: Janitor.start(life, host), self._janitor_given_up),
            Spec("web", lambda life: Web.start(life, webhooks, listener)),
            Spec("console", lambda life: Web.start(life, control, console)),
        ]
        host.tree.start(watched(core, host.tree, config.settings))
        addresses = {"port": self.port, "consolePort": console.getsockname()[1]}
        self._lock.publish(addresses | {"triggersFile": str(config.file.path)})
        log.info(
            "Listening on http://%s:%d, with %d trigger(s) from %s",
            *(config.host, self.port, len(config.triggers), config.file.path),
        )
        self._report_config()

    def serve_one(self, run_id: str) -> None:
        """Start only what one run needs. The control API is up, so that it can be steered."""
        host = self.host
        console = self._cleanup.enter_context(listen("127.0.0.1", 0, "WORKRAIL_CONSOLE_PORT"))
        control = control_app(host, self._token())
        host.store.write(lifecycle.requeue_running)
        host.tree.start(
            [self._router(run_id), Spec("console", lambda life: Web.start(life, control, console))]
        )
        self._lock.publish({"consolePort": console.getsockname()[1]})

    def reload(self) -> None:
        """Runs go on with the settings that they began with, and the ports never close."""
        with self._reloading:
            self._reload()

    def _reload(self) -> None:
        host = self.host
        try:
            config = load_config(self._config_path, self._environ)
            refuse_regression(host.config, config)
            require_credentials(config.settings)
        except Exception as error:  # whatever is wrong with the files, the runs must go on
            reason = str(error) if isinstance(error, UserError) else repr(error)
            log.error("The configuration stays as it was. %s", reason)
            host.log.emit(events.ConfigRejected(reason))
        else:
            host.adopt(config)
            restart_pollers(host)
            log.info("Reloaded, with %d trigger(s) from %s", len(config.triggers), config.file.path)
            self._report_config()
            with suppress(StoreUnavailable):
                self._retry_parked()
            host.log.emit(events.ConfigReloaded(len(config.triggers)))
        host.tree.restart_given_up()
        host.tree.replace("router", self._router())
        host.tree.replace("courier", courier_spec(host))

    def log_actors(self) -> None:
        for state in self.host.tree.states_and_stacks():
            self.host.log.emit(state)
            log.info(
                "%s is %s, restarted %d time(s)\n%s",
                state.actor,
                state.state,
                state.restarts,
                state.stack,
            )

    def run_until_stopped(self) -> str | None:
        """Act on signals. Gives the cause if it was a failure that ended it."""
        while True:
            try:
                mail = self.mail.get(timeout=HEARTBEAT_S)
            except queue.Empty:
                names = (child.name for child in self.host.tree.children())
                active = sum(name.startswith("session:") for name in names)
                self.host.log.emit(events.DaemonHeartbeat(active))
                continue
            match mail:
                case signal.SIGHUP:
                    # Beside this loop: a workflow source may be slow, and a stop must not wait.
                    threading.Thread(target=self.reload, name="reload", daemon=True).start()
                case signal.SIGUSR1:
                    self.log_actors()
                case str():
                    return mail
                case _:
                    return None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.host.tree.stop(self.last_event)
        self._cleanup.close()

    def _router(self, only_root: str | None = None) -> Spec:
        return Spec("router", lambda life: Router.start(life, self.host, only_root))

    def _janitor_given_up(self, cause: str) -> None:
        self.host.notify(f"Old files are not being pruned ({cause}). Reload to try again.")

    def _token(self) -> str:
        token = control_token(self.host.config.settings.token_file)
        self.host.tree.masker.add([token])
        return token

    def _retry_parked(self) -> None:
        self.host.store.write(lambda db: lifecycle.resume_all(db, _WORTH_ANOTHER_TRY))

    def _report_config(self) -> None:
        config = self.host.config
        unsandboxed = [trigger.id for trigger in config.triggers.values() if trigger.sandbox.off]
        for message in config.warnings:
            self._warn(message)
        for name in unsandboxed:
            self._warn(f"Trigger {name!r} has `sandbox: off`: its agent can do all that you can.")
        threading.Thread(target=self._warm_up, name="warm-up", daemon=True).start()

    def _warn(self, message: str) -> None:
        log.warning("%s", message)
        self.host.log.emit(events.ConfigWarning(message))

    def _warm_up(self) -> None:
        """The slow parts of starting, done while webhooks are already being accepted."""
        try:
            log.info("Commands are sandboxed by %s", self.host.config.probe.backend().name)
        except NoSandbox as error:
            self._warn(f"Runs will wait, and not start. {error}")
        from workrail_actors.agent import client, loop  # noqa: F401

        client.tls_context()
        gc.freeze()  # the SDK's many objects would otherwise be scanned again and again


def run_daemon(config_path: Path | None) -> None:
    """Serve until a signal says to stop. Raises UserError if it cannot start, or has to give up."""
    mail: Mail = queue.SimpleQueue()
    for number in signal.SIGHUP, signal.SIGUSR1:
        signal.signal(number, lambda *_: None)  # too early to act on, and no reason to die
    with Daemon("worktrain daemon", mail, config_path) as daemon:
        # Only now: reading the configuration may be slow, and until here there is nothing to park.
        forward_signals(mail.put, *STOPPING, signal.SIGUSR1)
        log_to_stderr(daemon.host.tree.masker)
        daemon.serve()
        failure = daemon.run_until_stopped()
        daemon.last_event = events.DaemonStopped("crash" if failure else "graceful", failure)
    if failure:
        raise UserError(daemon.host.tree.masker.text(f"The daemon gave up: {failure}"))
