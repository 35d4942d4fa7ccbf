"""Transcribes an uploaded recording: each channel apart, with its speakers if they are wanted."""

from collections.abc import Sequence
from concurrent.futures import Executor
from contextlib import aclosing
from dataclasses import replace

from omni_ray.media.recording import Recording
from omni_ray.media.windows import DEFAULT_CHUNKING, Chunking
from omni_ray.messages import Stream, TranscribeOptions, TranscriptChunk
from omni_ray.pipeline.channels import merged_by_time
from omni_ray.pipeline.job import Job
from omni_ray.pipeline.routing import Pipeline
from omni_ray.pipeline.speakers import KnownSpeaker, find_speakers, transcribe_speakers
from omni_ray.pipeline.transcripts import windows_of
from omni_ray.pipeline.usage import Quantity

# Without word times, channels can take turns only between windows.
BY_UTTERANCE = Chunking(silence_seconds=0.5)


async def transcribe_channels(
    pipeline: Pipeline,
    job: Job,
    channels: Sequence[Recording],
    options: TranscribeOptions,
    pool: Executor,
    chunking: Chunking | None = None,
    known: Sequence[KnownSpeaker] | None = None,
) -> Stream[TranscriptChunk]:
    """The transcript in order of time. With `known`, even if empty, each chunk has its speaker."""
    spec = pipeline.spec("transcribe")
    audio_input = spec.audio_input
    assert audio_input
    job.usage.add(spec.name, Quantity.INPUT_AUDIO_SECONDS, channels[0].seconds)
    if len(channels) > 1 and audio_input.times_words:
        options = replace(options, words=True)
    elif len(channels) > 1:
        chunking = chunking or BY_UTTERANCE
    chunking = chunking or DEFAULT_CHUNKING
    if known is None:
        streams = [
            pipeline.transcribe(job, windows_of(channel, audio_input, pool, chunking), options)
            for channel in channels
        ]
    else:
        turns = await find_speakers(pipeline, job, channels, known, pool)
        streams = [
            transcribe_speakers(pipeline, job, channel, own_turns, options, pool, chunking)
            for channel, own_turns in zip(channels, turns, strict=True)
        ]
    async with aclosing(merged_by_time(streams) if len(streams) > 1 else streams[0]) as chunks:
        async for chunk in chunks:
            yield chunk
