"""Backpressure between the gateway and Serve's HTTP proxy.

A replica's ASGI `send` never waits: whatever a slow client has not read piles up in the object
store. So now and then a message carries a read receipt, and `send` waits for the older ones.
"""

import asyncio
import uuid
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from ray.exceptions import TaskCancelledError
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from deployments.ray_compat import ReadReceipt
from omni_ray.api.middleware import REQUEST_ID, BrokenTransfer

RECEIPT_BYTES = 2**18
RECEIPTS_AHEAD = 2
NO_CLOSE_CODE = 1005
_awaited: dict[str, Callable[[], object]] = {}


class ProxyBackpressure:
    """ASGI middleware that makes `send` wait for a slow client, as a plain server's does."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        pending: deque[_PendingReceipt] = deque()
        bytes_since_receipt = 0

        async def paced_send(message: Message) -> None:
            nonlocal bytes_since_receipt
            if message["type"] == "http.response.start":
                del MutableHeaders(scope=message)[REQUEST_ID]  # the proxy adds the same one
            content = message.get("body") or message.get("text") or message.get("bytes")
            bytes_since_receipt += len(content or "")
            more_follows = message.get("more_body") or message["type"] == "websocket.send"
            if bytes_since_receipt >= RECEIPT_BYTES and more_follows:
                bytes_since_receipt = 0
                pending.append(_PendingReceipt())
                message = {**message, "receipt": pending[-1].receipt}
            await send(message)
            if len(pending) > RECEIPTS_AHEAD:
                await pending[0].wait()
                pending.popleft()

        async def receive_or_disconnect() -> Message:
            try:
                return await receive()
            except TaskCancelledError:  # the client left, and Serve cancelled its fetch before us
                return {"type": f"{scope['type']}.disconnect", "code": NO_CLOSE_CODE}

        try:
            # The proxy also drops a connection whose body is left unfinished, and logs no ERROR.
            with suppress(BrokenTransfer):
                await self._app(scope, receive_or_disconnect, paced_send)
        finally:
            for unread in pending:
                _awaited.pop(unread.receipt.key, None)


def arrived(key: str) -> None:
    """The proxy calls this when it reads a receipt."""
    if notify := _awaited.pop(key, None):
        notify()


class _PendingReceipt:
    def __init__(self) -> None:
        self.receipt = ReadReceipt(arrived, uuid.uuid4().hex)
        self._read = asyncio.Event()
        loop = asyncio.get_running_loop()
        _awaited[self.receipt.key] = lambda: loop.call_soon_threadsafe(self._read.set)

    async def wait(self) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._read.wait(), 0.05)
        if self.receipt.sent_to_proxy:  # with no proxy, `send` itself waits
            await self._read.wait()
        _awaited.pop(self.receipt.key, None)
