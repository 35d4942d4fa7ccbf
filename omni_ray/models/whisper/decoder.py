"""Decodes an encoded window into tokens, with a second pass if the first skips speech or loops."""

from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace

import numpy as np

from omni_ray.checkpoint import Checkpoint
from omni_ray.engines.runner import DeviceRunner, Runner
from omni_ray.engines.sampling import Sampling
from omni_ray.engines.scheduler import Scheduler
from omni_ray.messages import TextEnding, TranscribeOptions
from omni_ray.models.whisper import WhisperOptions
from omni_ray.models.whisper.decode_pass import DecodePass, WindowRequest
from omni_ray.models.whisper.messages import EncoderStates
from omni_ray.models.whisper.vocabulary import Vocabulary
from omni_ray.models.whisper.words import SECONDS_PER_FRAME
from omni_ray.payload import Array
from omni_ray.stages import Runtime
from omni_ray.text.loops import cut_loop

# Ordinary speech is over three tokens a second, and a window has under a second of margin.
SPARSE, SILENT_END = 1.6, 2.5
# OpenAI's `no_speech_threshold` and `logprob_threshold`.
NO_SPEECH, UNSURE = 0.6, -1.0


@dataclass(frozen=True)
class Hypothesis:
    """The result of one decode pass."""

    language: str
    tokens: list[int]
    attention: list[Array]  # for each token and for the end, if word times were asked for
    logprob: float
    no_speech: float
    overruns: bool  # it had not ended when the audio did
    language_probability: float | None = None  # if it was detected
    ending: TextEnding | None = None
    logprobs: Sequence[float] = ()  # from the first of `tokens` on
    peaks: Sequence[Array] = ()  # likewise, if the request `locates`: see `DecodePass.peaks`
    looped: bool = False  # its first try ran into a loop


class WindowDecoder:
    """Runs decode passes on a continuous-batching scheduler, and picks the one to keep."""

    def __init__(
        self, checkpoint: Checkpoint, vocab: Vocabulary, options: WhisperOptions, runtime: Runtime
    ) -> None:
        self._vocab = vocab
        runner, max_batch = _load(checkpoint, vocab, options, runtime)
        blank = np.zeros((300, checkpoint.json("config.json")["d_model"]), np.float32)
        encoded = EncoderStates(states=blank, bias=blank[:, 0])
        warm_up = self._new_pass(WindowRequest(encoded, 1, TranscribeOptions()))
        self.engine = Scheduler(runner, runtime, max_batch, warm_up, resumable=False)

    async def decode(self, request: WindowRequest) -> Hypothesis:
        first = await self._without_loop(request)
        if first.no_speech > NO_SPEECH and first.logprob < UNSURE:
            return replace(first, tokens=[], ending=None)
        # A window is all speech, so little text means that some was skipped.
        if len(first.tokens) < SPARSE * (request.seconds - SILENT_END):
            timed = replace(request, language=first.language, timestamps=True)
            if len((second := await self._without_loop(timed)).tokens) > len(first.tokens) + 2:
                return replace(second, language_probability=first.language_probability)
        return first

    async def detect_language(
        self, encoded: EncoderStates, options: TranscribeOptions
    ) -> tuple[str, float]:
        """The likeliest language and its probability, from one step of the decoder."""
        shortlist = TranscribeOptions(languages=options.languages)
        found = await self._run_pass(WindowRequest(encoded, 0, shortlist, language_only=True))
        return found.language, found.language_probability or 0.0

    async def _without_loop(self, request: WindowRequest) -> Hypothesis:
        """People repeat themselves too, so only a text that overruns its audio is a loop."""
        first = await self._run_pass(request)
        if not first.overruns or (shorter := cut_loop(first.tokens)) == first.tokens:
            return first
        retry = replace(request, language=first.language, timestamps=False, no_repeats=True)
        second = await self._run_pass(retry)
        if second.overruns:
            return replace(first, tokens=shorter, looped=True)
        return replace(second, looped=True, language_probability=first.language_probability)

    async def _run_pass(self, request: WindowRequest) -> Hypothesis:
        state, end = self._new_pass(request), self._vocab.end
        sampling = Sampling(
            request.max_tokens,
            request.seed,
            request.options.temperature,
            repetition_penalty=1.2 if request.no_repeats else 1,
            stop_tokens=frozenset([end]),
        )
        async with aclosing(self.engine.generate(state, sampling)) as steps:
            generated = [token async for step in steps for token in step]
        if len(state.generated) < len(generated):  # a runner that does not sample never sees it
            state.accept(generated[-1])
        text_steps = [n for n, token in enumerate(generated) if token < end]
        end_step = min(max(text_steps, default=0) + 1, len(generated) - 1)
        last_time = (max(generated) - self._vocab.first_time) * SECONDS_PER_FRAME
        return Hypothesis(
            state.language,
            [generated[n] for n in text_steps],
            [state.attention[n] for n in (*text_steps, end_step) if request.options.words],
            state.logprob / len(generated),
            state.no_speech,
            overruns=generated[-1] != end or last_time > request.seconds + 3,
            language_probability=state.language_probability,
            ending=state.ending(),
            logprobs=[state.logprobs[n] for n in text_steps],
            peaks=[state.peaks[n] for n in text_steps if request.locates],
        )

    def _new_pass(self, request: WindowRequest) -> DecodePass:
        return DecodePass([*request.prompt, self._vocab.start], request=request, vocab=self._vocab)


def _load(
    checkpoint: Checkpoint, vocab: Vocabulary, options: WhisperOptions, runtime: Runtime
) -> tuple[Runner | DeviceRunner, int]:
    """The runner, and how many windows it decodes at once."""
    # Imported late, so that a process loads only the engine that it runs.
    if options.engine_on(runtime) == "torch":
        from omni_ray.models.whisper.torch_runner import TorchWhisperRunner

        runner = TorchWhisperRunner(checkpoint, vocab, options, runtime)
        return runner, runner.rows
    from omni_ray.models.whisper.runner import WhisperRunner

    int8 = options.precision_on(runtime) == "int8"
    return WhisperRunner(checkpoint, int8, runtime.threads), options.max_batch_on(runtime)
