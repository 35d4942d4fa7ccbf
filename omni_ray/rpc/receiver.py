"""The receiving half of a stage call: one replica's output, under the call's timeout."""

import asyncio
import time
from collections.abc import Callable
from contextlib import aclosing, suppress

from omni_ray.errors import ReferenceLost, StageTimeout
from omni_ray.payload import Payload
from omni_ray.rpc.protocol import Ack, Connection, PromptSize, SlowFetch
from omni_ray.rpc.sender import InputSender
from omni_ray.runtime.streams import drain, take


class OutputReceiver:
    """Receives the messages of one attempt. Acks go to the sender, and chunks to `next_chunk`."""

    def __init__(self, stage: str, timeout: float, sender: InputSender) -> None:
        self.accepted_at: float | None = None  # when a replica took the call
        self.on_prompt: Callable[[int], None] = lambda tokens: None
        self._stage, self._timeout, self._sender = stage, timeout, sender
        self._asked_at = self._progressed_at = time.monotonic()
        self._inbox: asyncio.Queue[Payload | Exception | None] = asyncio.Queue()

    async def listen(self, connection: Connection) -> None:
        async with aclosing(connection.messages()) as messages:
            async for message in messages:
                if isinstance(message, SlowFetch):
                    self._check_references()
                    continue
                self._progressed_at = time.monotonic()
                self.accepted_at = self.accepted_at or self._progressed_at
                if isinstance(message, Ack):
                    self._sender.input_acked(message.weight)
                elif isinstance(message, PromptSize):
                    self.on_prompt(message.tokens)
                else:
                    self._inbox.put_nowait(Payload(message))
        self._inbox.put_nowait(None)

    def fail(self, error: Exception) -> None:
        """Raise this from `next_chunk`, after the chunks that have already come."""
        self._inbox.put_nowait(error)

    async def next_chunk(self) -> Payload | None:
        """The next chunk, or None at the end. Raises StageTimeout if nothing progresses."""
        self._progressed_at = time.monotonic()  # a slow reader is not the stage's fault
        while (seconds := self._deadline() - time.monotonic()) > 0:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    return await take(self._inbox)
            if self._sender.awaits_source:  # which has a timeout of its own
                self._progressed_at = time.monotonic()
        problem = "made no progress" if self.accepted_at else "has had no replica"
        raise StageTimeout(f"the {self._stage} {problem} for {self._timeout:g} s")

    def close(self) -> None:
        drain(self._inbox)

    def _deadline(self) -> float:
        if not self.accepted_at:
            return self._asked_at + self._timeout
        return max(self._progressed_at, self._sender.updated_at) + self._timeout

    def _check_references(self) -> None:
        awaited = (it for it in self._sender.references if it not in self._sender.lost)
        if any(reference.suspected() for reference in awaited):
            raise ReferenceLost("the node that had a tensor is gone")
