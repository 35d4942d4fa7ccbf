"""The token loop, with continuous batching and chunked prefill, over any `Runner`."""

import queue
import threading
import time
from collections.abc import AsyncGenerator, Callable, Hashable, Mapping, Sequence
from contextlib import ExitStack, aclosing
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

from omni_ray.engines.channel import Delivery, TokenChannel
from omni_ray.engines.prompt import Prompt
from omni_ray.engines.sampling import Draw, Sampling, draw_for, sample
from omni_ray.errors import ContextTooLong, StageFailed
from omni_ray.payload import Array
from omni_ray.runtime import Runtime
from omni_ray.runtime.batcher import log_retry
from omni_ray.runtime.metrics import (
    BATCH_SIZE,
    CACHED_TOKENS,
    COMPUTE_TIME,
    PREFILL_TOKENS,
    QUEUE_TIME,
)
from omni_ray.runtime.pacing import TokenBundler


class Runner(Protocol):
    """A model with one KV cache for each key. Only the scheduler's thread calls it."""

    context: int
    vocabulary: int
    prefill_tokens: int  # the chunk size of a prefill, so that running streams keep moving

    def recall(self, key: Hashable, prompt: Prompt) -> int:
        """Start a KV cache from the prefix cache. Returns how many tokens were found there."""

    def prefill(self, key: Hashable, prompt: Prompt, tokens: Sequence[int]) -> Array:
        """Append a prompt's next tokens to one cache, new or not. Returns the last logits."""

    def decode(self, tokens: Mapping[Hashable, int]) -> Sequence[Array]:
        """Append one token to each of these caches. Returns their logits, in order."""

    def release(self, key: Hashable) -> None:
        """Free the cache, if there is one."""


@runtime_checkable
class DeviceRunner(Protocol):
    """A `Runner` whose logits stay on its device, and whose KV caches share a fixed pool.

    A step that fails, as when memory runs out, must leave each cache as it was.
    """

    context: int
    vocabulary: int
    prefill_tokens: int

    def reserve(self, key: Hashable, tokens: int) -> bool:
        """Make room for a cache of so many tokens in all, or return False if the pool is full."""

    def recall(self, key: Hashable, prompt: Prompt) -> int: ...

    def prefill(self, key: Hashable, prompt: Prompt, tokens: Sequence[int]) -> Any: ...

    def decode(self, tokens: Mapping[Hashable, int]) -> Sequence[Any]: ...

    def sample(self, logits: Mapping[Hashable, Any], draws: Sequence[Draw]) -> list[int]:
        """Sample from each key's row of logits, and copy only the tokens to the host."""

    def release(self, key: Hashable) -> None: ...


@dataclass(eq=False)
class _Sequence:
    prompt: Prompt
    output: list[int]
    sampling: Sampling
    deliver: Callable[[Delivery], None]
    prefilled: int = 0  # tokens
    decoding: bool = False
    finished: bool = False
    queued: float = field(default_factory=time.monotonic)

    def __post_init__(self) -> None:
        self.bundler = TokenBundler(self.deliver)
        self.job = ExitStack()  # ends with the engine's work, however slow the reader

    @property
    def length(self) -> int:
        return len(self.prompt.tokens) + len(self.output)


