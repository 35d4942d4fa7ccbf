"""Turns an encoded window into text, and tries again when it skips or loops."""

import math
from contextlib import aclosing
from dataclasses import dataclass, replace

import numpy as np

from omni_ray.checkpoint import Checkpoint
from omni_ray.engines.sampling import Sampling
from omni_ray.engines.scheduler import Scheduler
from omni_ray.models.whisper import WhisperOptions
from omni_ray.models.whisper.reading import Reading, Window
from omni_ray.models.whisper.runner import WhisperRunner
from omni_ray.models.whisper.vocabulary import CONTEXT, Vocabulary
from omni_ray.models.whisper.words import SECONDS_PER_FRAME
from omni_ray.payload import Array
from omni_ray.stages import Runtime
from omni_ray.text.loops import cut_loop

# Fast speech in a script that takes several tokens a letter stays under this.
TOKENS_PER_SECOND, SPARE_TOKENS = 25, 12
# Ordinary speech is over three tokens a second, and a window has under a second of margin.
SPARSE, SILENT_END = 1.6, 2.5
# The makers' thresholds for "this was no speech".
NO_SPEECH, UNSURE = 0.6, -1.0


@dataclass(frozen=True)
class Heard:
    language: str
    tokens: list[int]
    attention: list[Array]  # for each token and for the end, if the window wants words
    logprob: float
    no_speech: float
    outruns: bool  # it had not ended when the audio did


class Decoder:
    def __init__(
        self, checkpoint: Checkpoint, known: Vocabulary, options: WhisperOptions, runtime: Runtime
    ) -> None:
        self._known = known
        runner = WhisperRunner(checkpoint, options.precision == "int8", runtime.threads)
        blank = np.zeros((300, checkpoint.json("config.json")["d_model"]), np.float32)
        trial = self._reading(Window(blank, blank[:, 0], seconds=1))
        self.engine = Scheduler(runner, runtime, options.max_batch, trial)

    async def decode(self, window: Window) -> Heard:
        heard = await self._without_loop(window)
        if heard.no_speech > NO_SPEECH and heard.logprob < UNSURE:
            return replace(heard, tokens=[])
        # A window is all speech, so little text means that some was skipped.
        if len(heard.tokens) < SPARSE * (window.seconds - SILENT_END):
            timed = replace(window, language=heard.language, timestamps=True)
            if len((other := await self._without_loop(timed)).tokens) > len(heard.tokens) + 2:
                return other
        return heard

    async def _without_loop(self, window: Window) -> Heard:
        """People repeat themselves too, so only a text that outruns its audio is a loop."""
        heard = await self._read(window)
        if not heard.outruns or (shorter := cut_loop(heard.tokens)) == heard.tokens:
            return heard
        varied = replace(window, language=heard.language, timestamps=False, varied=True)
        again = await self._read(varied)
        return replace(heard, tokens=shorter) if again.outruns else again

    async def _read(self, window: Window) -> Heard:
        reading, end = self._reading(window), self._known.end
        sampling = Sampling(
            min(math.ceil(window.seconds * TOKENS_PER_SECOND) + SPARE_TOKENS, CONTEXT // 2),
            window.seed,
            window.temperature,
            repetition_penalty=1.2 if window.varied else 1,
            stop_tokens=frozenset([end]),
        )
        async with aclosing(self.engine.generate(reading, sampling)) as steps:
            written = [token async for step in steps for token in step]
        reading.accept(written[-1])  # the runner is never fed the last
        texts = [n for n, token in enumerate(written) if token < end]
        last_time = (max(written) - self._known.first_time) * SECONDS_PER_FRAME
        moments = [*texts, min(max(texts, default=0) + 1, len(written) - 1)]
        return Heard(
            reading.language,
            [written[n] for n in texts],
            [reading.attention[n] for n in moments if window.words],
            reading.logprob / len(written),
            reading.no_speech,
            written[-1] != end or last_time > window.seconds + 3,
        )

    def _reading(self, window: Window) -> Reading:
        return Reading([*window.prompt, self._known.start], window=window, vocabulary=self._known)
