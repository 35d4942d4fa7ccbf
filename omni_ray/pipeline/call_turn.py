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
from omni_ray.pipeline.transcripts import transcribe_audio, transcribe_window
from omni_ray.text.overlap import matching_end, similarity
from omni_ray.text.scripts import starts_unspaced

# In seconds, with the margins of silence. A word or two cannot change the call's language. A
# phrase can, if the model is sure. More than a sentence is context enough for itself.
WORD_SECONDS, PHRASE_SECONDS, SENTENCE_SECONDS = 1.8, 4.0, 10.0
SURE, LIKELY = 0.8, 0.5  # probabilities of a detected language
LONGEST_GAP_SECONDS = 2  # of silence, after which the caller begins something new
LEAST_SIMILARITY = 0.4  # of a turn's two transcripts; with less, the model skipped it


@dataclass(frozen=True)
class TurnContext:
    """What a call knows before a turn."""

    languages: tuple[str, ...] = ()  # that are expected, the likeliest first
    settled: bool = False  # the caller has spoken the first of them at some length
    lead_in: bytes = b""  # the caller's last few seconds, if they have only paused
    is_voice: bool = False  # a short clip that the live VAD heard; alone, a VAD may miss it

    def accepts(self, window: TranscriptChunk) -> bool:
        """Whether to believe the language that was detected in this window."""
        if not self.languages or window.language in self.languages:
            return True
        return is_sure(window) and not (self.settled and is_word(window))


def is_word(window: TranscriptChunk) -> bool:
    return window.end - window.start <= WORD_SECONDS


def is_sure(window: TranscriptChunk) -> bool:
    """Whether its language is clear. A model that gives no probability is taken at its word."""
    probability, seconds = window.language_probability, window.end - window.start
    return probability is None or probability >= (SURE if seconds <= PHRASE_SECONDS else LIKELY)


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
                if lead_in and self._follows_on(window):
                    window = await self._after_lead_in(window, clip, options)
                lead_in = b""
                yield window

    def _follows_on(self, window: TranscriptChunk) -> bool:
        """Whether a clip's first window would gain from the lead-in."""
        if self._context.settled and window.language != self._context.languages[0]:
            return False  # a model that hears two languages at once translates one of them
        is_short = window.end - window.start <= SENTENCE_SECONDS
        return bool(window.text) and is_short and window.start <= LONGEST_GAP_SECONDS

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
        """Hear a window again after the audio before it, and keep only the window's own words."""
        lead_in, audio_input = self._context.lead_in, self._pipeline.spec("transcribe").audio_input
        timed = bool(audio_input and audio_input.times_words)
        audio = lead_in + clip[: 2 * round(alone.end * SAMPLE_RATE)]
        options = replace(options, language=alone.language, words=timed)
        async with aclosing(self._windows(audio, options)) as stream:
            windows = [window async for window in stream]
        last = [window for window in windows if window.offset == windows[-1].offset]
        heard = timed_units(last, -_seconds(lead_in))
        text = matching_end(alone.text, [unit.text for unit in heard if unit.end > 0 or not timed])
        if similarity(alone.text, text) < LEAST_SIMILARITY:
            return alone
        text = text if starts_unspaced(text) else f" {text}"
        return replace(alone, text=text, tokens=(), words=None, ending=windows[-1].ending)

    async def _windows(self, clip: bytes, options: TranscribeOptions) -> Stream[TranscriptChunk]:
        audio = await asyncio.to_thread(unpack, clip)
        pipeline, job = self._pipeline, self._job
        if self._context.is_voice:
            stream = transcribe_window(pipeline, job, audio, SAMPLE_RATE, options)
        else:
            # A probe or a short answer cannot wait for another try, and the call judges it.
            checked = _seconds(clip) > PHRASE_SECONDS
            stream = transcribe_audio(
                pipeline, job, audio, SAMPLE_RATE, options, self._pool, checked
            )
        async with aclosing(stream):
            async for window in stream:
                yield window


def _seconds(clip: bytes) -> float:
    return len(clip) / 2 / SAMPLE_RATE
