"""Diarization: finds who speaks when, and gives each part of a transcript to its speaker."""

import asyncio
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from concurrent.futures import Executor
from contextlib import aclosing, closing
from dataclasses import dataclass, replace
from itertools import pairwise
from operator import attrgetter

import numpy as np

from omni_ray.errors import InvalidRequest
from omni_ray.media.phrases import FRAME_SECONDS
from omni_ray.media.recording import Recording
from omni_ray.media.resample import resampled
from omni_ray.media.windows import DEFAULT_CHUNKING, Chunking, parts_of
from omni_ray.messages import AudioInput, SpeechSpans, Stream, TranscribeOptions, TranscriptChunk
from omni_ray.pipeline.job import Job
from omni_ray.pipeline.routing import Pipeline
from omni_ray.pipeline.transcripts import windows_of
from omni_ray.runtime.streams import off_loop
from omni_ray.speakers.cells import Cell, speech_cells
from omni_ray.speakers.turns import SpeakerTurn, find_turns
from omni_ray.speakers.voiceprints import Speech, Voiceprint

LEAST_REFERENCE = 0.5  # seconds of speech
PHONE_RATE = 8000
SLIVER = 0.1  # seconds of a turn at a window's edge, too few for a window of their own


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
) -> list[list[SpeakerTurn]]:
    """The turns of each channel of one recording. The VAD and the clustering run in `pool`."""
    voices: dict[str, Voiceprint] = {}
    for number, speaker in enumerate(known, 1):
        if not (voice := await _reference_voice(pipeline, job, speaker.recording, pool)):
            problem = f"reference {number} has no speech, or too little to know a speaker by"
            raise InvalidRequest(problem, "known_speaker_references")
        voices[speaker.name] = voices[speaker.name] + voice if speaker.name in voices else voice
    speech = [await _embed(pipeline, job, channel, pool) for channel in channels]
    return await asyncio.wrap_future(pool.submit(find_turns, speech, voices))


async def _reference_voice(
    pipeline: Pipeline, job: Job, reference: Recording, pool: Executor
) -> Voiceprint | None:
    """Midway between the clip and its sound by phone, so that it matches either."""
    voice = (await _embed(pipeline, job, reference, pool)).voiceprint()
    if voice.seconds < LEAST_REFERENCE:
        return None
    with closing(Recording(PHONE_RATE)) as narrow:
        audio, rate = reference.read(0, reference.samples), reference.sample_rate
        narrow.append(await asyncio.wrap_future(pool.submit(resampled, audio, rate, PHONE_RATE)))
        by_phone = await _embed(pipeline, job, narrow, pool)
    return voice.linked(by_phone.voiceprint()) if by_phone.cells else voice


async def _embed(pipeline: Pipeline, job: Job, recording: Recording, pool: Executor) -> Speech:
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
    turns: Sequence[SpeakerTurn],
    options: TranscribeOptions,
    pool: Executor,
    chunking: Chunking = DEFAULT_CHUNKING,
) -> Stream[TranscriptChunk]:
    """Transcribe one channel, in chunks that each have text and one `speaker`.

    Windows are cut where the speaker changes, even for a model that times its words: those times
    are too rough at a change, and such a model may skip a second voice.
    """
    audio_input = pipeline.spec("transcribe").audio_input
    assert audio_input
    windows = _cut_at_changes(windows_of(recording, audio_input, pool, chunking), turns)
    async with aclosing(pipeline.transcribe(job, windows, options)) as chunks:
        async for chunk in chunks:
            if chunk.text.strip():
                yield _with_speaker(chunk, turns)


async def _cut_at_changes(
    windows: Stream[AudioInput], turns: Sequence[SpeakerTurn]
) -> Stream[AudioInput]:
    async with aclosing(windows):
        async for window in windows:
            start, end = window.start, window.start + len(window.audio) / window.sample_rate
            cuts = [
                round(((before.end + after.start) / 2 - start) / FRAME_SECONDS)
                for before, after in pairwise(_during(turns, start + SLIVER, end - SLIVER))
                if before.speaker != after.speaker
            ]
            for part in parts_of(window, cuts):
                yield part


def _with_speaker(chunk: TranscriptChunk, turns: Sequence[SpeakerTurn]) -> TranscriptChunk:
    """The chunk of a window with one speaker. Without word times, it is trimmed to their speech."""
    own = _during(turns, chunk.start + SLIVER, chunk.end - SLIVER)
    if not own:
        nearest = min(turns, key=lambda turn: max(turn.start - chunk.end, chunk.start - turn.end))
        return replace(chunk, speaker=nearest.speaker)
    if not chunk.words:
        start, end = max(chunk.start, own[0].start), min(chunk.end, own[-1].end)
        chunk = replace(chunk, start=start, end=end)
    return replace(chunk, speaker=own[len(own) // 2].speaker)


def _during(turns: Sequence[SpeakerTurn], start: float, end: float) -> Sequence[SpeakerTurn]:
    first = bisect_right(turns, start, key=attrgetter("end"))
    return turns[first : bisect_left(turns, end, key=attrgetter("start"))]
