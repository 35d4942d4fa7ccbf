"""A call's data channel, as the transport of its events."""

import asyncio
from collections import deque
from collections.abc import Callable

from aiortc import RTCDataChannel

from omni_ray.api.sockets import INBOX_BYTES
from omni_ray.errors import ClientStalled, TooLarge

BUFFERED_BYTES = 2**20
POLL_SECONDS = 0.02


class DataChannelTransport:
    """Uses the first channel that the client opens, which OpenAI's clients call `oai-events`.

    Events wait for it to open. A call may have none, and then they are dropped.
    """

    def __init__(self, stall_seconds: float) -> None:
        self._stall_seconds = stall_seconds
        self._channel: RTCDataChannel | None = None
        self._received: asyncio.Queue[bytes] = asyncio.Queue()
        self._received_bytes = 0
        self._early: deque[str | bytes] = deque()
        self._early_bytes = 0

    def attach(self, channel: RTCDataChannel) -> None:
        if self._channel:
            channel.close()
            return
        self._channel = channel
        channel.on("message", self._on_message)
        while self._early:
            self._try_send(channel, self._early.popleft())

    async def receive(self) -> bytes:
        message = await self._received.get()
        if self._received_bytes > INBOX_BYTES:
            raise TooLarge(f"the client is over {INBOX_BYTES} bytes ahead of the server")
        self._received_bytes -= len(message)
        return message

    async def send(self, message: str | bytes) -> None:
        """Raises TooLarge if the client's SDP allows no message of this size."""
        if not (channel := self._channel):
            self._early_bytes += len(message)
            if self._early_bytes <= BUFFERED_BYTES:
                self._early.append(message)
            return
        try:
            async with asyncio.timeout(self._stall_seconds):
                await self._until_buffered(BUFFERED_BYTES)
        except TimeoutError:
            raise ClientStalled("the client stopped reading") from None
        if not self._try_send(channel, message):
            raise TooLarge(f"an event of {len(message)} bytes is too large for the data channel")

    async def close(self, code: int, reason: str) -> None:
        """Wait for the last events to leave. A channel has no close codes."""
        await self._until_buffered(0)
        if self._channel:
            channel = self._channel
            channel.close()
            await _poll(lambda: channel.readyState == "closed")

    def _on_message(self, message: str | bytes) -> None:
        data = message.encode() if isinstance(message, str) else message
        self._received_bytes += len(data)
        self._received.put_nowait(data)

    async def _until_buffered(self, most: int) -> None:
        if channel := self._channel:
            await _poll(lambda: channel.bufferedAmount <= most or channel.readyState != "open")

    @staticmethod
    def _try_send(channel: RTCDataChannel, message: str | bytes) -> bool:
        try:
            if channel.readyState == "open":
                channel.send(message)
        except ValueError:
            return False
        return True


async def _poll(condition: Callable[[], bool]) -> None:
    while not condition():  # noqa: ASYNC110
        await asyncio.sleep(POLL_SECONDS)
