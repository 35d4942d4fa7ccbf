"""The `Engine` interface over vLLM's `AsyncLLM`. `__init__.py` lists the internals that it uses."""

import asyncio
import os
import tempfile
import threading
import time
import uuid
from collections.abc import AsyncGenerator, Iterator, Mapping, Sequence
from contextlib import aclosing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from vllm import AsyncEngineArgs, SamplingParams
from vllm.sampling_params import RequestOutputKind, StructuredOutputsParams
from vllm.v1.engine.async_llm import AsyncLLM
from vllm.v1.metrics.loggers import StatLoggerBase

from omni_ray.engines.base import DecoderSpec, EngineOptions
from omni_ray.engines.channel import TokenChannel
from omni_ray.engines.logprobs import TokenScores
from omni_ray.engines.prompt import Prompt
from omni_ray.engines.sampling import GREEDY_BELOW, Sampling, rng_at
from omni_ray.engines.vllm.arguments import engine_arguments
from omni_ray.engines.vllm.hidden_states import STATES_PATH
from omni_ray.engines.vllm.inputs import engine_input
from omni_ray.errors import ConfigError, ContextTooLong, StageFailed
from omni_ray.payload import Array
from omni_ray.runtime import Runtime
from omni_ray.runtime.metrics import (
    BATCH_SIZE,
    CACHED_TOKENS,
    COMPUTE_TIME,
    PREFILL_TOKENS,
    QUEUE_TIME,
)
from omni_ray.runtime.pacing import TokenBundler
from omni_ray.runtime.priority import Priority, call_priority

STATES_SECONDS = 60  # after a request ends, its last step is surely over
MOST_ALLOWED_TOKENS = 1024  # that vLLM takes in `allowed_token_ids`
MROPE_TABLE_FACTOR = 4  # vLLM's M-RoPE table is so many times `max_position_embeddings`
# vLLM's priorities are strict, and would starve bulk work. So a request's is its time of arrival
# plus so much, and only more urgent requests that come within that time overtake it.
OVERTAKEN_SECONDS = {Priority.LIVE: 0, Priority.INTERACTIVE: 20, Priority.BULK: 60}


