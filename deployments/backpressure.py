"""Makes up for what Serve's HTTP proxy does differently from a plain ASGI server.

A replica's `send` never waits: whatever a slow client has not read piles up in the object
store. The proxy does wait for its socket, and unpickles a message only when it is ready to
write it. So now and then a message carries a receipt, which reports back when unpickled.
"""

import asyncio
import uuid
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import Any

import ray
from ray import cloudpickle
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from omni_ray.api.middleware import REQUEST_ID

RECEIPT_BYTES = 2**18
RECEIPTS_AHEAD = 2
_awaited: dict[str, Callable[[], object]] = {}


class ProxyBackpressure:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        receipts: deque[_Receipt] = deque()
        unreceipted = 0

        async def paced(message: Message) -> None:
            nonlocal unreceipted
            if message["type"] == "http.response.start":
                del MutableHeaders(scope=message)[REQUEST_ID]  # the proxy adds the same one
            unreceipted += len(message.get("body") or message.get("text") or "")
            goes_on = message.get("more_body") or message["type"] == "websocket.send"
            if unreceipted >= RECEIPT_BYTES and goes_on:
                unreceipted = 0
                receipts.append(_Receipt())
                message = {**message, "receipt": receipts[-1]}
            await send(message)
            if len(receipts) > RECEIPTS_AHEAD:
                await receipts[0].wait()
                receipts.popleft()

        try:
            await self._app(scope, receive, paced)
        finally:
            for receipt in receipts:
                _awaited.pop(receipt.key, None)


def arrived(key: str) -> None:
    if notify := _awaited.pop(key, None):
        notify()


class _Receipt:
    def __init__(self) -> None:
        self.key = uuid.uuid4().hex
        self._pickled = False
        self._read = asyncio.Event()
        loop = asyncio.get_running_loop()
        _awaited[self.key] = lambda: loop.call_soon_threadsafe(self._read.set)

    async def wait(self) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._read.wait(), 0.05)
        if self._pickled:  # else the replica serves the socket itself, and `send` does wait
            await self._read.wait()
        _awaited.pop(self.key, None)

    def __reduce__(self) -> tuple[Any, ...]:
        self._pickled = True
        gateway, key, module = ray.get_runtime_context().current_actor, self.key, __name__

        # Local definitions are pickled by value: the proxy need not have this package.
        def report() -> None:
            gateway.__ray_call__.remote(lambda _: import_module(module).arrived(key))

        return cloudpickle.loads, (cloudpickle.dumps(_Call(report)),)


class _Call:
    def __init__(self, function: Callable[[], None]) -> None:
        self._function = function

    def __reduce__(self) -> tuple[Any, ...]:
        return self._function, ()
