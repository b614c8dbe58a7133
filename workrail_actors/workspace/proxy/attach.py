"""Gives one started sandbox a proxy of its own."""

import socket
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path

from workrail_actors.domain.refusal import Refusal
from workrail_actors.domain.run_settings import SandboxOptions
from workrail_actors.settings import Settings
from workrail_actors.workspace.proxy.namespace import listen_inside
from workrail_actors.workspace.proxy.server import Proxy

# Below the range of automatic ports, and no well-known server's.
_PORT_IN_NAMESPACE = 19128


class SandboxProxy:
    """A proxy, and how a sandbox finds it. It ends when `cleanup` is closed.

    With `own_network` it listens in the sandbox's network namespace. Otherwise it listens on the
    host's loopback, and the backend must let commands connect to `port`.
    `folder` is one that commands can read and cannot change.
    """

    def __init__(
        self,
        options: SandboxOptions,
        settings: Settings,
        on_refusal: Callable[[Refusal], None],
        *,
        own_network: bool,
        folder: Path,
        cleanup: ExitStack,
    ) -> None:
        self._own_network = own_network
        self._proxy = Proxy(options.hosts, options.credentials, settings, on_refusal)
        cleanup.callback(self._proxy.close)
        self.take_notes = self._proxy.take_notes
        self.port = _PORT_IN_NAMESPACE
        if not own_network:
            listener = socket.create_server(("127.0.0.1", 0))
            self.port = listener.getsockname()[1]
            self._proxy.serve(listener)
        self._environment = self._proxy.environment(self.port, folder)

    def added_to(self, env: Mapping[str, str]) -> dict[str, str]:
        """`env` with the variables that lead to the proxy. Gradle keeps the trigger's options."""
        gradle = f"{env.get('GRADLE_OPTS', '')} {self._environment['GRADLE_OPTS']}".strip()
        return {**env, **self._environment, "GRADLE_OPTS": gradle}

    def attach(self, pid: int) -> None:
        """Call this once the sandbox has started, with a process in it. Raises OSError."""
        if self._own_network:
            self._proxy.serve(listen_inside(pid, self.port))
