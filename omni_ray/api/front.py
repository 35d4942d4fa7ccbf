"""What every request passes through: its id, the key check, admission, and errors."""

import asyncio
import hashlib
import hmac
import logging
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import quote

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from omni_ray.api.exchange import SCOPE_KEY, Exchange, error_body
from omni_ray.api.service import Service
from omni_ray.errors import ClientStalled, Overloaded, Unauthorized
from omni_ray.metrics import ACTIVE_STREAMS

logger = logging.getLogger(__name__)
REQUEST_ID = "x-request-id"
OPEN_ROUTES = ("/health", "/docs", "/openapi.json")
RETRY = {"retry-after": "1"}
ERROR_HEADERS = {401: {"www-authenticate": "Bearer"}, 429: RETRY, 503: RETRY}


class BrokenTransfer(Exception):
    """Raised to the HTTP server, which then drops the connection with the body unfinished."""


class Front:
    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app = app
        self._service = service
        self._limits = service.args.limits
        self._keys = [_digest(key) for key in service.api_keys]
        self._active = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers = Headers(scope=scope)
        request_id = quote(headers.get(REQUEST_ID, ""), ":=+/")[:128] or uuid.uuid4().hex
        exchange = scope[SCOPE_KEY] = Exchange(self._service, request_id)
        route = scope["path"].removeprefix(scope.get("root_path", ""))
        works = scope["method"] == "POST"
        answering = False

        async def answer(message: Message) -> None:
            nonlocal answering
            if not answering:
                answering = True
                MutableHeaders(scope=message)[REQUEST_ID] = request_id
            try:
                async with asyncio.timeout(self._limits.client_seconds):
                    await send(message)
            except TimeoutError:
                raise ClientStalled("the client stopped reading") from None

        try:
            if route not in OPEN_ROUTES:
                self._authenticate(headers)
            with self._admitted(works):
                async with exchange.resources:
                    await self._app(scope, receive, answer)
        except ClientDisconnect:
            exchange.outcome = "cancelled"
        except asyncio.CancelledError:
            exchange.outcome = "cancelled"
            raise
        except Exception as cause:
            error = exchange.fail(cause)
            if answering:
                raise BrokenTransfer(f"request={request_id} {error.code}") from None
            response = JSONResponse(
                error_body(error), error.status, ERROR_HEADERS.get(error.status)
            )
            await response(scope, receive, answer)
        finally:
            if works:
                outcome, seconds = exchange.outcome, exchange.elapsed
                logger.info("request=%s stage=gateway %s %.3fs", request_id, outcome, seconds)

    def _authenticate(self, headers: Headers) -> None:
        scheme, _, key = headers.get("authorization", "").partition(" ")
        offered = _digest(key.strip() if scheme.lower() == "bearer" else "")
        # Digests hide the length, and a sum looks at every key.
        if self._keys and not sum(hmac.compare_digest(offered, known) for known in self._keys):
            raise Unauthorized("send a valid API key as `Authorization: Bearer KEY`")

    @contextmanager
    def _admitted(self, works: bool) -> Iterator[None]:
        if not works:
            yield
            return
        if self._active >= self._limits.requests:
            raise Overloaded(f"the server is busy with {self._active} requests; try again soon")
        self._count(1)
        try:
            yield
        finally:
            self._count(-1)

    def _count(self, change: int) -> None:
        self._active += change
        self._service.metrics.record(ACTIVE_STREAMS, self._active)


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode()).digest()
