"""ASGI middleware for a request that goes on after its response, as a WebRTC call does.

Serve cancels a request once its connection has closed. In a task of its own, the request keeps its
slot, key and usage for as long as its response's `background` runs.
"""

import asyncio
import contextvars
from collections.abc import Callable

from starlette.types import ASGIApp, Message, Receive, Scope, Send


class DetachMiddleware:
    """Detaches each request that `applies` picks. `running` holds their tasks."""

    def __init__(
        self, app: ASGIApp, applies: Callable[[Scope], bool], running: set[asyncio.Task[None]]
    ) -> None:
        self._app, self._applies, self._running = app, applies, running

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not self._applies(scope):
            return await self._app(scope, receive, send)
        answered: asyncio.Future[None] = asyncio.Future()

        async def send_and_watch(message: Message) -> None:
            await send(message)
            if message["type"] == "http.response.body" and not message.get("more_body"):
                answered.set_result(None)

        async def run() -> None:
            try:
                await self._app(scope, receive, send_and_watch)
            except Exception as error:  # after the response, it has been logged and counted
                if not answered.done():
                    answered.set_exception(error)
            if not answered.done():
                answered.set_result(None)

        # In the request's own context, Serve would cancel its stage calls with it.
        task = asyncio.create_task(run(), context=contextvars.Context())
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        try:
            await asyncio.shield(answered)
        finally:
            if not answered.done():
                task.cancel()
