"""The gateway's end of one request's call to one stage.

It remembers what the stage was given and has emitted, so any replica can take over. The
first attempt and a retry are the same code.
"""

import asyncio
import logging
import uuid
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, aclosing, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import takewhile
from typing import Any

from omni_ray.errors import GivenUp, ReferenceLost, StageLost, StageSilent, StageTimeout
from omni_ray.metrics import RESUMES, Metrics, NoMetrics
from omni_ray.payload import BULK, Payload, Reference
from omni_ray.retries import Losses
from omni_ray.stages import Chunks, StageName
from omni_ray.streams import background, stream_of, take
from omni_ray.transport import (
    WINDOW,
    Connection,
    Feed,
    Fetching,
    Opening,
    StageClient,
    Taken,
    weight,
)

logger = logging.getLogger(__name__)
Source = AsyncGenerator[Mapping[str, Any], None]


@dataclass(frozen=True)
class Target:
    stage: StageName
    client: StageClient
    request_id: str
    request: Payload
    patience: float
    quarantine: asyncio.Lock = field(default_factory=asyncio.Lock)  # one for each stage
    metrics: Metrics = field(default_factory=NoMetrics)


@dataclass
class _Attempt:
    sent: int  # inputs that this replica has been sent, counted from the first
    read: int = 0
    accepted: float | None = None  # when
    inbox: asyncio.Queue[Payload | Exception | None] = field(default_factory=asyncio.Queue)


