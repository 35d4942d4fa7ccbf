"""ASGI middleware inside Serve's HTTP proxy, for what goes wrong before a gateway is reached.

`launch/controller.py` installs it. The proxy imports this, so it must import nothing slow.
"""

import string
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from ray import serve
from ray.serve.schema import ApplicationStatusOverview
from starlette.middleware import Middleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from deployments import ray_compat
from deployments.controller_query import ControllerQuery
from deployments.not_ready import is_health_check, not_ready
from omni_ray.errors import Loading, OmniError, StageUnavailable

GATEWAY = "gateway"
REQUEST_ID = b"x-request-id"
SERVES_OWN_ROUTES = "/-/"
ASK_SECONDS = 0.25
Header = tuple[bytes, bytes]


def middleware() -> list[Middleware]:
    return [Middleware(ProxyMiddleware)]


def close_when_idle(proxy: Any) -> bool:
    """Start the HTTP server's graceful shutdown, and say whether all responses have been written.

    That would cut a WebSocket whose last events are still on their way, so it waits for those.
    """
    server, is_closed = ray_compat.http_server_of(proxy)
    server.should_exit = not ProxyMiddleware.open_sockets
    return is_closed


class ProxyMiddleware:
    """Answers while no gateway runs, where Serve gives a 404 or waits, and cleans headers."""

    open_sockets = 0  # a process holds one proxy

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._applications = ControllerQuery(lambda: serve.status().applications)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["headers"] = clean_headers(scope["headers"])
        if self._lacks_gateway(scope):
            applications = await self._applications.answer(ASK_SECONDS)
            if problem := why_no_gateway(applications or {}):
                return await not_ready(scope, *problem)(scope, receive, send)
        is_socket = scope["type"] == "websocket"
        ProxyMiddleware.open_sockets += is_socket
        try:
            await self._app(scope, receive, _ignoring_departure(send) if is_socket else send)
        finally:
            ProxyMiddleware.open_sockets -= is_socket

    def _lacks_gateway(self, scope: Scope) -> bool:
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        if path.startswith(SERVES_OWN_ROUTES):
            return False
        has_routes, handle = ray_compat.proxy_route(self._app, path)
        if not handle:
            return not has_routes
        if handle.deployment_name != GATEWAY:
            return False
        if is_health_check(scope):
            return not ray_compat.has_replicas(handle)
        # After the start, a request waits for a gateway that is being replaced.
        return not handle.running_replicas_populated()


def _ignoring_departure(send: Send) -> Send:
    """A client may leave with events on their way to it, which Serve would log as its own failure.

    The gateway still learns of it, from the socket's `receive`.
    """

    async def send_if_open(message: Message) -> None:
        with suppress(OSError):  # as ASGI reports a closed connection
            await send(message)

    return send_if_open


def why_no_gateway(
    applications: Mapping[str, ApplicationStatusOverview],
) -> tuple[OmniError, list[str]] | None:
    """The error, and the deployments that do not run. None if a gateway would take a request."""
    waiting = []
    for application in applications.values():
        if application.status == "DEPLOY_FAILED":
            return StageUnavailable("the server failed to start; see `serve status`"), []
        for name, deployment in application.deployments.items():
            # One that has scaled to zero is healthy, and a request is what wakes it.
            if deployment.status != "HEALTHY" and "RUNNING" not in deployment.replica_states:
                waiting.append(name)
            elif name == GATEWAY:
                return None
    what = f"loading the {', '.join(waiting)}" if waiting else "building the application"
    return Loading(f"the server is {what}"), waiting


def clean_headers(headers: Iterable[Header]) -> list[Header]:
    """Percent-encode what Serve cannot take, and keep one request id.

    It decodes some headers as UTF-8, with a plain 500 if that fails, and puts the id in every log
    line. The gateway encodes an id by the same rule, so both have the same one.
    """
    cleaned, request_id = [], ""
    for name, value in headers:
        if name == REQUEST_ID:
            request_id = request_id or quote(value, ":=+/%")[:128]
            continue
        try:
            value.decode()
        except UnicodeDecodeError:
            value = quote(value, string.printable).encode()
        cleaned.append((name, value))
    return [*cleaned, (REQUEST_ID, request_id.encode())] if request_id else cleaned