class VllmEngine:
    """Runs vLLM on an event loop of its own, so that it can warm up before anything is served."""

    def __init__(self, decoder: DecoderSpec, options: EngineOptions, runtime: Runtime) -> None:
        self._decoder, self._runtime = decoder, runtime
        self._requests = 0
        self._scratch = tempfile.TemporaryDirectory(prefix="omni-ray-")
        if decoder.takes_media:
            # A GPU would get vLLM's newer model runner. Our media path is tested on the other.
            os.environ.setdefault("VLLM_USE_V2_MODEL_RUNNER", "0")
        try:
            arguments = AsyncEngineArgs(**engine_arguments(decoder, options, runtime))
        except TypeError as error:
            raise ConfigError(f"engine_args: {error}") from None
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True, name="vllm").start()
        asyncio.run_coroutine_threadsafe(self._start(arguments), self._loop).result()
        self.context: int = self._llm.model_config.max_model_len
        self.vocabulary: int = self._llm.model_config.get_vocab_size()

    async def generate(
        self, prompt: Prompt, sampling: Sampling, emitted: Sequence[int] = ()
    ) -> AsyncGenerator[list[int], None]:
        if self._decoder.mrope and prompt.media:
            self._check_positions(prompt, sampling)
        channel = TokenChannel()

        async def run() -> None:
            bundler = TokenBundler(channel.deliver, ends_clause=sampling.ends_clause)
            try:
                with self._working():
                    if not sampling.complete(emitted):
                        source = self._states_and_tokens if prompt.wants_states else self._tokens
                        if sampling.constraint and emitted:
                            source = self._resumed_in_grammar
                        async with aclosing(source(prompt, sampling, emitted)) as steps:
                            async for tokens in steps:
                                bundler.add(tokens)
                                self._runtime.activity.stepping(self, True)
                bundler.flush()
                channel.deliver(None)
            except Exception as error:  # handed to the request that caused it
                bundler.flush()
                channel.deliver(error)

        running = asyncio.run_coroutine_threadsafe(run(), self._loop)
        try:
            async with aclosing(channel.read()) as steps:
                async for tokens in steps:
                    yield tokens
        finally:
            running.cancel()  # vLLM aborts a request whose reader is cancelled

    def check_health(self) -> None:
        if self._llm.errored:
            raise StageFailed(f"the {self._runtime.stage}'s vLLM engine has died")

    def _check_positions(self, prompt: Prompt, sampling: Sampling) -> None:
        """Refuse what would end vLLM. A video's positions follow its length, and not its tokens."""
        limit = MROPE_TABLE_FACTOR * self._decoder.config["max_position_embeddings"]
        if (needed := int(prompt.positions().max()) + 1 + sampling.max_tokens) > limit:
            problem = f"the videos are too long: they need {needed} positions; the limit is {limit}"
            raise ContextTooLong(problem, "messages")

    @contextmanager
    def _working(self) -> Iterator[None]:
        """Count a request. vLLM is stuck if it has some, and none of them gets a token."""
        activity = self._runtime.activity
        self._requests += 1
        if self._requests == 1:
            activity.stepping(self, True)
        try:
            with activity.job():
                yield
        finally:
            self._requests -= 1
            if not self._requests:
                activity.stepping(self, False)

    async def _start(self, arguments: Any) -> None:
        # AsyncLLM binds to whichever loop is running when it is made.
        stats = [lambda *_: _VllmStatLogger(self._runtime)]
        self._llm: Any = AsyncLLM.from_engine_args(arguments, stat_loggers=stats)
        async for _ in self._tokens(Prompt([0, 0]), Sampling(max_tokens=2), ()):
            pass

    async def _tokens(
        self,
        prompt: Prompt,
        sampling: Sampling,
        emitted: Sequence[int],
        allowed: list[int] | None = None,
        **extra: Any,
    ) -> AsyncGenerator[list[int], None]:
        constraint, recorder, position = sampling.constraint, sampling.logprobs, len(emitted)
        seed = rng_at(sampling.seed, self._runtime.stage, len(emitted)).integers(2**63)
        parameters = SamplingParams(
            max_tokens=sampling.max_tokens - len(emitted),
            seed=int(seed),
            temperature=0 if sampling.temperature < GREEDY_BELOW else sampling.temperature,
            top_p=max(sampling.top_p, 1e-6),
            top_k=max(sampling.top_k, 0),
            min_p=sampling.min_p,
            presence_penalty=sampling.presence_penalty,
            frequency_penalty=sampling.frequency_penalty,
            repetition_penalty=sampling.repetition_penalty,
            logit_bias=dict(sampling.logit_bias) or None,
            stop_token_ids=list(sampling.stop_tokens),
            min_tokens=max(sampling.min_tokens - len(emitted), 0),
            structured_outputs=constraint and StructuredOutputsParams(grammar=constraint.grammar),
            allowed_token_ids=allowed,
            logprobs=recorder and recorder.top,
            ignore_eos=True,
            detokenize=False,
            output_kind=RequestOutputKind.DELTA,
            extra_args=extra or None,
        )
        dtype = self._llm.model_config.dtype
        inputs = await asyncio.to_thread(engine_input, prompt, emitted, self._decoder.mrope, dtype)
        priority = round(time.monotonic()) + OVERTAKEN_SECONDS[call_priority.get()]
        outputs = self._llm.generate(inputs, parameters, uuid.uuid4().hex, priority=priority)
        async with aclosing(outputs):
            async for output in outputs:
                if tokens := list(output.outputs[0].token_ids):
                    if position == len(emitted):
                        self._count_prefill(len(prompt.tokens) + position, output.num_cached_tokens)
                    if recorder:
                        for n, found in enumerate(output.outputs[0].logprobs):
                            recorder.scores[position + n] = _scores(tokens[n], found, recorder.top)
                    position += len(tokens)
                    yield tokens
                if (reason := output.outputs[0].finish_reason) not in (None, "stop", "length"):
                    raise StageFailed(f"vLLM ended the request with '{reason}'")

    def _count_prefill(self, tokens: int, cached: int | None) -> None:
        record, stage = self._runtime.metrics.record, self._runtime.stage
        record(PREFILL_TOKENS, tokens - (cached or 0), stage=stage)
        if cached:
            record(CACHED_TOKENS, cached, stage=stage)

    async def _resumed_in_grammar(
        self, prompt: Prompt, sampling: Sampling, emitted: Sequence[int]
    ) -> AsyncGenerator[list[int], None]:
        """Continue a constrained reply. vLLM can follow a grammar only from its start.

        So this generates freely and checks each token. One that breaks the grammar is sampled
        again, from those that fit.
        """
        constraint, output = sampling.constraint, list(emitted)
        assert constraint
        free = replace(sampling, constraint=None)
        while not sampling.complete(output):
            async with aclosing(self._tokens(prompt, free, tuple(output))) as steps:
                async for tokens in steps:
                    if valid := tokens[: constraint.accepts(output, tokens)]:
                        output += valid
                        yield valid
                    if valid != tokens:
                        break
            if not sampling.complete(output):
                # A vocabulary's first tokens are its single bytes and its commonest.
                allowed = np.flatnonzero(constraint.allowed(output, self.vocabulary))
                one = replace(free, max_tokens=len(output) + 1)
                steps = self._tokens(prompt, one, output, allowed[:MOST_ALLOWED_TOKENS].tolist())
                async with aclosing(steps):
                    token = await anext(steps)
                output += token
                yield token

    async def _states_and_tokens(
        self, prompt: Prompt, sampling: Sampling, emitted: Sequence[int]
    ) -> AsyncGenerator[list[int], None]:
        """`_tokens`, which also sets `prompt.states`. vLLM writes them before the first token."""
        path = Path(self._scratch.name, f"{uuid.uuid4().hex}.npy")
        extra: dict[str, Any] = {"kv_transfer_params": {STATES_PATH: str(path)}}
        try:
            async with aclosing(self._tokens(prompt, sampling, emitted, **extra)) as steps:
                async for tokens in steps:
                    if prompt.media and prompt.states is None:
                        prompt.states = await asyncio.to_thread(_read_states, path, prompt)
                    yield tokens
        finally:  # if we were cancelled, the file may be yet to come
            self._loop.call_later(STATES_SECONDS, path.unlink, True)


