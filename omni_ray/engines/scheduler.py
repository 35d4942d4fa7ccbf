"""The token loop, with continuous batching, chunked prefill and preemption, over any `Runner`."""

import queue
import threading
import time
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import aclosing, suppress
from typing import Any

from omni_ray.engines.base import RUNNING_BATCHES
from omni_ray.engines.channel import Delivery, TokenChannel
from omni_ray.engines.policy import Policy
from omni_ray.engines.prompt import Prompt
from omni_ray.engines.prompt_lookup import DRAFTED_STEP
from omni_ray.engines.request import Request
from omni_ray.engines.runner import BudgetedRunner, SpeculativeRunner
from omni_ray.engines.runner import DeviceRunner as DeviceRunner
from omni_ray.engines.runner import Runner as Runner
from omni_ray.engines.sampling import Sampling, draw_for, sample
from omni_ray.errors import ContextTooLong, StageFailed
from omni_ray.runtime import Runtime
from omni_ray.runtime.batcher import log_retry
from omni_ray.runtime.metrics import (
    BATCH_SIZE,
    CACHED_TOKENS,
    COMPUTE_TIME,
    PREFILL_TOKENS,
    QUEUE_TIME,
)
from omni_ray.runtime.priority import Priority
from omni_ray.runtime.time_share import POLL_SECONDS, Rank, TimeShare

CACHE_OVERHEAD = 64  # tokens that a cache may take beyond its own
RunStep = Callable[[list[Request]], None]


