"""A worker's direct line to the daemon: the client of `transfers`."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import httpx2

from workrail_actors.cluster import messages, packs
from workrail_actors.cluster.keys import ClusterKeys
from workrail_actors.cluster.messages import History
from workrail_actors.errors import HostFault, UserError
from workrail_actors.text import one_line

_PACKING_TIMEOUT_S = 900  # the daemon packs a large repository before it sends the first byte


class LeaseEnded(Exception):
    """The daemon has taken the run from this worker, or no longer waits for the call."""


def http_client(keys: ClusterKeys) -> httpx2.Client:
    # No connection is reused for longer than the daemon keeps it open.
    limits = httpx2.Limits(max_connections=None, keepalive_expiry=2)
    return httpx2.Client(verify=keys.client_tls(), trust_env=False, limits=limits)


class DaemonClient:
    """Its methods raise LeaseEnded, HostFault if the daemon is away, or UserError if it refuses."""

    def __init__(self, http: httpx2.Client, url: str, token: str, timeout_s: float) -> None:
        self._http, self._url, self._timeout_s = http, url, timeout_s
        self._headers = {"Authorization": f"Bearer {token}"}

    def check(self) -> None:
        self._send("GET", "/health")

    def claim(self, lease_id: str, worker: str, token: str) -> "DaemonClient":
        """Take a lease, and return the client for it."""
        self._send("PUT", f"/leases/{lease_id}", messages.encode([worker, token]))
        return DaemonClient(self._http, f"{self._url}/leases/{lease_id}", token, self._timeout_s)

    def get_call(self, call_id: str) -> str:
        return self._send("GET", f"/calls/{call_id}")

    def put_reply(self, call_id: str, body: str) -> None:
        self._send("PUT", f"/calls/{call_id}", body)

    def histories(self) -> list[History]:
        return messages.decode(list[History], self._send("GET", "/history", is_slow=True))

    def get_pack(self, name: str, wants: Collection[str], haves: Collection[str], to: Path) -> None:
        self._download("POST", f"/history/{name}/pack", to, messages.encode([[*wants], [*haves]]))

    def get_lfs_object(self, name: str, object_id: str, to: Path) -> None:
        self._download("GET", f"/history/{name}/lfs/{object_id}", to)

    def put_tree(self, tree: str, pack: BinaryIO) -> None:
        self._send("PUT", f"/trees/{tree}", pack, is_slow=True)

    def put_lfs_object(self, object_id: str, file: BinaryIO) -> None:
        self._send("PUT", f"/lfs/{object_id}", file, is_slow=True)

    def _send(
        self,
        method: str,
        path: str,
        content: str | BinaryIO | None = None,
        *,
        is_slow: bool = False,
    ) -> str:
        with self._response(method, path, content, is_slow) as response:
            return response.read().decode()

    def _download(self, method: str, path: str, to: Path, content: str | None = None) -> None:
        with self._response(method, path, content, True) as response, to.open("wb") as file:
            file.writelines(response.iter_bytes(packs.CHUNK_BYTES))

    @contextmanager
    def _response(
        self, method: str, path: str, content: str | BinaryIO | None, is_slow: bool
    ) -> Iterator[httpx2.Response]:
        read_s = _PACKING_TIMEOUT_S if is_slow else self._timeout_s
        timeout = httpx2.Timeout(self._timeout_s, read=read_s)
        try:
            with self._http.stream(
                method, self._url + path, content=content, headers=self._headers, timeout=timeout
            ) as response:
                if response.status_code == 410:
                    raise LeaseEnded
                if response.status_code != 200:
                    said = one_line(response.read().decode(errors="replace"), 500)
                    kind = UserError if response.status_code in (403, 413, 422) else HostFault
                    raise kind(f"The daemon answered {response.status_code}: {said}")
                yield response
        except httpx2.TransportError as error:
            raise HostFault(
                f"The daemon cannot be reached at {self._url.partition('/leases/')[0]} ({error}). "
                "Check the daemon's WORKRAIL_CLUSTER_URL, and any firewall."
            ) from error
