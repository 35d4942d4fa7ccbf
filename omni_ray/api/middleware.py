"""ASGI middleware: request ids, authentication, admission control, error responses and usage."""

import asyncio
import logging
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from functools import partial
from urllib.parse import quote

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from omni_ray.api.admission import Admission
from omni_ray.api.auth import Authenticator
from omni_ray.api.context import SCOPE_KEY, RequestContext
from omni_ray.api.error_shapes import is_anthropic
from omni_ray.api.priorities import PRIORITY_HEADER, asked_priority
from omni_ray.api.reporting import UsageReporter
from omni_ray.api.service import Service
from omni_ray.errors import ClientStalled, OmniError

logger = logging.getLogger(__name__)
REQUEST_ID, ANTHROPIC_REQUEST_ID = "x-request-id", "request-id"
KEY_NAME = "x-key-name"
API_ROUTES = "/v1/"
OPEN_ROUTES = ("/", "/health", "/version", "/docs", "/openapi.json")
PAGE_FILES = "/playground/"
REALTIME, CALLS = "/v1/realtime", "/v1/realtime/calls"
SOCKET_STATUS = {"websocket.accept": 101, "websocket.close": 403}
RETRY = {"retry-after": "1"}
NO_RETRY = {"x-should-retry": "false"}  # OpenAI's SDKs otherwise repeat every 5xx
ERROR_HEADERS = {401: {"www-authenticate": "Bearer"}, 429: RETRY, 503: RETRY}


class BrokenTransfer(Exception):
    """Raised to the HTTP server, which then drops the connection with the body unfinished."""


class RequestMiddleware:
    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app = app
        self._service = service
        self._authenticator = Authenticator(service)
        self._admission = Admission(service)
        self._reporter = UsageReporter()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        headers = Headers(scope=scope)
        context = scope[SCOPE_KEY] = RequestContext(self._service, _request_id(headers))
        context.usage.on_add = partial(self._reporter.add, context)
        path = context.path = _path(scope)
        is_session = scope["type"] == "websocket" or starts_call(scope)
        controls_call = path.startswith(f"{CALLS}/")  # which a full or draining server must allow
        is_work = is_session or (scope["method"] == "POST" and not controls_call)
        is_reported = path.startswith(API_ROUTES)
        if is_reported:
            context.trace = self._service.traces.start("request", headers)
        send = partial(self._send, context, send)
        try:
            if is_session or controls_call:  # a browser may send these, with a client secret
                takes_secret = controls_call or path in (REALTIME, CALLS)
                key, context.granted = self._authenticator.check_socket(scope, takes_secret)
                context.use_key(key)
            elif path not in OPEN_ROUTES and not path.startswith(PAGE_FILES):
                context.use_key(self._authenticator.check_request(headers))
            admitted = self._admitted(context, headers, is_session) if is_work else nullcontext()
            async with admitted, context.resources:
                await self._app(scope, receive, send)
        except ClientDisconnect:
            context.outcome = "cancelled"
        except asyncio.CancelledError:
            context.outcome = "cancelled"
            raise
        except Exception as cause:
            error = context.fail(cause)
            if context.status is None:
                body = context.error_body(error)
                response = JSONResponse(body, error.status, _error_headers(error))
                await response(scope, receive, send)
            elif not isinstance(error, ClientStalled):  # which Serve would log as our own failure
                raise BrokenTransfer(f"request={context.id} {error.code}") from None
        finally:
            if is_work:
                outcome, seconds = context.outcome, context.elapsed
                logger.info("request=%s stage=gateway %s %.3fs", context.id, outcome, seconds)
            if is_reported:
                self._reporter.finish(context, scope)

    @asynccontextmanager
    async def _admitted(
        self, context: RequestContext, headers: Headers, is_session: bool
    ) -> AsyncIterator[None]:
        """Hold a slot for a request that may use a model, and count it against its key's rate."""
        context.asked_priority = asked_priority(headers.get(PRIORITY_HEADER, ""))
        slots = self._admission.sessions if is_session else self._admission.requests
        async with self._service.drain.work(), self._admission.slot(slots, context.key):
            if context.key:
                self._service.rates.admit(context.key)
            yield

    async def _send(self, context: RequestContext, send: Send, message: Message) -> None:
        """Send with a timeout, and put our headers on the first message."""
        if context.status is None:
            context.status = message.get("status") or SOCKET_STATUS[message["type"]]
            message.setdefault("headers", [])
            headers = MutableHeaders(scope=message)
            headers[REQUEST_ID] = context.id
            if is_anthropic(context.path):
                headers[ANTHROPIC_REQUEST_ID] = context.id
            if context.key and context.granted is None:  # a browser need not learn of the key
                headers.update(
                    {KEY_NAME: context.key.name, **self._service.rates.headers(context.key)}
                )
        try:
            async with asyncio.timeout(self._service.args.limits.client_seconds):
                await send(message)
        except TimeoutError:
            raise ClientStalled("the client stopped reading") from None


def starts_call(scope: Scope) -> bool:
    """Whether a request opens a WebRTC call, which is a session though it comes over HTTP."""
    return scope.get("method") == "POST" and _path(scope) == CALLS


def _path(scope: Scope) -> str:
    path: str = scope["path"].removeprefix(scope.get("root_path", ""))
    return path


def _request_id(headers: Headers) -> str:
    """The client's id, with any byte that is not safe in a header or a log percent-encoded."""
    given = headers.get(REQUEST_ID, "").encode("latin-1")
    return quote(given, ":=+/%")[:128] or uuid.uuid4().hex


def _error_headers(error: OmniError) -> dict[str, str] | None:
    if not error.retryable:
        return NO_RETRY
    if error.retry_after is not None:
        return {"retry-after": str(error.retry_after)}
    return ERROR_HEADERS.get(error.status)
