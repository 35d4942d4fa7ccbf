"""Transcribes one turn of a call, in the call's language and with the audio that led up to it."""

import asyncio
from concurrent.futures import Executor
from contextlib import aclosing
from dataclasses import dataclass, replace

from omni_ray.media.raw import unpack
from omni_ray.media.vad import SAMPLE_RATE
from omni_ray.messages import Stream, TranscribeOptions, TranscriptChunk
from omni_ray.pipeline.job import Job
from omni_ray.pipeline.routing import Pipeline
from omni_ray.pipeline.timed_text import timed_units
from omni_ray.pipeline.transcripts import transcribe_audio
from omni_ray.text.overlap import matching_end, similarity
from omni_ray.text.scripts import starts_unspaced

# In seconds, with the margins of silence. A word or two cannot change the call's language. A
# phrase can, if the model is sure. Anything longer gains nothing from a lead-in.
WORD_SECONDS, PHRASE_SECONDS = 1.8, 4.0
SURE, LIKELY = 0.8, 0.5  # probabilities of a detected language
LONGEST_GAP_SECONDS = 2  # of silence at a clip's start, after which the lead-in is no help
LEAST_SIMILARITY = 0.4  # of a phrase's two transcripts; with less, the model skipped it


@dataclass(frozen=True)
class TurnContext:
    """What a call knows before a turn."""

    languages: tuple[str, ...] = ()  # that are expected, the likeliest first
    settled: bool = False  # the caller has spoken the first of them at some length
    lead_in: bytes = b""  # the caller's last few seconds, if they have only paused

    def accepts(self, window: TranscriptChunk) -> bool:
        """Whether to believe the language that was detected in this window."""
        if not self.languages or window.language in self.languages:
            return True
        return is_sure(window) and not (self.settled and is_word(window))


def is_word(window: TranscriptChunk) -> bool:
    return window.end - window.start <= WORD_SECONDS


def is_phrase(window: TranscriptChunk) -> bool:
    """Whether the window is no longer than a phrase."""
    return window.end - window.start <= PHRASE_SECONDS


def is_sure(window: TranscriptChunk) -> bool:
    """Whether its language is clear. A model that gives no probability is taken at its word."""
    probability = window.language_probability
    return probability is None or probability >= (SURE if is_phrase(window) else LIKELY)


class TurnTranscriber:
    """Clips are 16-bit, at the VAD's rate."""

    def __init__(self, pipeline: Pipeline, job: Job, pool: Executor, context: TurnContext) -> None:
        self._pipeline = pipeline
        self._job = job
        self._pool = pool
        self._context = context

    async def transcribe(self, clip: bytes, options: TranscribeOptions) -> Stream[TranscriptChunk]:
        # The clip is always heard alone first, so that a lead-in can never add words to a noise.
        lead_in = self._context.lead_in
        async with aclosing(self._in_call_language(clip, options)) as windows:
            async for window in windows:
                follows_on = lead_in and window.start <= LONGEST_GAP_SECONDS
                if follows_on and window.text and is_phrase(window) and self._is_expected(window):
                    window = await self._after_lead_in(window, clip, options)
                lead_in = b""
                yield window

    def _is_expected(self, window: TranscriptChunk) -> bool:
        """A model that hears two languages at once would translate one of them."""
        return not (self._context.settled and window.language != self._context.languages[0])

    async def _in_call_language(
        self, clip: bytes, options: TranscribeOptions
    ) -> Stream[TranscriptChunk]:
        context = self._context
        if not (context.settled and _seconds(clip) <= WORD_SECONDS):
            is_checked = bool(options.language)
            async with aclosing(self._windows(clip, options)) as windows:
                async for window in windows:
                    if window.language and not is_checked:
                        if not context.accepts(window):
                            break
                        is_checked = True
                    yield window
                else:
                    return
        options = replace(options, language=options.language or context.languages[0])
        async with aclosing(self._windows(clip, options)) as windows:
            async for window in windows:
                yield window

    async def _after_lead_in(
        self, alone: TranscriptChunk, clip: bytes, options: TranscribeOptions
    ) -> TranscriptChunk:
        """Hear a phrase again after the audio before it, and keep only the phrase's own words."""
        lead_in, audio_input = self._context.lead_in, self._pipeline.spec("transcribe").audio_input
        timed = bool(audio_input and audio_input.times_words)
        audio = lead_in + clip[: 2 * round(alone.end * SAMPLE_RATE)]
        options = replace(options, language=alone.language, words=timed)
        async with aclosing(self._windows(audio, options)) as stream:
            windows = [window async for window in stream]
        heard = timed_units(windows[-1:], -_seconds(lead_in))
        text = matching_end(alone.text, [unit.text for unit in heard if unit.end > 0 or not timed])
        if similarity(alone.text, text) < LEAST_SIMILARITY:
            return alone
        text = text if starts_unspaced(text) else f" {text}"
        return replace(alone, text=text, tokens=(), words=None, ending=windows[-1].ending)

    async def _windows(self, clip: bytes, options: TranscribeOptions) -> Stream[TranscriptChunk]:
        audio = await asyncio.to_thread(unpack, clip)
        stream = transcribe_audio(
            self._pipeline, self._job, audio, SAMPLE_RATE, options, self._pool
        )
        async with aclosing(stream):
            async for window in stream:
                yield window


def _seconds(clip: bytes) -> float:
    return len(clip) / 2 / SAMPLE_RATE