class Scheduler:
    """An `Engine` whose thread runs one step at a time: a prefill chunk, or a batched decode.

    `Policy` ranks the requests, and `TimeShare` says whose turn it is. One that is passed over
    keeps its KV cache. When memory is short, new requests wait, or the least urgent are preempted:
    their caches are freed, and they are prefilled again once there is room.
    """

    def __init__(
        self,
        runner: Runner | DeviceRunner,
        runtime: Runtime,
        max_batch: int,
        trial: Prompt | None = None,
        resumable: bool = True,
    ) -> None:
        """`trial` warms up a runner that cannot take just any prompt. See `Policy.resumable`."""
        self.context, self.vocabulary = runner.context, runner.vocabulary
        self._runner, self._runtime = runner, runtime
        self._on_device = runner if isinstance(runner, DeviceRunner) else None
        self._budget = runner if isinstance(runner, BudgetedRunner) else None
        self._verifier = (
            runner if isinstance(runner, SpeculativeRunner) and runner.speculates else None
        )
        self._policy = Policy(max_batch, runner.prefill_tokens, bool(runtime.gpus), resumable)
        self._time_share = TimeShare(runtime.cores)
        self._arrivals: queue.SimpleQueue[Request] = queue.SimpleQueue()
        self._requests: list[Request] = []
        self._blocked: set[Rank] = set()  # whose next prompt found no room since the last step
        self._thread = threading.Thread(target=self._loop, daemon=True, name="scheduler")
        self._thread.start()
        self._warm_up(trial or Prompt([0, 0]))

    async def generate(
        self, prompt: Prompt, sampling: Sampling, emitted: Sequence[int] = ()
    ) -> AsyncGenerator[list[int], None]:
        if sampling.complete(emitted):
            return
        channel = TokenChannel()
        request = Request(prompt, list(emitted), sampling, channel.deliver)
        request.job.enter_context(self._runtime.activity.job())
        self._arrivals.put(request)
        try:
            async with aclosing(channel.read()) as steps:
                async for tokens in steps:
                    yield tokens
        finally:
            request.finished = True

    def check_health(self) -> None:
        if not self._thread.is_alive():
            raise StageFailed(f"the {self._runtime.stage}'s scheduler has stopped")

    def _warm_up(self, prompt: Prompt) -> None:
        inbox: queue.SimpleQueue[Delivery] = queue.SimpleQueue()
        self._arrivals.put(Request(prompt, [], Sampling(max_tokens=2), inbox.put))
        while (item := inbox.get()) is not None:
            if isinstance(item, Exception):
                raise item

    def _loop(self) -> None:
        while True:  # it has no locals, so an idle scheduler holds no request
            self._receive(timeout=0 if self._requests else None)
            if not self._advance():
                self._receive(POLL_SECONDS)
            self._flush_overdue_tokens()
            self._drop_finished()

    def _receive(self, timeout: float | None) -> None:
        with suppress(queue.Empty):
            while True:
                self._requests.append(self._arrivals.get(timeout=timeout))
                self._look_up(self._requests[-1])
                timeout = 0

    def _flush_overdue_tokens(self) -> None:
        for request in self._requests:
            request.bundler.flush_if_due()

    def _drop_finished(self) -> None:
        for request in [it for it in self._requests if it.finished]:
            self._requests.remove(request)
            self._release(request)
            request.job.close()

    def _advance(self) -> bool:
        """Run one step. Returns False if there is none to run for now."""
        ranks = {it: self._policy.rank(it) for it in self._requests if not it.finished}
        ready = [it for it, rank in ranks.items() if it.running or rank not in self._blocked]
        if not ready or (rank := self._time_share.choose({ranks[it] for it in ready})) is None:
            return False
        own = [request for request in ready if ranks[request] == rank]
        prompts = [request for request in own if not request.decoding]
        prompt = self._policy.next_prefill(prompts) if prompts else None
        # A rank's prefill and its decode take turns.
        if prompt and all(prompt.stepped <= it.stepped for it in own if it.decoding):
            if self._start(prompt):
                self._step(rank, self._prefill, [prompt])
            else:
                self._blocked.add(rank)
        else:
            batch = self._policy.decode_batch(rank, [it for it in ready if it.decoding])
            for request in batch:
                self._grow(request)
            if batch := [request for request in batch if request.running]:
                self._step(rank, self._decode, batch)
        return True

    def _start(self, request: Request) -> bool:
        """Give a prompt its KV cache, at the expense of less urgent ones. False if it must wait."""
        if request.running and request.cached - request.prefilled < self._policy.prefill_tokens:
            return True
        if request.running:  # another request has prefilled more of the same prefix
            self._release(request)
        # One token more, or it might be preempted before its first decode step.
        tokens = request.length + (request.length < self.context)
        victims = None
        while not (self._has_row(request) and self._reserve(request, tokens)):
            self._runner.release(request)
            if not self._running():
                request.end(ContextTooLong(f"the KV cache cannot hold {tokens} tokens"))
            if victims is None:
                victims = self._victims(request, tokens)
            if not victims:
                return False
            self._release(victims.pop())
        if request.stepped == request.arrived:
            waited = time.monotonic() - request.arrived
            self._runtime.metrics.record(QUEUE_TIME, waited, stage=self._runtime.stage)
        request.running = True
        return True

    def _victims(self, request: Request, tokens: int) -> list[Request]:
        """Those that a prompt may preempt, or none if even all of them would not make room."""
        victims = self._policy.victims(request, self._requests, time.monotonic())
        staying = sum(it.length + CACHE_OVERHEAD for it in self._running() if it not in victims)
        return [] if self._budget and staying + tokens > self._budget.kv_tokens else victims

    def _grow(self, request: Request) -> None:
        """Make room for a request's next token. It may itself be the one to be preempted."""
        while request.running and not self._reserve(request, request.length):
            claims = self._policy.claims(self._requests, time.monotonic())
            self._release(max(self._running(), key=claims.__getitem__))

    def _running(self) -> list[Request]:
        return [request for request in self._requests if request.running]

    def _has_row(self, request: Request) -> bool:
        running, max_batch = self._running(), self._policy.max_batch
        # Where none can be preempted, one priority must leave rows for the others.
        alike = sum(other.priority is request.priority for other in running)
        return len(running) < RUNNING_BATCHES * max_batch and (
            self._policy.resumable or alike < max_batch
        )

    def _reserve(self, request: Request, tokens: int) -> bool:
        return not self._budget or self._budget.reserve(request, request.prompt, tokens)

    def _release(self, request: Request) -> None:
        self._runner.release(request)
        request.prefilled, request.running, request.decoding = 0, False, False
        self._blocked.clear()

    def _look_up(self, request: Request) -> None:
        request.cached = self._budget.cached(request.prompt) if self._budget else 0

    def _step(self, rank: Rank, run: RunStep, batch: list[Request]) -> None:
        started = time.monotonic()
        with self._runtime.activity.step(), self._time_share.step(rank):
            self._isolating_errors(run, batch, retries=self._on_device is not None)
        ended, record, stage = time.monotonic(), self._runtime.metrics.record, self._runtime.stage
        for request in batch:
            request.stepped = ended
        self._blocked.clear()
        self._report_progress({request.priority for request in batch})
        record(COMPUTE_TIME, ended - started, stage=stage)
        record(BATCH_SIZE, len(batch), stage=stage)

    def _report_progress(self, stepped: set[Priority]) -> None:
        """A request with no token yet does not time out while its priority's queue moves."""
        for request in self._requests:
            if request.priority in stepped and not request.decoding:
                request.report_progress()

    def _isolating_errors(self, run: RunStep, batch: list[Request], retries: bool) -> None:
        """If a batch fails and `retries`, each request runs alone, so only the guilty one ends."""
        try:
            run(batch)
            return
        except Exception as error:
            if len(batch) == 1 or not retries:
                for request in batch:
                    request.end(error)
                return
            log_retry(self._runtime, len(batch), error)
        for request in batch:  # not in the handler, where the traceback still holds its tensors
            self._isolating_errors(run, [request], False)

    def _prefill(self, batch: list[Request]) -> None:
        (request,) = batch
        record, stage = self._runtime.metrics.record, self._runtime.stage
        if not request.prefilled and (cached := self._runner.recall(request, request.prompt)):
            request.prefilled = cached
            record(CACHED_TOKENS, cached, stage=stage)
        size = self._policy.chunk_size(request)
        pending = [*request.prompt.tokens, *request.output][request.prefilled :]
        if len(pending) == size + 1:
            size -= 1  # a last chunk of one token would be rounded differently
        logits = self._runner.prefill(request, request.prompt, pending[:size])
        request.prefilled += size
        record(PREFILL_TOKENS, min(size, len(pending)), stage=stage)
        if len(pending) <= size:
            request.decoding = True
            self._emit({request: logits})
        for each in self._requests:
            if not each.decoding:  # the chunk may be part of its prompt too
                self._look_up(each)

    def _decode(self, batch: list[Request]) -> None:
        if self._verifier:
            self._decode_with_drafts(self._verifier, batch)
            return
        logits = self._runner.decode({request: request.output[-1] for request in batch})
        self._emit(dict(zip(batch, logits, strict=True)))

    def _decode_with_drafts(self, runner: SpeculativeRunner, batch: list[Request]) -> None:
        """A draft is kept only as far as it is what was sampled, so no reply depends on one."""
        drafts, spare = dict[Request, list[int]](), DRAFTED_STEP - len(batch)
        for request in batch:
            draft = request.draft(min(spare, self.context - request.length)) if spare > 0 else []
            has_room = draft and self._reserve(request, request.length + len(draft))
            drafts[request] = draft if has_room else []
            spare -= len(drafts[request])
        checked = runner.verify({it: [it.output[-1], *drafts[it]] for it in batch})
        logits, position = dict(zip(batch, checked, strict=True)), 0
        while logits:
            self._emit({request: rows[position] for request, rows in logits.items()})
            logits = {
                request: rows
                for request, rows in logits.items()
                if not request.finished and drafts[request][position:][:1] == request.output[-1:]
            }
            position += 1
        for request in batch:
            runner.truncate(request, request.length - 1)

    def _emit(self, logits: Mapping[Request, Any]) -> None:
        def sample_and_send(batch: list[Request]) -> None:
            for request, token in zip(batch, self._sample(batch, logits), strict=True):
                if logprobs := request.sampling.logprobs:
                    logprobs.record(len(request.output), token)
                request.output.append(token)
                request.bundler.add([token], len(batch))
                if request.sampling.complete(request.output):
                    request.end(None)

        # One request's settings must not end its batch.
        self._isolating_errors(sample_and_send, list(logits), retries=True)

    def _sample(self, batch: list[Request], logits: Mapping[Request, Any]) -> list[int]:
        stage = self._runtime.stage
        if not self._on_device:
            return [sample(logits[s], s.sampling, s.prompt.tokens, s.output, stage) for s in batch]
        draws = [draw_for(s.sampling, s.prompt.tokens, s.output, stage) for s in batch]
        return self._on_device.sample({s: logits[s] for s in batch}, draws)