def _scores(token: int, found: Mapping[int, Any], top: int) -> TokenScores:
    """`found` has vLLM's `Logprob` for the sampled token, and for the likeliest."""
    ranked = sorted(((each, it.logprob) for each, it in found.items()), key=lambda pair: -pair[1])
    return TokenScores(found[token].logprob, ranked[:top])


def _read_states(path: Path, prompt: Prompt) -> Array:
    """The file has the media's rows. The text's rows, which nothing reads, are left as zeros."""
    if not path.exists():
        raise StageFailed("vLLM did not give the prompt's hidden states")
    rows = np.load(path)
    path.unlink()
    states = np.zeros((len(prompt.tokens), rows.shape[1]), np.float32)
    states[prompt.media_mask()] = rows
    return states


class _VllmStatLogger(StatLoggerBase):
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._busy_since: float | None = None

    def record(self, scheduler_stats: Any, iteration_stats: Any, *_: Any, **__: Any) -> None:
        record, stage = self._runtime.metrics.record, self._runtime.stage
        if scheduler_stats:
            if self._busy_since:
                record(COMPUTE_TIME, time.monotonic() - self._busy_since, stage=stage)
            if running := scheduler_stats.num_running_reqs:
                record(BATCH_SIZE, running, stage=stage)
            self._busy_since = time.monotonic() if running else None
        for request in iteration_stats.finished_requests if iteration_stats else ():
            record(QUEUE_TIME, max(request.queued_time, 0), stage=stage)

    def log_engine_initialized(self) -> None:
        pass
