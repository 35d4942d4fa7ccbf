"""What every request and socket passes through: its id, the key check, admission, and errors."""

import asyncio
import logging
import uuid
from contextlib import nullcontext
from urllib.parse import quote

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from omni_ray.api.auth import Authenticator
from omni_ray.api.context import SCOPE_KEY, RequestContext, error_body
from omni_ray.api.service import Service
from omni_ray.errors import ClientStalled, GivenUp, Overloaded
from omni_ray.runtime.metrics import ACTIVE_STREAMS, SESSIONS, Metric

logger = logging.getLogger(__name__)
REQUEST_ID = "x-request-id"
OPEN_ROUTES = ("/", "/health", "/docs", "/openapi.json")
PAGE_FILES = "/playground/"
RETRY = {"retry-after": "1"}
NO_RETRY = {"x-should-retry": "false"}  # OpenAI's SDKs otherwise repeat every 5xx
ERROR_HEADERS = {401: {"www-authenticate": "Bearer"}, 429: RETRY, 503: RETRY}


class BrokenTransfer(Exception):
    """Raised to the HTTP server, which then drops the connection with the body unfinished."""


class RequestMiddleware:
    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app = app
        self._service = service
        self._limits = service.args.limits
        self._access = Authenticator(service)
        self._requests = _Places(service, "requests", self._limits.requests, ACTIVE_STREAMS)
        self._sessions = _Places(service, "sessions", self._limits.sessions, SESSIONS)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        headers = Headers(scope=scope)
        request_id = quote(headers.get(REQUEST_ID, ""), ":=+/")[:128] or uuid.uuid4().hex
        context = scope[SCOPE_KEY] = RequestContext(self._service, request_id)
        route = scope["path"].removeprefix(scope.get("root_path", ""))
        is_socket = scope["type"] == "websocket"
        places = self._sessions if is_socket else self._requests
        works = is_socket or scope["method"] == "POST"
        answering = False

        async def answer(message: Message) -> None:
            nonlocal answering
            if not answering:
                answering = True
                message.setdefault("headers", [])
                MutableHeaders(scope=message)[REQUEST_ID] = request_id
            try:
                async with asyncio.timeout(self._limits.client_seconds):
                    await send(message)
            except TimeoutError:
                raise ClientStalled("the client stopped reading") from None

        try:
            if is_socket:
                context.granted = self._access.check_socket(scope)
            elif route not in OPEN_ROUTES and not route.startswith(PAGE_FILES):
                self._access.check_request(headers)
            with places if works else nullcontext():
                async with context.resources:
                    await self._app(scope, receive, answer)
        except ClientDisconnect:
            context.outcome = "cancelled"
        except asyncio.CancelledError:
            context.outcome = "cancelled"
            raise
        except Exception as cause:
            error = context.fail(cause)
            if answering:
                raise BrokenTransfer(f"request={request_id} {error.code}") from None
            advice = NO_RETRY if isinstance(error, GivenUp) else ERROR_HEADERS.get(error.status)
            response = JSONResponse(error_body(error), error.status, advice)
            await response(scope, receive, answer)
        finally:
            if works:
                outcome, seconds = context.outcome, context.elapsed
                logger.info("request=%s stage=gateway %s %.3fs", request_id, outcome, seconds)


class _Places:
    def __init__(self, service: Service, kind: str, most: int, gauge: Metric) -> None:
        self._metrics, self._kind, self._most, self._gauge = service.metrics, kind, most, gauge
        self._taken = 0

    def __enter__(self) -> None:
        if self._taken >= self._most:
            raise Overloaded(f"the server is busy with {self._taken} {self._kind}; try again soon")
        self._count(1)

    def __exit__(self, *_: object) -> None:
        self._count(-1)

    def _count(self, change: int) -> None:
        self._taken += change
        self._metrics.record(self._gauge, self._taken)
