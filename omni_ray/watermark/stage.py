"""A stage that wraps any family's vocoder, and watermarks its audio."""

from contextlib import aclosing
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from omni_ray.config import WatermarkMethod
from omni_ray.errors import ConfigError
from omni_ray.messages import AudioChunk, DuplexAudio, Stream, VocoderOptions
from omni_ray.payload import Array, Payload
from omni_ray.runtime.batcher import Batcher
from omni_ray.runtime.device import Placement
from omni_ray.runtime.pacing import PlaybackClock
from omni_ray.stages import WATERMARK, Call, Chunks, Runtime, Stage
from omni_ray.watermark import SAMPLE_RATE
from omni_ray.watermark.audioseal.marker import FRAME, Marker
from omni_ray.watermark.messages import NOTHING, Marked, MarkerState, WatermarkResume
from omni_ray.watermark.perth.marker import PerthMarker
from omni_ray.watermark.relay import AudioRelay

LONGEST_STEP = 4  # seconds, so that a long chunk holds no other stream up
Piece = tuple[MarkerState, Array, int, bool]  # the arguments of a marker's `mark`


class Watermarked(Stage):
    """A watermarked vocoder. Chunks keep its keys and offsets, so it resumes as it does alone."""

    def __init__(
        self,
        vocoder: Stage,
        path: Path,
        message: int,
        runtime: Runtime,
        method: WatermarkMethod = "audioseal",
    ) -> None:
        self._vocoder = vocoder
        try:
            place = Placement.of(runtime, "float32")
            marker = PerthMarker(path, place) if method == "perth" else Marker(path, message, place)
        except ConfigError as error:
            raise ConfigError(f"args.watermark: {error.message}") from None
        self._output_rate = marker.output_rate

        def mark_all(batch: list[Piece]) -> list[Marked]:
            # Perth is so small that more threads would only spin while they wait for one another.
            if method == "perth" and torch.get_num_threads() > 1:
                torch.set_num_threads(1)
            return [marker.mark(*piece) for piece in batch]

        self._batcher = Batcher[Piece, Marked](mark_all, runtime)
        self._batcher.warm_up((MarkerState(), np.zeros(4 * FRAME, np.float32), SAMPLE_RATE, True))
        torch.set_num_threads(runtime.threads)  # for new threads; the batcher's keeps its own count

    def run(self, call: Call) -> Chunks:
        if call.request.get("task") == WATERMARK:
            return self._marked(AudioRelay(), call)
        if VocoderOptions.of(call.request).defer_watermark:
            return self._vocoder.run(call)
        return self._marked(self._vocoder, call)

    def check_health(self) -> None:
        self._vocoder.check_health()
        self._batcher.check_health()

    async def _marked(self, vocoder: Stage, call: Call) -> Stream[AudioChunk]:
        resume = call.resume_state(WatermarkResume)
        if resume and resume.flushed:
            return
        state = resume.marker if resume else MarkerState()
        latest = AudioChunk.of(call.emitted[-1]) if call.emitted else None
        emitted = [Payload(chunk, resume=_resume(chunk).vocoder_resume) for chunk in call.emitted]
        playback = PlaybackClock()
        async with aclosing(vocoder.run(replace(call, emitted=emitted))) as chunks:
            async for chunk in chunks:
                if latest is None or chunk["offset"] > latest.offset:
                    latest, state = await self._mark(Payload(chunk), state, playback)
                    yield latest
        if latest and state:  # the stream stopped without `ends`, so audio is still held back
            empty = _flush_chunk(latest, is_duplex=call.request.get("task") == "duplex")
            latest, _ = await self._mark(empty, state, playback, flushed=True)
            yield latest

    async def _mark(
        self, fields: Payload, state: MarkerState, playback: PlaybackClock, flushed: bool = False
    ) -> tuple[AudioChunk, MarkerState]:
        """Watermark one chunk. Where an utterance ends, nothing is held back for the next."""
        chunk = AudioChunk.of(Payload(fields, resume=None))
        rate, marked = chunk.sample_rate, []
        output_rate = self._output_rate(rate)
        pieces = np.array_split(chunk.audio, 1 + len(chunk.audio) // (LONGEST_STEP * rate))
        for number, piece in enumerate(pieces, 1):
            ends = chunk.ends and number == len(pieces)
            state, audio = await self._batcher.submit((state, piece, rate, ends), due=playback.due)
            playback.add_audio(len(audio) / output_rate)
            marked.append(audio)
        resume = WatermarkResume(
            marker=state, vocoder_rate=rate, vocoder_resume=fields.get("resume"), flushed=flushed
        )
        ours = AudioChunk(audio=np.concatenate(marked), sample_rate=output_rate, resume=resume)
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
