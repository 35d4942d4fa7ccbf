"""The ASGI application."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from omni_ray import __version__
from omni_ray.api import openapi, playground, rate_limits
from omni_ray.api.context import RequestContext
from omni_ray.api.detached import DetachMiddleware
from omni_ray.api.middleware import (
    ANTHROPIC_REQUEST_ID,
    KEY_NAME,
    REQUEST_ID,
    RequestMiddleware,
    starts_call,
)
from omni_ray.api.routes import (
    calls,
    chat,
    discovery,
    live,
    messages,
    realtime,
    responses,
    speech,
    speech_batch,
    speech_stream,
    transcription,
    voices,
)
from omni_ray.api.service import Service
from omni_ray.api.webrtc.peer import ice_servers
from omni_ray.api.webrtc.registry import CallRegistry
from omni_ray.errors import InvalidRequest
from omni_ray.media import vad

EXPOSED_HEADERS = [
    *(REQUEST_ID, ANTHROPIC_REQUEST_ID, KEY_NAME, "retry-after", "location"),
    *rate_limits.HEADERS,
]
ROUTES = (
    *(transcription, speech, speech_batch, speech_stream, voices),
    *(chat, responses, messages),
    *(realtime, calls, live),
    *(discovery, playground),
)


def create_app(service: Service, calls_here: CallRegistry | None = None) -> FastAPI:
    running_calls: set[asyncio.Task[None]] = set()

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        yield
        # A server waits for its sockets before it stops, but knows nothing of WebRTC calls.
        await asyncio.gather(*running_calls)
        await asyncio.to_thread(service.traces.close)

    app = FastAPI(
        title="omni-ray",
        version=__version__,
        responses=openapi.ERRORS,
        redoc_url=None,
        lifespan=lifespan,
    )
    for routes in ROUTES:
        app.include_router(routes.router)
    app.router.default = _not_found
    app.exception_handler(HTTPException)(_no_route)
    app.state.calls = calls_here or CallRegistry()
    app.add_middleware(RequestMiddleware, service=service)
    app.add_middleware(DetachMiddleware, applies=starts_call, running=running_calls)
    if service.args.cors_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=service.args.cors_origins,
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=EXPOSED_HEADERS,
        )
    openapi.complete(app.openapi())
    if any(spec.audio_input for spec in service.pipeline.specs):
        vad.model()  # load it before the first request
    _ = service.voices  # a store that cannot be opened stops the start
    _ = service.smart_turn  # as does a turn detector that cannot be loaded
    _ = service.keys  # or a keys file that is not valid
    ice_servers(service.args.webrtc)  # or a TURN server with no password
    return app


async def _not_found(scope: Scope, receive: Receive, send: Send) -> None:
    """For a socket too, which Starlette would close with a bare 403."""
    raise HTTPException(404)


async def _no_route(request: HTTPConnection, error: HTTPException) -> JSONResponse:
    method, context = request.scope.get("method", "WebSocket"), RequestContext.of(request)
    problem = InvalidRequest(f"{error.detail}: {method} {request.scope['path'][:200]}")
    context.outcome, problem.status = problem.code, error.status_code
    return JSONResponse(context.error_body(problem), error.status_code, error.headers)