class Link:
    def __init__(self, target: Target, source: Source, emitted: Sequence[Payload] = ()) -> None:
        self._target = target
        self._source = source
        self._emitted = list(emitted)
        self._consumed: int = emitted[0].option("consumed", int, 0) if emitted else 0
        self._given: list[Payload] = []  # any kept one, then from input number `_consumed`
        self._stale: list[Reference] = []  # among those, and to be made again
        self._ended = False
        self._failure: Exception | None = None  # of the source
        self._untaken = 0
        self._room = asyncio.Event()
        self._news = asyncio.Event()
        self._attempt = _Attempt(self._consumed)
        self._asked = self._progressed = 0.0  # when a replica was last asked for, and heard from

    async def chunks(self, begin: Callable[[], object] = lambda: None) -> Chunks:
        async with aclosing(self._source), background(self._pull(), self._fail):
            await self._news.wait()  # a stage hears of a request only once it has work to do
            begin()
            deaths, lost_tensors, clock = Losses(), Losses(), asyncio.get_running_loop().time
            while True:
                progressed, self._asked = False, clock()
                try:
                    async with AsyncExitStack() as alone, aclosing(self._try()) as chunks:
                        if deaths.last_chance:
                            with suppress(TimeoutError):
                                async with asyncio.timeout(self._target.patience / 2):
                                    await alone.enter_async_context(self._target.quarantine)
                        async for chunk in chunks:
                            if not progressed:
                                progressed = True
                                await alone.aclose()
                            yield chunk
                    return
                except (StageLost, ReferenceLost) as error:
                    if error is self._failure or isinstance(error, GivenUp):
                        raise
                    losses = deaths if isinstance(error, StageLost) else lost_tensors
                    losses.add(progressed, clock() - (self._attempt.accepted or clock()))
                    self._recover(error, losses)

    async def _try(self) -> Chunks:
        if self._failure:
            raise self._failure
        target = self._target
        attempt = self._attempt = _Attempt(self._consumed)
        self._untaken = sum(map(weight, self._given))
        self._room.set()
        opening = Opening(
            uuid.uuid4().hex,
            target.request_id,
            target.request,
            tuple(self._emitted),
            self._next_feed(),
            target.patience,
        )
        connection = target.client.connect(opening)
        async with (
            background(self._listen(connection), attempt.inbox.put_nowait),
            background(self._feed(connection), attempt.inbox.put_nowait),
            background(self._renew(), attempt.inbox.put_nowait),
        ):
            while (chunk := await self._next_message()) is not None:
                if self._is_fresh(chunk):
                    yield self._remember(chunk)
                attempt.read += weight(chunk)
                if attempt.read >= WINDOW // 2:
                    self._news.set()

    def _is_fresh(self, chunk: Payload) -> bool:
        """The one place that drops a chunk of another turn, or one that came before."""
        if chunk.need("turn", int) != self._target.request["turn"]:
            return False
        offset = chunk.need("offset", int)
        return not self._emitted or offset > self._emitted[-1]["offset"]

    def _remember(self, chunk: Payload) -> Payload:
        if BULK in chunk:
            history = tuple(self._given), tuple(self._emitted)
            chunk.need(BULK, Reference).remake = partial(_remake, self._target, *history)
        if (consumed := chunk.option("consumed", int, None)) is not None:
            kept = sum("kept" in given for given in self._given[:1])
            del self._given[kept : kept + consumed - self._consumed]
            self._consumed = consumed
            self._emitted.clear()
        self._emitted.append(Payload(chunk, bulk=None))
        return chunk

    async def _next_message(self) -> Payload | None:
        clock, patience = asyncio.get_running_loop().time, self._target.patience
        attempt, stage = self._attempt, self._target.stage
        began, self._progressed = self._asked, clock()
        while (deadline := (self._progressed if attempt.accepted else began) + patience) > clock():
            with suppress(TimeoutError):
                async with asyncio.timeout_at(deadline):
                    return await take(attempt.inbox)
            if not self._ended and self._untaken < WINDOW:
                # The stage may be waiting for its source, which has a deadline of its own.
                self._progressed = clock()
        if not attempt.accepted:
            raise StageTimeout(f"the {stage} has had no replica for {patience:g} s")
        raise StageTimeout(f"the {stage} made no progress for {patience:g} s")

    async def _listen(self, connection: Connection) -> None:
        attempt = self._attempt
        async with aclosing(connection.messages()) as messages:
            async for message in messages:
                if isinstance(message, Fetching):
                    if any(it.doubted() for it in self._references() if it not in self._stale):
                        raise ReferenceLost("the node that had a tensor is gone")
                    continue
                self._progressed = asyncio.get_running_loop().time()
                attempt.accepted = attempt.accepted or self._progressed
                if isinstance(message, Taken):
                    self._untaken -= message.weight
                    self._room.set()
                else:
                    attempt.inbox.put_nowait(Payload(message))
        attempt.inbox.put_nowait(None)

    async def _feed(self, connection: Connection) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(self._target.patience / 4):
                    await self._news.wait()
            await connection.send(self._next_feed())

    def _next_feed(self) -> Feed:
        attempt = self._attempt
        unsent = self._given[attempt.sent - self._consumed :]
        inputs = tuple(takewhile(lambda chunk: chunk.get(BULK) not in self._stale, unsent))
        feed = Feed(inputs, self._ended and not self._stale, attempt.read)
        attempt.sent += len(inputs)
        attempt.read = 0
        self._news.clear()
        return feed

    async def _pull(self) -> None:
        async for fields in self._source:
            self._given.append(chunk := Payload(fields))
            self._untaken += weight(chunk)
            self._announce()
            while self._untaken >= WINDOW:
                self._room.clear()
                await self._room.wait()
        self._ended = True
        self._announce()

    def _announce(self) -> None:
        self._progressed = asyncio.get_running_loop().time()
        self._news.set()

    def _fail(self, error: Exception) -> None:
        self._failure = error
        self._attempt.inbox.put_nowait(error)
        self._news.set()

    def _references(self) -> list[Reference]:
        return [bulk for chunk in self._given if isinstance(bulk := chunk.get(BULK), Reference)]

    def _recover(self, error: StageLost | ReferenceLost, losses: Losses) -> None:
        target = self._target
        logger.warning("request=%s stage=%s %s", target.request_id, target.stage, error.code)
        if losses.too_many:
            raise GivenUp(f"{error.message}, {losses.in_all} times for this request") from None
        target.metrics.record(RESUMES, 1, stage=target.stage)
        references = self._references()
        if isinstance(error, ReferenceLost):
            doubted = [each for each in references if each.doubted() or each in self._stale]
            self._stale = doubted if len(doubted) > len(self._stale) else references
            return
        # Ray may ask a lost node for the copy that it had, and wait half a minute for an answer.
        if isinstance(error, StageSilent):
            self._stale = references
        for reference in references:
            reference.doubted = lambda: True

    async def _renew(self) -> None:
        """In order, so that the stage can start on the first."""
        while self._stale:
            if (reference := self._stale[0]).remake:
                fresh = await reference.remake()
                reference.handle, reference.doubted = fresh.handle, fresh.doubted
            del self._stale[0]
            self._announce()


async def _remake(target: Target, given: Sequence[Payload], before: Sequence[Payload]) -> Reference:
    """Run a producer again from where it stood before one chunk."""
    async with aclosing(Link(target, stream_of(given), before).chunks()) as chunks:
        async for chunk in chunks:
            return chunk.need(BULK, Reference)
    raise ReferenceLost(f"the {target.stage} did not make a lost tensor again")
