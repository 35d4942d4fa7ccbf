"""The encoder stage: embeddings of audio and images, and a cloned voice's features."""

import asyncio
from collections.abc import AsyncIterator, Callable
from functools import partial

import numpy as np
import torch

from omni_ray.errors import BadPayload
from omni_ray.media.mel import SAMPLE_RATE
from omni_ray.messages import (
    AudioInput,
    DuplexInput,
    Embeddings,
    EncodedMedia,
    MediaInput,
    Stream,
    VoiceClip,
    VoiceFeatures,
)
from omni_ray.models.common.media_digest import with_digest
from omni_ray.models.common.speech.features import VoiceEncoder, VoiceFeatureExtractor, sample_audio
from omni_ray.models.common.speech.messages import FlowVoice, VocoderVoice
from omni_ray.models.common.speech.shapes import FRAMES_PER_CODE
from omni_ray.models.minicpm_o import MiniOptions, weights
from omni_ray.models.minicpm_o.audio_encoder import REACH, AudioStreamState, StreamingWhisper
from omni_ray.models.minicpm_o.layout import ASSETS, SPEAKER, TOKENIZER, MiniLayout
from omni_ray.models.minicpm_o.messages import (
    EncodedSlices,
    EncodedUnit,
    MiniEncoderResume,
    MiniThinkerVoice,
)
from omni_ray.models.minicpm_o.vision_encoder import VisionEncoder
from omni_ray.payload import Array
from omni_ray.runtime.batcher import Batcher
from omni_ray.runtime.device import Placement, as_array
from omni_ray.runtime.streams import in_order, numbered
from omni_ray.stages import Call, Encoder, Runtime

HIGHEST_BAND = 8000  # Hz, of the voice's mel frames
LONGEST_PROMPT = 400  # codes; the flow keeps 2.6 MB for each


class MiniEncoder(Encoder):
    """Runs jobs of one second, window or slice each, so that a conversation never waits long."""

    def __init__(self, layout: MiniLayout, options: MiniOptions, runtime: Runtime) -> None:
        device, config = Placement.of(runtime, options.engine.precision_on(runtime)), layout.config
        self._audio = weights.load(lambda: StreamingWhisper(config), layout, device)
        self._vision = weights.load(lambda: VisionEncoder(config), layout, device)
        self._max_slices = options.image_slices
        self._batcher = Batcher[Callable[[], torch.Tensor], Array](_run, runtime)
        self._batcher.warm_up(partial(self._vision, np.zeros((28, 28, 3), np.uint8)))
        tokenizer, speaker = (layout.checkpoint.path(ASSETS + f) for f in (TOKENIZER, SPEAKER))
        self._features = VoiceFeatureExtractor(tokenizer, speaker, HIGHEST_BAND, runtime.threads)
        self._voices = VoiceEncoder(self._voice_parts, runtime)

    def encode_media(self, call: Call, media: AsyncIterator[MediaInput]) -> Stream[EncodedMedia]:
        async def encode(item: tuple[int, MediaInput]) -> EncodedMedia:
            return await with_digest(call, item[1], await self._encode(*item))

        return in_order(numbered(media, call.consumed), encode, 2)

    def encode_voice(self, call: Call, clips: AsyncIterator[VoiceClip]) -> Stream[VoiceFeatures]:
        return self._voices.encode_voice(call, clips)

    async def encode_units(
        self, call: Call, units: AsyncIterator[DuplexInput]
    ) -> Stream[EncodedUnit]:
        stream = AudioStreamState()
        if resumed := call.resume_states(MiniEncoderResume):
            period_start = EncodedUnit.of(call.emitted[0]).offset
            stream = AudioStreamState(period_start, peaks=list(resumed[0].peaks))
        async for number, unit in numbered(units, call.consumed):
            if len(audio := _samples(unit)) != SAMPLE_RATE:
                raise BadPayload("a unit's audio must be one second long")
            if number < stream.second:
                stream.tail = audio[-REACH:]
                continue
            consumed = resume = None
            if number % self._audio.period == 0:  # a new replica needs only the second before
                consumed, resume = max(number - 1, 0), MiniEncoderResume(peaks=stream.peaks)
            rows = await self._batcher.submit(partial(self._audio.second, stream, audio))
            if number > call.last_offset:
                images = None if unit.frames is None else (await self._slices(unit.frames, 1))[0]
                yield EncodedUnit(
                    offset=number,
                    audio_rows=rows,
                    image_rows=images,
                    text=unit.text,
                    hush=unit.hush,
                    consumed=consumed,
                    resume=resume,
                )

    def check_health(self) -> None:
        self._batcher.check_health()
        self._voices.check_health()

    async def _encode(self, number: int, media: MediaInput) -> EncodedMedia:
        if isinstance(media, AudioInput):
            audio = _samples(media)
            windows = [await self._batcher.submit(job) for job in self._windows(audio)]
            return EncodedMedia(
                offset=number,
                consumed=number + 1,
                kind="audio",
                start=media.start,
                seconds=len(audio) / SAMPLE_RATE,
                bulk=Embeddings(rows=np.concatenate(windows)),
            )
        max_slices = self._max_slices if media.kind == "image" else 1
        rows, across = await self._slices(media.frames, max_slices)
        bulk = Embeddings(rows=rows)
        return EncodedSlices(
            offset=number, consumed=number + 1, kind=media.kind, across=across, bulk=bulk
        )

    async def _slices(self, frames: Array, max_slices: int) -> tuple[Array, int]:
        """Embed each frame's slices. Also returns how many are in a row of the grid."""
        rows, across = [], 0
        for frame in frames:
            slices, across = await asyncio.to_thread(self._vision.slices, frame, max_slices)
            rows += [await self._batcher.submit(partial(self._vision, part)) for part in slices]
        return np.stack(rows), across

    def _windows(self, audio: Array) -> list[Callable[[], torch.Tensor]]:
        size = self._audio.longest * SAMPLE_RATE
        starts = range(0, max(len(audio), 1), size)
        return [partial(self._audio.clip, audio[start : start + size]) for start in starts]

    def _voice_parts(self, clip: bytes) -> list[VoiceFeatures]:
        codes, speaker, mel = self._features.of(clip)
        codes = codes[:LONGEST_PROMPT]
        mel = mel[np.arange(FRAMES_PER_CODE * len(codes)).clip(max=len(mel) - 1)]
        rows = np.concatenate(_run(self._windows(sample_audio(clip, SAMPLE_RATE))))
        return [
            MiniThinkerVoice(to="thinker", bulk=Embeddings(rows=rows)),
            VocoderVoice(to="vocoder", bulk=FlowVoice(prompt=codes, speaker=speaker, mel=mel)),
        ]


@torch.inference_mode()
def _run(jobs: list[Callable[[], torch.Tensor]]) -> list[Array]:
    return [as_array(job()) for job in jobs]


def _samples(media: AudioInput) -> Array:
    if media.sample_rate != SAMPLE_RATE:
        raise BadPayload(f"the encoder takes {SAMPLE_RATE} Hz")
    return media.audio
