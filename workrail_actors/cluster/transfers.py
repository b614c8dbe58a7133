"""The routes at WORKRAIL_CLUSTER_URL, by which git objects and large messages bypass Temporal."""

import hmac
from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial
from pathlib import Path
from typing import BinaryIO

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, PlainTextResponse, Response, StreamingResponse
from starlette.routing import Route

from workrail_actors.cluster import messages, packs
from workrail_actors.cluster.placer import Placer
from workrail_actors.cluster.shared_history import NotShared, SharedHistory
from workrail_actors.errors import UserError, as_host_fault
from workrail_actors.git import Git
from workrail_actors.store import clones, placements
from workrail_actors.workspace.git.mirror import Source
from workrail_actors.workspace.git.record import RunRecord

MAX_MESSAGE_BYTES = 64 << 20
MAX_UPLOAD_BYTES = 4 << 30


def transfer_app(placer: Placer, git: Git) -> Starlette:
    routes, lease = _Routes(placer, git), "/leases/{lease}"
    failed = (UserError, OSError, ValueError, ClientDisconnect)
    return Starlette(
        routes=[
            Route("/health", routes.health),
            Route(lease, routes.claim, methods=["PUT"]),
            Route(f"{lease}/calls/{{call}}", routes.get_call),
            Route(f"{lease}/calls/{{call}}", routes.put_reply, methods=["PUT"]),
            Route(f"{lease}/history", routes.get_histories),
            Route(f"{lease}/history/{{name}}/pack", routes.get_pack, methods=["POST"]),
            Route(f"{lease}/history/{{name}}/lfs/{{id}}", routes.get_lfs_object),
            Route(f"{lease}/lfs/{{id}}", routes.put_lfs_object, methods=["PUT"]),
            Route(f"{lease}/trees/{{id}}", routes.put_tree, methods=["PUT"]),
        ],
        exception_handlers=dict.fromkeys(failed, _refuse),
    )


class _Routes:
    """The cluster's key opens only `health` and `claim`. All else needs a current lease's token."""

    def __init__(self, placer: Placer, git: Git) -> None:
        self._placer, self._git = placer, git

    def health(self, request: Request) -> Response:
        self._require_key(request)
        return PlainTextResponse("ok")

    async def claim(self, request: Request) -> Response:
        self._require_key(request)
        worker, token = messages.decode(tuple[str, str], await _body(request))
        lease_id = request.path_params["lease"]
        if not await run_in_threadpool(self._placer.claim, lease_id, worker, token):
            raise HTTPException(410, "The lease has ended.")
        return Response()

    async def get_call(self, request: Request) -> Response:
        return Response(self._placer.large_messages[self._call_under_way(request)])

    async def put_reply(self, request: Request) -> Response:
        self._call_under_way(request)
        body = await _body(request)
        self._placer.large_messages[self._call_under_way(request)] = body.decode()
        return Response()

    def get_histories(self, request: Request) -> Response:
        return Response(messages.encode(self._shared(request).histories()))

    async def get_pack(self, request: Request) -> Response:
        shared, name = self._shared(request), request.path_params["name"]
        wants, haves = messages.decode(tuple[list[str], list[str]], await _body(request))
        return StreamingResponse(_chunks(await run_in_threadpool(shared.pack, name, wants, haves)))

    def get_lfs_object(self, request: Request) -> Response:
        name, object_id = request.path_params["name"], request.path_params["id"]
        return FileResponse(self._shared(request).lfs_file(name, object_id))

    async def put_lfs_object(self, request: Request) -> Response:
        return await self._upload(request, partial(packs.add_lfs_object, self._record(request).git))

    async def put_tree(self, request: Request) -> Response:
        return await self._upload(request, self._shared(request).receive)

    async def _upload(self, request: Request, store: Callable[[Path, str], None]) -> Response:
        if not packs.is_object_id(object_id := request.path_params["id"]):
            raise HTTPException(404)
        with packs.incoming(self._record(request).git) as path:
            with path.open("wb") as file:
                async for chunk in _limited(request, MAX_UPLOAD_BYTES):
                    file.write(chunk)
            self._root_id(request)  # the lease may have ended during a long upload
            await run_in_threadpool(store, path, object_id)
        return Response()

    def _require_key(self, request: Request) -> None:
        if not hmac.compare_digest(_bearer(request).encode(), self._placer.keys.bearer.encode()):
            raise HTTPException(401, "This needs the cluster's key.")

    def _root_id(self, request: Request) -> str:
        with self._placer.store.reading() as db:
            root_id = placements.root_of(db, request.path_params["lease"], _bearer(request))
        if not root_id:
            raise HTTPException(410, "The lease has ended.")
        return root_id

    def _call_under_way(self, request: Request) -> tuple[str, str]:
        self._root_id(request)
        key = request.path_params["lease"], request.path_params["call"]
        if key not in self._placer.large_messages:
            raise HTTPException(410, "Nobody waits for this call any more.")
        return key

    def _stored(self, request: Request) -> clones.CloneRecord:
        root_id = self._root_id(request)
        with self._placer.store.reading() as db:
            stored = clones.get(db, root_id)
        assert stored  # a run is placed only once its clone is planned
        return stored

    def _record(self, request: Request) -> RunRecord:
        stored = self._stored(request)
        return RunRecord(self._git, stored.record_path, Source.from_json(stored.source_json or ""))

    def _shared(self, request: Request) -> SharedHistory:
        stored = self._stored(request)
        return SharedHistory(self._record(request), stored.base, stored.start)


def _bearer(request: Request) -> str:
    return request.headers.get("authorization", "").removeprefix("Bearer ")


async def _body(request: Request) -> bytes:
    return b"".join([chunk async for chunk in _limited(request, MAX_MESSAGE_BYTES)])


async def _limited(request: Request, limit: int) -> AsyncIterator[bytes]:
    size = 0
    async for chunk in request.stream():
        if (size := size + len(chunk)) > limit:
            raise HTTPException(413, f"It is over {limit >> 20:,} MiB.")
        yield chunk


def _chunks(file: BinaryIO) -> Iterator[bytes]:
    with file:
        yield from iter(partial(file.read, packs.CHUNK_BYTES), b"")


def _refuse(request: Request, error: Exception) -> Response:
    is_ours = as_host_fault(error) or isinstance(error, OSError)
    status = 503 if is_ours else 403 if isinstance(error, NotShared) else 422
    return PlainTextResponse(str(error).encode(errors="replace"), status)
