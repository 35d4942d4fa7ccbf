"""Diarization: finds who speaks when, and gives each part of a transcript to its speaker."""

import asyncio
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Executor
from contextlib import aclosing
from dataclasses import dataclass, replace
from itertools import pairwise
from operator import attrgetter

import numpy as np

from omni_ray.errors import InvalidRequest
from omni_ray.media.recording import Recording
from omni_ray.media.windows import DEFAULT_CHUNKING, Chunking
from omni_ray.messages import AudioInput, SpeechSpans, Stream, TranscribeOptions, TranscriptChunk
from omni_ray.pipeline.job import Job
from omni_ray.pipeline.routing import Pipeline
from omni_ray.pipeline.transcript_parts import split_before
from omni_ray.pipeline.transcripts import windows_of
from omni_ray.runtime.streams import off_loop
from omni_ray.speakers.cells import Cell, speech_cells
from omni_ray.speakers.clustering import Speech, Voiceprint
from omni_ray.speakers.turns import Turn as Turn
from omni_ray.speakers.turns import find_turns

LEAST_REFERENCE = 0.5  # seconds of speech


@dataclass(frozen=True)
class KnownSpeaker:
    name: str
    recording: Recording  # a few seconds of their speech


async def find_speakers(
    pipeline: Pipeline,
    job: Job,
    channels: Sequence[Recording],
    known: Sequence[KnownSpeaker],
    pool: Executor,
) -> list[list[Turn]]:
    """The turns of each channel of one recording. The VAD and the clustering run in `pool`."""
    voices: dict[str, Voiceprint] = {}
    for number, speaker in enumerate(known, 1):
        reference = await embed_speech(pipeline, job, speaker.recording, pool)
        if sum(cell.end - cell.start for cell in reference.cells) < LEAST_REFERENCE:
            problem = f"reference {number} has no speech, or too little to know a speaker by"
            raise InvalidRequest(problem, "known_speaker_references")
        (voice,) = reference.voiceprints(np.zeros(len(reference.cells), int))
        voices[speaker.name] = voices[speaker.name] + voice if speaker.name in voices else voice
    speech = [await embed_speech(pipeline, job, channel, pool) for channel in channels]
    return await asyncio.wrap_future(pool.submit(find_turns, speech, voices))


async def embed_speech(
    pipeline: Pipeline, job: Job, recording: Recording, pool: Executor
) -> Speech:
    """The recording's cells, with their embeddings from the encoder stage."""
    cells: list[Cell] = []

    async def blocks() -> Stream[SpeechSpans]:
        async with aclosing(off_loop(speech_cells(recording), pool)) as steps:
            async for found, block in steps:
                if found:
                    cells.extend(found)
                    yield block

    async with aclosing(pipeline.embed_speakers(job, blocks())) as chunks:
        embeddings = [chunk.embeddings async for chunk in chunks]
    return Speech(cells, np.concatenate(embeddings or [np.zeros((0, 0), np.float32)]))


async def transcribe_speakers(
    pipeline: Pipeline,
    job: Job,
    recording: Recording,
    turns: Sequence[Turn],
    options: TranscribeOptions,
    pool: Executor,
    chunking: Chunking = DEFAULT_CHUNKING,
) -> Stream[TranscriptChunk]:
    """Transcribe one channel, in chunks that each have text and one `speaker`."""
    audio_input = pipeline.spec("transcribe").audio_input
    assert audio_input
    windows = windows_of(recording, audio_input, pool, chunking)
    # A translation's words do not follow the speech, whatever times they are given.
    by_word = audio_input.times_words and not options.translate
    if by_word:
        chunks = pipeline.transcribe(job, windows, replace(options, words=True))
    else:
        chunks = pipeline.transcribe(job, _cut_at_changes(windows, turns), options)
    async with aclosing(chunks):
        async for chunk in chunks:
            for part in _by_speaker(chunk, turns, by_word):
                if part.text.strip():
                    yield part if options.words else replace(part, words=None)


def _by_speaker(
    window: TranscriptChunk, turns: Sequence[Turn], by_word: bool
) -> list[TranscriptChunk]:
    if not (by_word and window.words):
        return [replace(window, speaker=_speaker_of(window.start, window.end, turns))]
    speakers = [_speaker_of(word.start, word.end, turns) for word in window.words]
    cuts = [n for n in range(1, len(speakers)) if speakers[n] != speakers[n - 1]]
    parts = zip(split_before(window, cuts), [0, *cuts], strict=True)
    return [replace(part, speaker=speakers[first]) for part, first in parts]


def _speaker_of(start: float, end: float, turns: Sequence[Turn]) -> str:
    """Whoever speaks most in that time, or else nearest to it."""
    first = bisect_right(turns, start, key=attrgetter("end"))
    last = bisect_left(turns, end, key=attrgetter("start"))
    seconds: dict[str, float] = Counter()
    for turn in turns[first:last]:
        seconds[turn.speaker] += min(turn.end, end) - max(turn.start, start)
    if seconds:
        return max(seconds, key=seconds.__getitem__)
    beside = turns[max(first - 1, 0) : first + 1]
    return min(beside, key=lambda turn: max(turn.start - end, start - turn.end)).speaker


async def _cut_at_changes(windows: Stream[AudioInput], turns: Sequence[Turn]) -> Stream[AudioInput]:
    """Windows of one speaker each, for a model that does not time its words."""
    async with aclosing(windows):
        async for window in windows:
            rate, start = window.sample_rate, window.start
            first = bisect_right(turns, start, key=attrgetter("end"))
            last = bisect_left(turns, start + len(window.audio) / rate, key=attrgetter("start"))
            cuts = [
                round(((before.end + after.start) / 2 - start) * rate)
                for before, after in pairwise(turns[first:last])
                if before.speaker != after.speaker
            ]
            for left, right in pairwise([0, *cuts, len(window.audio)]):
                yield replace(window, audio=window.audio[left:right], start=start + left / rate)
