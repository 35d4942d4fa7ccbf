"""ASGI middleware: each request's context, authentication, admission control and error response."""

import asyncio
import logging
import uuid
from contextlib import nullcontext
from urllib.parse import quote

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from omni_ray.api.admission import Admission
from omni_ray.api.auth import Authenticator
from omni_ray.api.context import SCOPE_KEY, RequestContext, error_body
from omni_ray.api.service import Service
from omni_ray.errors import ClientStalled, OmniError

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
        self._authenticator = Authenticator(service)
        self._admission = Admission(service)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        headers = Headers(scope=scope)
        request_id = quote(headers.get(REQUEST_ID, ""), ":=+/")[:128] or uuid.uuid4().hex
        context = scope[SCOPE_KEY] = RequestContext(self._service, request_id)
        route = scope["path"].removeprefix(scope.get("root_path", ""))
        is_socket = scope["type"] == "websocket"
        slots = self._admission.sessions if is_socket else self._admission.requests
        needs_slot = is_socket or scope["method"] == "POST"
        response_started = False

        async def send_with_timeout(message: Message) -> None:
            nonlocal response_started
            if not response_started:
                response_started = True
                message.setdefault("headers", [])
                MutableHeaders(scope=message)[REQUEST_ID] = request_id
            try:
                async with asyncio.timeout(self._limits.client_seconds):
                    await send(message)
            except TimeoutError:
                raise ClientStalled("the client stopped reading") from None

        try:
            if is_socket:
                context.granted = self._authenticator.check_socket(scope)
            elif route not in OPEN_ROUTES and not route.startswith(PAGE_FILES):
                self._authenticator.check_request(headers)
            slot = self._admission.slot(slots) if needs_slot else nullcontext()
            async with slot, context.resources:
                await self._app(scope, receive, send_with_timeout)
        except ClientDisconnect:
            context.outcome = "cancelled"
        except asyncio.CancelledError:
            context.outcome = "cancelled"
            raise
        except Exception as cause:
            error = context.fail(cause)
            if response_started:
                raise BrokenTransfer(f"request={request_id} {error.code}") from None
            response = JSONResponse(error_body(error), error.status, _error_headers(error))
            await response(scope, receive, send_with_timeout)
        finally:
            if needs_slot:
                outcome, seconds = context.outcome, context.elapsed
                logger.info("request=%s stage=gateway %s %.3fs", request_id, outcome, seconds)


def _error_headers(error: OmniError) -> dict[str, str] | None:
    if not error.retryable:
        return NO_RETRY
    if error.retry_after is not None:
        return {"retry-after": str(error.retry_after)}
    return ERROR_HEADERS.get(error.status)
