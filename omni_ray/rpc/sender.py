"""The sending half of a stage call: its inputs, kept until the stage has consumed them."""

import asyncio
import time
from contextlib import suppress
from itertools import takewhile

from omni_ray.payload import BULK, Payload, Reference
from omni_ray.rpc.protocol import WINDOW, CallInput, Connection, Source, weight
from omni_ray.stages import KEPT


class InputSender:
    """Reads a call's source as fast as the window allows, and can send it again to any replica."""

    def __init__(self, consumed: int) -> None:
        self.inputs: list[Payload] = []  # any kept one, then from input number `_consumed`
        self.updated_at = 0.0  # when there was last a new input to send
        self.pending = asyncio.Event()  # there is something to send
        self._consumed = self._sent = consumed  # both count from the call's first input
        self._ended = False
        self.lost: list[Reference] = []  # inputs wait until `remake_lost` has replaced these
        self._unacked_input = 0
        self._output_to_ack = 0
        self._window_open = asyncio.Event()

    @property
    def awaits_source(self) -> bool:
        """Whether the stage may be idle only because its source is."""
        return not self._ended and self._unacked_input < WINDOW

    async def read(self, source: Source) -> None:
        async for fields in source:
            self.inputs.append(Payload(fields))
            self._unacked_input += weight(self.inputs[-1])
            self._notify()
            while self._unacked_input >= WINDOW:
                self._window_open.clear()
                await self._window_open.wait()
        self._ended = True
        self._notify()

    def rewind(self) -> CallInput:
        """The first message for a new replica: every input that is not yet consumed."""
        self._sent, self._output_to_ack = self._consumed, 0
        self._unacked_input = sum(map(weight, self.inputs))
        self._window_open.set()
        return self._next_message()

    async def send(self, connection: Connection, heartbeat_seconds: float) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(heartbeat_seconds):
                    await self.pending.wait()
            await connection.send(self._next_message())

    def input_acked(self, amount: int) -> None:
        self._unacked_input -= amount
        self._window_open.set()

    def ack_output(self, chunk: Payload) -> None:
        """Acks ride on the next message, which is sent early once half the window is owed."""
        self._output_to_ack += weight(chunk)
        if self._output_to_ack >= WINDOW // 2:
            self.pending.set()

    def forget(self, consumed: int) -> None:
        first = 1 if self.inputs and KEPT in self.inputs[0] else 0
        del self.inputs[first : first + consumed - self._consumed]
        self._consumed = consumed

    def close(self) -> None:
        """Let go of every tensor now. A failed call can live on in its error's traceback."""
        self.inputs.clear()
        self.lost.clear()

    @property
    def references(self) -> list[Reference]:
        return [bulk for chunk in self.inputs if isinstance(bulk := chunk.get(BULK), Reference)]

    async def remake_lost(self) -> None:
        """Make lost tensors again, in order, so that the stage can start on the first."""
        while self.lost:
            if (reference := self.lost[0]).remake:
                fresh = await reference.remake()
                reference.handle, reference.suspected = fresh.handle, fresh.suspected
            del self.lost[0]
            self._notify()

    def _next_message(self) -> CallInput:
        unsent = self.inputs[self._sent - self._consumed :]
        ready = tuple(takewhile(lambda chunk: chunk.get(BULK) not in self.lost, unsent))
        message = CallInput(ready, self._ended and not self.lost, self._output_to_ack)
        self._sent += len(ready)
        self._output_to_ack = 0
        self.pending.clear()
        return message

    def _notify(self) -> None:
        self.updated_at = time.monotonic()
        self.pending.set()
