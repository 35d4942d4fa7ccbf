"""What every socket protocol shares: a bounded inbox, the idle timeout, key checks and draining."""

import asyncio
import json
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Coroutine, Iterable, Mapping
from contextlib import suppress
from typing import Any, Protocol

from starlette.websockets import WebSocket, WebSocketDisconnect

from omni_ray.api.context import RequestContext
from omni_ray.api.keys import REREAD_SECONDS
from omni_ray.errors import ClientStalled, InvalidRequest, OmniError, ShuttingDown, TooLarge
from omni_ray.runtime.streams import stop

# Serve takes in whatever a client sends, so the only bound on that is ours.
INBOX_BYTES, MESSAGE_BYTES = 2**25, 256
NORMAL, GOING_AWAY, POLICY, INTERNAL = 1000, 1001, 1008, 1011  # close codes
CLOSE_TIMEOUT_SECONDS = 5
Loop = Coroutine[Any, Any, None]


class Disconnected(Exception):
    """The client has left."""


class SessionExpired(InvalidRequest):
    code = "session_expired"


class Transport(Protocol):
    """Carries a connection's messages. `receive` and `send` raise Disconnected."""

    async def receive(self) -> bytes: ...

    async def send(self, message: str | bytes) -> None: ...

    async def close(self, code: int, reason: str) -> None: ...


class WebSocketTransport:
    """An accepted WebSocket."""

    def __init__(self, socket: WebSocket) -> None:
        self._socket = socket

    async def receive(self) -> bytes:
        if (message := await self._socket.receive())["type"] == "websocket.disconnect":
            raise Disconnected
        return message.get("bytes") or (message.get("text") or "").encode()

    async def send(self, message: str | bytes) -> None:
        kind = "text" if isinstance(message, str) else "bytes"
        try:
            await self._socket.send({"type": "websocket.send", kind: message})
        except WebSocketDisconnect:
            raise Disconnected from None

    async def close(self, code: int, reason: str) -> None:
        with suppress(WebSocketDisconnect):
            await self._socket.close(code, reason)


class SocketConnection(ABC):
    """Runs a protocol's loops beside the shared ones. The first to end closes the connection.

    A loop waits with `until`, and calls `notify` after any change that another may wait for.
    """

    def __init__(self, transport: Transport, context: RequestContext) -> None:
        self.transport = transport
        self.context = context
        self.limits = context.service.args.limits
        self._inbox: deque[bytes] = deque()
        self._inbox_bytes = 0
        self._changed = asyncio.Event()
        self._last_active = time.monotonic()
        self._sending = asyncio.Lock()

    @abstractmethod
    def loops(self) -> Iterable[Loop]:
        """The protocol's own. One that returns closes the connection normally."""

    @property
    @abstractmethod
    def waits_for_client(self) -> bool:
        """Whether the server has nothing to do, so that the idle timeout applies."""

    @property
    @abstractmethod
    def in_turn(self) -> bool:
        """Whether a draining server should wait before it closes the connection."""

    @abstractmethod
    def last_events(self, error: OmniError | None) -> Iterable[Mapping[str, Any]]:
        """What to send just before closing."""

    async def release(self) -> None:
        """Stop whatever the loops have started."""
        return

    async def serve(self) -> None:
        """Run until the connection has closed and all its work has stopped."""
        shared = (self._receive(), self._idle_timeout(), self._watch_key(), self._drain())
        loops = list(map(asyncio.create_task, (*shared, *self.loops())))
        try:
            done, _ = await asyncio.wait(loops, return_when=asyncio.FIRST_COMPLETED)
        finally:
            await stop(*loops)
            await self.release()
        try:
            done.pop().result()
        except Disconnected:
            pass
        except Exception as cause:
            await self._close(self.context.fail(cause))
        else:
            await self._close(None)

    @property
    def has_message(self) -> bool:
        return bool(self._inbox)

    def take_message(self) -> bytes:
        message = self._inbox.popleft()
        self._inbox_bytes -= len(message) + MESSAGE_BYTES
        return message

    async def send_event(self, event: Mapping[str, Any]) -> None:
        async with self._sending:
            await self.transport.send(json.dumps(event, separators=(",", ":")))

    def notify(self) -> None:
        self._last_active = time.monotonic()
        self._changed.set()
        self._changed = asyncio.Event()

    async def until(self, ready: Callable[[], bool]) -> None:
        while not ready():
            await self._changed.wait()

    async def _receive(self) -> None:
        """Read without pause: under Serve, nothing else detects a disconnect."""
        while True:
            self._inbox.append(await self.transport.receive())
            self._inbox_bytes += len(self._inbox[-1]) + MESSAGE_BYTES
            if self._inbox_bytes > INBOX_BYTES:
                raise TooLarge(f"the client is over {INBOX_BYTES} bytes ahead of the server")
            self.notify()

    async def _idle_timeout(self) -> None:
        timeout = self.limits.idle_seconds
        while True:
            left = self._last_active + timeout - time.monotonic()
            if left <= 0 and self.waits_for_client:
                raise SessionExpired(f"the session was idle for {timeout:g} s")
            await asyncio.sleep(left if left > 0 else timeout)

    async def _watch_key(self) -> None:
        """A session has no other end that would keep it from outliving its key."""
        while True:
            await asyncio.sleep(REREAD_SECONDS)
            self.context.recheck_key()

    async def _drain(self) -> None:
        """When the server stops, end the session between two turns."""
        drain = self.context.service.drain
        await drain.begun.wait()
        async with drain.deadline():
            await self.until(lambda: not self.in_turn)
        raise ShuttingDown("the server is shutting down; connect again")

    async def _close(self, error: OmniError | None) -> None:
        with suppress(TimeoutError, ClientStalled, Disconnected):
            async with asyncio.timeout(CLOSE_TIMEOUT_SECONDS):
                for event in self.last_events(error):
                    await self.send_event(event)
                await self.transport.close(_close_code(error), error.code if error else "")


def _close_code(error: OmniError | None) -> int:
    if error is None or isinstance(error, SessionExpired):
        return NORMAL
    if isinstance(error, ShuttingDown):
        return GOING_AWAY
    return POLICY if error.status < 500 else INTERNAL
