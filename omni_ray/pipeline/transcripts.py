"""Transcribes a whole recording: cuts it into windows, and joins their text."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import Executor
from contextlib import aclosing, closing
from dataclasses import replace

from omni_ray.media.recording import Recording
from omni_ray.media.resample import resampled
from omni_ray.media.vad import levelled
from omni_ray.media.windows import DEFAULT_CHUNKING, Chunking, windows
from omni_ray.messages import AudioInput, Stream, TranscribeOptions, TranscriptChunk
from omni_ray.payload import Array
from omni_ray.pipeline.job import Job
from omni_ray.pipeline.routing import Pipeline
from omni_ray.runtime.streams import off_loop, stream_of
from omni_ray.stages import AudioInputSpec


async def windows_of(
    recording: Recording,
    audio_input: AudioInputSpec,
    pool: Executor,
    chunking: Chunking = DEFAULT_CHUNKING,
) -> Stream[AudioInput]:
    """The recording's speech, in windows that the model takes. The VAD runs in `pool`."""
    scan = windows(recording, audio_input.window_seconds, chunking)
    async with aclosing(off_loop(scan, pool)) as steps:
        async for step in steps:
            for window in step:
                yield window


async def transcribe_audio(
    pipeline: Pipeline,
    job: Job,
    audio: Array,
    sample_rate: int,
    options: TranscribeOptions,
    pool: Executor,
    checked: bool = True,
) -> Stream[TranscriptChunk]:
    """Transcribe samples that are in memory, at any rate. `checked`: against the VAD."""
    audio_input = pipeline.spec("transcribe").audio_input
    assert audio_input
    rate = audio_input.sample_rate
    with closing(Recording(rate)) as recording:
        await asyncio.to_thread(lambda: recording.append(resampled(audio, sample_rate, rate)))
        found = windows_of(recording, audio_input, pool)
        chunks = pipeline.transcribe(job, found if checked else _unchecked(found), options)
        async with aclosing(chunks):
            async for chunk in chunks:
                yield chunk


async def _unchecked(found: Stream[AudioInput]) -> Stream[AudioInput]:
    async with aclosing(found):
        async for window in found:
            yield replace(window, speech=None)


def transcribe_window(
    pipeline: Pipeline, job: Job, audio: Array, sample_rate: int, options: TranscribeOptions
) -> Stream[TranscriptChunk]:
    """Transcribe a few seconds as one window, without asking the VAD where its speech is."""
    audio_input = pipeline.spec("transcribe").audio_input
    assert audio_input
    rate = audio_input.sample_rate
    window = levelled(resampled(audio, sample_rate, rate), rate=rate)
    return pipeline.transcribe(
        job, stream_of([AudioInput(audio=window, sample_rate=rate)]), options
    )


def joined_text(windows: Sequence[TranscriptChunk]) -> str:
    """The windows' text as one. Each already begins with a space if its script has them."""
    return "".join(window.text.rstrip() for window in windows).lstrip()


async def collect_text(chunks: Stream[TranscriptChunk]) -> str:
    """Read a transcription to its end, and return its text."""
    async with aclosing(chunks):
        return joined_text([chunk async for chunk in chunks])
