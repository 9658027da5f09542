"""The routes. Those that read the disk are plain functions, which FastAPI runs on threads."""

import contextlib
import mimetypes
import threading
from collections.abc import AsyncIterator, Callable
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, FastAPI, Query, Request, Response, WebSocket
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles

from robot_cl import workflows
from robot_cl.core import InputError
from robot_cl.rollout.branching import is_restorable
from robot_cl.studio import playback
from robot_cl.studio.connection import serve_connection
from robot_cl.studio.curves import curves
from robot_cl.studio.episode_index import EpisodeIndex, Search, row
from robot_cl.studio.hub import Hub
from robot_cl.studio.messages import ConflictError, Learn, Relabel, SwitchVersion, describe_error
from robot_cl.studio.settings import StudioConfig
from robot_cl.studio.wire import to_json
from robot_cl.workspace.versions import VersionStore

_PAGE = Path(__file__).with_name("page")
_composing = threading.Lock()
"""Hydra's state is global."""


def make_app(settings: StudioConfig, on_ready: Callable[[], None]) -> FastAPI:
    hub = Hub(settings)

    @contextlib.asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        on_ready()
        yield
        await hub.close()

    api = APIRouter(prefix="/api")
    _add_episode_routes(api, settings.workspace, hub)
    _add_version_routes(api, settings.workspace)
    _add_live_routes(api, hub)
    app = FastAPI(lifespan=lifespan, openapi_url=None)
    app.include_router(api)
    for kind in (InputError, OSError, RequestValidationError):
        app.add_exception_handler(kind, _bad_input)
    mimetypes.add_type("text/javascript", ".js")  # Some systems say text/plain.
    app.mount("/", _Files(directory=_PAGE, html=True))
    return app


def _add_episode_routes(router: APIRouter, workspace: Path, hub: Hub) -> None:
    index = EpisodeIndex(workspace)

    @router.get("/tasks")
    def tasks() -> Response:
        with _composing:
            found = workflows.tasks(workspace=workspace).tasks
        return _json({"tasks": [{"name": t.name, "instruction": t.instruction} for t in found]})

    @router.get("/episodes")
    def episodes(search: Annotated[Search, Query()]) -> Response:
        return _json(index.page(search))

    @router.get("/episodes/{name}")
    def episode(name: str) -> Response:
        found = index.store.get(name)
        return _json(index.labelled(found) | {"restorable": is_restorable(found)} | curves(found))

    @router.get("/episodes/{name}/labels")
    def labelled(name: str) -> Response:
        return _json(index.labelled(index.store.get(name)))

    @router.get("/episodes/{name}/{step}")
    def frame(name: str, step: int) -> Response:
        packet = playback.frame(index.store, name, step)
        return Response(packet, media_type="application/octet-stream")

    @router.patch("/episodes/{name}")
    def relabel(name: str, labels: Relabel) -> Response:
        with _composing:
            labels.check_unchanged(index.store.get(name).labels)
            changed = workflows.episodes(
                episode=name,
                set_success=labels.success,
                clear_success=labels.clear_success,
                set_retired=labels.retired,
                set_task=labels.task,
                set_instruction=labels.instruction,
                workspace=workspace,
            )
        trained = changed.versions if isinstance(changed, workflows.RetiredEpisodes) else []
        return _json(row(index.store.get(name)) | {"trained": trained})

    @router.get("/saved")
    def saved() -> Response:
        return _json({"episodes": index.rows(hub.session.state["saved"] if hub.session else [])})


def _add_version_routes(router: APIRouter, workspace: Path) -> None:
    def listed(verb: Callable[..., workflows.VersionList], **keys: object) -> Response:
        with _composing:
            fields = asdict(verb(workspace=workspace, **keys))
        for version in fields["versions"]:
            del version["path"]
        history = VersionStore(workspace).history()
        return _json(fields | {"previous": history[-2] if len(history) > 1 else None})

    def switch(verb: Callable[..., workflows.VersionList], to: SwitchVersion) -> Response:
        try:
            return listed(verb, **to.model_dump())
        except InputError as error:
            if to.expected not in (None, VersionStore(workspace).current()):
                raise ConflictError(str(error)) from error
            raise

    @router.get("/versions")
    def versions() -> Response:
        return listed(workflows.versions)

    @router.post("/promote")
    def promote(to: SwitchVersion) -> Response:
        if to.version is None:
            raise InputError("Say which version to promote.")
        return switch(workflows.promote, to)

    @router.post("/rollback")
    def rollback(to: SwitchVersion) -> Response:
        return switch(workflows.rollback, to)


def _add_live_routes(router: APIRouter, hub: Hub) -> None:
    @router.post("/learn")
    async def learn(message: Learn) -> Response:
        hub.learn(message)
        return _json({})

    @router.delete("/learn")
    async def cancel() -> Response:
        hub.cancel_learning()
        return _json({})

    @router.websocket("/live")
    async def live(socket: WebSocket) -> None:
        await serve_connection(socket, hub)


class _Files(StaticFiles):
    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] == "websocket":  # Starlette would fail an assertion.
            await send({"type": "websocket.close"})
        else:
            await super().__call__(scope, receive, send)


def _json(value: Any, status: int = 200) -> Response:
    return Response(to_json(value), status, media_type="application/json")


def _bad_input(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        return _json({"error": describe_error(error.errors())}, 400)
    return _json({"error": str(error)}, 409 if isinstance(error, ConflictError) else 400)
