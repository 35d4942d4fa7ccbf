"""A stage that wraps any family's vocoder, and watermarks its audio."""

from contextlib import aclosing
from dataclasses import replace
from pathlib import Path

import numpy as np

from omni_ray.errors import ConfigError
from omni_ray.messages import AudioChunk, DuplexAudio, Stream
from omni_ray.payload import Array, Payload
from omni_ray.runtime.batcher import Batcher
from omni_ray.runtime.device import Placement
from omni_ray.runtime.pacing import PlaybackClock
from omni_ray.stages import Call, Runtime, Stage
from omni_ray.watermark import SAMPLE_RATE
from omni_ray.watermark.marker import FRAME, NOTHING, Marked, Marker
from omni_ray.watermark.messages import MarkerState, WatermarkResume

LONGEST_STEP = 4  # seconds, so that a long chunk holds no other stream up


class Watermarked(Stage):
    """A watermarked vocoder. Chunks keep its keys and offsets, so it resumes as it does alone."""

    def __init__(self, vocoder: Stage, path: Path, message: int, runtime: Runtime) -> None:
        self._vocoder = vocoder
        try:
            marker = Marker(path, message, Placement.of(runtime, "float32"))
        except ConfigError as error:
            raise ConfigError(f"args.watermark: {error.message}") from None
        self._batcher = Batcher[tuple[MarkerState, Array, int, bool], Marked](
            lambda batch: [marker.mark(*item) for item in batch], runtime
        )
        self._batcher.warm_up((MarkerState(), np.zeros(4 * FRAME, np.float32), SAMPLE_RATE, True))

    async def run(self, call: Call) -> Stream[AudioChunk]:
        resume = call.resume_state(WatermarkResume)
        if resume and resume.flushed:
            return
        state = resume.marker if resume else MarkerState()
        latest = AudioChunk.of(call.emitted[-1]) if call.emitted else None
        emitted = [Payload(chunk, resume=_resume(chunk).vocoder_resume) for chunk in call.emitted]
        playback = PlaybackClock()
        async with aclosing(self._vocoder.run(replace(call, emitted=emitted))) as chunks:
            async for chunk in chunks:
                if latest is None or chunk["offset"] > latest.offset:
                    latest, state = await self._mark(Payload(chunk), state, playback)
                    yield latest
        if latest and state:  # the stream stopped without `ends`, so audio is still held back
            empty = _flush_chunk(latest, is_duplex=call.request.get("task") == "duplex")
            latest, _ = await self._mark(empty, state, playback, flushed=True)
            yield latest

    def check_health(self) -> None:
        self._vocoder.check_health()
        self._batcher.check_health()

    async def _mark(
        self, fields: Payload, state: MarkerState, playback: PlaybackClock, flushed: bool = False
    ) -> tuple[AudioChunk, MarkerState]:
        """Watermark one chunk. Where an utterance ends, nothing is held back for the next."""
        chunk = AudioChunk.of(Payload(fields, resume=None))
        rate, marked = chunk.sample_rate, []
        pieces = np.array_split(chunk.audio, 1 + len(chunk.audio) // (LONGEST_STEP * rate))
        for number, piece in enumerate(pieces, 1):
            ends = chunk.ends and number == len(pieces)
            state, audio = await self._batcher.submit((state, piece, rate, ends), due=playback.due)
            playback.add_audio(len(audio) / SAMPLE_RATE)
            marked.append(audio)
        resume = WatermarkResume(
            marker=state, vocoder_rate=rate, vocoder_resume=fields.get("resume"), flushed=flushed
        )
        ours = AudioChunk(audio=np.concatenate(marked), sample_rate=SAMPLE_RATE, resume=resume)
        return AudioChunk.of({**chunk, **ours}), state


def _resume(chunk: Payload) -> WatermarkResume:
    return WatermarkResume.of(chunk["resume"])


def _flush_chunk(latest: AudioChunk, is_duplex: bool) -> AudioChunk:
    """An empty chunk that ends the utterance after `latest`."""
    rate = _resume(latest).vocoder_rate
    empty = AudioChunk(offset=latest.offset + 1, audio=NOTHING, sample_rate=rate, ends=True)
    if not is_duplex:
        return empty
    last = DuplexAudio.of(latest)
    return DuplexAudio(**empty, unit=last.unit, reply=last.reply, segment=last.segment)
