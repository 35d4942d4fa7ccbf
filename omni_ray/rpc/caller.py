"""The gateway's end of a stage call. It joins a sender, a receiver and a retry policy.

It remembers what the stage was given and has emitted, so any replica can take over. The first
attempt and a retry are the same code.
"""

import asyncio
import logging
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import aclosing, closing
from dataclasses import dataclass, field
from functools import partial

from omni_ray.errors import GivenUp, ModelNotLoaded, ReferenceLost, StageLost
from omni_ray.messages import Chunks, StageName
from omni_ray.payload import BULK, Payload, Reference
from omni_ray.rpc.protocol import Source, StageClient, Start
from omni_ray.rpc.receiver import OutputReceiver
from omni_ray.rpc.retries import RetryPolicy, mark_lost_tensors
from omni_ray.rpc.sender import InputSender
from omni_ray.runtime.metrics import RESUMES, Metrics, NoMetrics
from omni_ray.runtime.streams import background, stream_of

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class CallTarget:
    """The stage to call, and the request to send it."""

    stage: StageName
    client: StageClient
    request_id: str
    request: Payload
    timeout: float
    quarantine: asyncio.Lock = field(default_factory=asyncio.Lock)  # one for each stage
    metrics: Metrics = field(default_factory=NoMetrics)


class StageCaller:
    def __init__(self, target: CallTarget, source: Source, emitted: Sequence[Payload] = ()) -> None:
        self._target = target
        self._source = source
        self._source_error: Exception | None = None
        self._emitted = list(emitted)
        self._sender = InputSender(emitted[0].option("consumed", int, 0) if emitted else 0)
        self._receiver: OutputReceiver | None = None  # of the current attempt
        self.resumes = 0

    async def chunks(
        self,
        begin: Callable[[], object] = lambda: None,
        on_prompt: Callable[[int], None] = lambda tokens: None,
    ) -> Chunks:
        """The stage's output, from however many replicas.

        `begin` runs at the first input, and `on_prompt` at each replica's `PromptSize`.
        """
        try:
            reading = background(self._sender.read(self._source), self._source_failed)
            async with aclosing(self._source), reading:
                await self._sender.pending.wait()  # a stage is called only once it has work
                begin()
                async with aclosing(self._with_retries(on_prompt)) as chunks:
                    async for chunk in chunks:
                        yield chunk
        finally:
            self._source_error = None
            self._sender.close()

    async def _with_retries(self, on_prompt: Callable[[int], None]) -> Chunks:
        target = self._target
        retries = RetryPolicy(target.quarantine, target.timeout)
        while True:
            receiver, progressed = OutputReceiver(target.stage, target.timeout, self._sender), False
            receiver.on_prompt = on_prompt
            try:
                async with (
                    retries.quarantined() as turn,
                    aclosing(self._attempt(receiver)) as chunks,
                ):
                    async for chunk in chunks:
                        if not progressed:
                            progressed = True
                            await turn.aclose()
                        yield chunk
                return
            except ModelNotLoaded as refusal:
                # An earlier stage's refusal has had its wait.
                if refusal is self._source_error:
                    raise
                await retries.wait_for_model(refusal)
            except (StageLost, ReferenceLost) as error:
                if error is self._source_error or isinstance(error, GivenUp):
                    raise
                logger.warning(
                    "request=%s stage=%s %s", target.request_id, target.stage, error.code
                )
                now = time.monotonic()
                retries.count(error, progressed, now - (receiver.accepted_at or now))
                target.metrics.record(RESUMES, 1, stage=target.stage)
                self.resumes += 1
                mark_lost_tensors(error, self._sender)

    async def _attempt(self, receiver: OutputReceiver) -> Chunks:
        """The call on one replica."""
        if self._source_error:
            raise self._source_error
        target, sender, self._receiver = self._target, self._sender, receiver
        call_id, emitted = uuid.uuid4().hex, tuple(self._emitted)
        connection = target.client.connect(
            Start(
                call_id, target.request_id, target.request, emitted, sender.rewind(), target.timeout
            )
        )
        with closing(receiver):
            async with (
                background(receiver.listen(connection), receiver.fail),
                background(sender.send(connection, target.timeout / 4), receiver.fail),
                background(sender.remake_lost(), receiver.fail),
            ):
                while (chunk := await receiver.next_chunk()) is not None:
                    if self._is_new(chunk):
                        yield self._record(chunk)
                    sender.ack_output(chunk)

    def _is_new(self, chunk: Payload) -> bool:
        """The one place that drops a chunk of another turn, or one that came before."""
        if chunk.need("turn", int) != self._target.request["turn"]:
            return False
        offset = chunk.need("offset", int)
        return not self._emitted or offset > self._emitted[-1]["offset"]

    def _record(self, chunk: Payload) -> Payload:
        """Keep what another replica would need of a chunk, and return what its reader needs."""
        if BULK in chunk:
            history = tuple(self._sender.inputs), tuple(self._emitted)
            chunk.need(BULK, Reference).remake = partial(_remake, self._target, *history)
        if (consumed := chunk.option("consumed", int, None)) is not None:
            self._sender.forget(consumed)
            self._emitted.clear()
        self._emitted.append(Payload(chunk, bulk=None))
        return Payload(chunk, resume=None)

    def _source_failed(self, error: Exception) -> None:
        self._source_error = error
        if self._receiver:
            self._receiver.fail(error)
        self._sender.pending.set()


async def _remake(
    target: CallTarget, inputs: Sequence[Payload], emitted: Sequence[Payload]
) -> Reference:
    """Run a producer again from where it stood before one chunk."""
    async with aclosing(StageCaller(target, stream_of(inputs), emitted).chunks()) as chunks:
        async for chunk in chunks:
            return chunk.need(BULK, Reference)
    raise ReferenceLost(f"the {target.stage} did not make a lost tensor again")