class Scheduler:
    """An `Engine` whose thread alternates one prefill chunk with one batched decode step.

    When the KV pool is full, new requests wait. If a running one cannot grow, the newest is
    preempted: its cache is freed, and it is prefilled again once there is room.
    """

    def __init__(
        self,
        runner: Runner | DeviceRunner,
        runtime: Runtime,
        max_batch: int,
        trial: Prompt | None = None,
    ) -> None:
        """`trial` warms up a runner that cannot take just any prompt."""
        self.context, self.vocabulary = runner.context, runner.vocabulary
        self._runner, self._runtime, self._max_batch = runner, runtime, max_batch
        self._on_device = runner if isinstance(runner, DeviceRunner) else None
        self._waiting: queue.SimpleQueue[_Sequence] = queue.SimpleQueue()
        self._running: list[_Sequence] = []  # oldest first
        self._thread = threading.Thread(target=self._loop, daemon=True, name="scheduler")
        self._thread.start()
        self._warm_up(trial or Prompt([0, 0]))

    async def generate(
        self, prompt: Prompt, sampling: Sampling, emitted: Sequence[int] = ()
    ) -> AsyncGenerator[list[int], None]:
        if sampling.complete(emitted):
            return
        channel = TokenChannel()
        sequence = _Sequence(prompt, list(emitted), sampling, channel.deliver)
        sequence.job.enter_context(self._runtime.activity.job())
        self._waiting.put(sequence)
        try:
            async with aclosing(channel.read()) as steps:
                async for tokens in steps:
                    yield tokens
        finally:
            sequence.finished = True

    def check_health(self) -> None:
        if not self._thread.is_alive():
            raise StageFailed(f"the {self._runtime.stage}'s scheduler has stopped")

    def _warm_up(self, prompt: Prompt) -> None:
        inbox: queue.SimpleQueue[Delivery] = queue.SimpleQueue()
        self._waiting.put(_Sequence(prompt, [], Sampling(max_tokens=2), inbox.put))
        while (item := inbox.get()) is not None:
            if isinstance(item, Exception):
                raise item

    def _loop(self) -> None:
        while True:
            self._advance()
            self._admit()

    def _advance(self) -> None:
        """Run a step of each kind. Unlike in `_loop`, locals hold no request while it is idle."""
        prefilling = [s for s in self._running if not s.decoding and not s.finished][:1]
        if prefilling and self._has_room(prefilling[0]):
            self._step(self._prefill, prefilling)
        self._preempt()
        if decoding := [s for s in self._running if s.decoding and not s.finished]:
            self._step(self._decode, decoding)
        for sequence in [s for s in self._running if s.finished]:
            self._running.remove(sequence)
            self._runner.release(sequence)
            sequence.job.close()

    def _has_room(self, sequence: _Sequence) -> bool:
        # One token more, or it might be preempted before its first decode step.
        tokens = sequence.length + (not sequence.decoding and sequence.length < self.context)
        if not self._on_device or self._on_device.reserve(sequence, tokens):
            return True
        if sequence is self._running[0] and not sequence.decoding:  # it has the pool to itself
            self._end(sequence, ContextTooLong(f"the KV cache cannot hold {tokens} tokens"))
        return False

    def _preempt(self) -> None:
        """Give each decoding sequence room for its next token, at the expense of the newest."""
        victims = list(self._running)
        for sequence in self._running:
            while sequence.decoding and not sequence.finished and not self._has_room(sequence):
                self._runner.release(victim := victims.pop())
                victim.prefilled, victim.decoding = 0, False

    def _admit(self) -> None:
        while len(self._running) < self._max_batch:
            if self._running and self._waiting.empty():
                return
            sequence = self._waiting.get()
            if sequence.finished:
                sequence.job.close()
            else:
                self._running.append(sequence)
                waited = time.monotonic() - sequence.queued
                self._runtime.metrics.record(QUEUE_TIME, waited, stage=self._runtime.stage)

    def _step(self, run: Callable[[list[_Sequence]], None], batch: list[_Sequence]) -> None:
        started = time.monotonic()
        with self._runtime.activity.step():
            self._isolating_errors(run, batch, retries=self._on_device is not None)
        record, stage = self._runtime.metrics.record, self._runtime.stage
        record(COMPUTE_TIME, time.monotonic() - started, stage=stage)
        record(BATCH_SIZE, len(batch), stage=stage)

    def _isolating_errors(
        self, run: Callable[[list[_Sequence]], None], batch: list[_Sequence], retries: bool
    ) -> None:
        """If a batch fails and `retries`, each sequence runs alone, so only the guilty one ends."""
        try:
            run(batch)
            return
        except Exception as error:
            if len(batch) == 1 or not retries:
                for sequence in batch:
                    self._end(sequence, error)
                return
            log_retry(self._runtime, len(batch), error)
        for sequence in batch:  # not in the handler, where the traceback still holds its tensors
            self._isolating_errors(run, [sequence], False)

    def _prefill(self, batch: list[_Sequence]) -> None:
        (sequence,) = batch
        size = self._runner.prefill_tokens
        record, stage = self._runtime.metrics.record, self._runtime.stage
        if not sequence.prefilled and (cached := self._runner.recall(sequence, sequence.prompt)):
            sequence.prefilled = cached
            record(CACHED_TOKENS, cached, stage=stage)
        pending = [*sequence.prompt.tokens, *sequence.output][sequence.prefilled :]
        if len(pending) == size + 1:
            size -= 1  # a last chunk of one token would be rounded differently
        logits = self._runner.prefill(sequence, sequence.prompt, pending[:size])
        sequence.prefilled += size
        record(PREFILL_TOKENS, min(size, len(pending)), stage=stage)
        if len(pending) <= size:
            sequence.decoding = True
            self._emit({sequence: logits})

    def _decode(self, batch: list[_Sequence]) -> None:
        logits = self._runner.decode({sequence: sequence.output[-1] for sequence in batch})
        self._emit(dict(zip(batch, logits, strict=True)))

    def _emit(self, logits: Mapping[_Sequence, Any]) -> None:
        def sample_and_send(batch: list[_Sequence]) -> None:
            for sequence, token in zip(batch, self._sample(batch, logits), strict=True):
                if logprobs := sequence.sampling.logprobs:
                    logprobs.record(len(sequence.output), token)
                sequence.output.append(token)
                sequence.bundler.add([token])
                if sequence.sampling.complete(sequence.output):
                    self._end(sequence, None)

        # One request's settings must not end its batch.
        self._isolating_errors(sample_and_send, list(logits), retries=True)

    def _sample(self, batch: list[_Sequence], logits: Mapping[_Sequence, Any]) -> list[int]:
        stage = self._runtime.stage
        if not self._on_device:
            return [sample(logits[s], s.sampling, s.prompt.tokens, s.output, stage) for s in batch]
        draws = [draw_for(s.sampling, s.prompt.tokens, s.output, stage) for s in batch]
        return self._on_device.sample({s: logits[s] for s in batch}, draws)

    def _end(self, sequence: _Sequence, error: Exception | None) -> None:
        if not sequence.finished:
            sequence.finished = True
            sequence.bundler.flush()
            sequence.deliver(error)
