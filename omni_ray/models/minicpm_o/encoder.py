"""Audio, pictures and voices in; rows for the thinker, and a voice's features, out."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing
from functools import partial

import numpy as np
import torch

from omni_ray.errors import BadPayload
from omni_ray.media.mel import SAMPLE_RATE
from omni_ray.models.common.speech.features import Features, VoiceEncoder, sample_audio
from omni_ray.models.common.speech.shapes import FRAMES_PER_CODE
from omni_ray.models.minicpm_o import MiniOptions, weights
from omni_ray.models.minicpm_o.audio_encoder import REACH, AudioStreamState, StreamingWhisper
from omni_ray.models.minicpm_o.layout import ASSETS, SPEAKER, TOKENIZER, Layout
from omni_ray.models.minicpm_o.vision_encoder import VisionEncoder
from omni_ray.payload import Array, Payload
from omni_ray.runtime.batcher import Batcher
from omni_ray.runtime.device import Placement, as_array
from omni_ray.runtime.streams import in_order, numbered
from omni_ray.stages import Call, Chunks, Runtime

HIGHEST_BAND = 8000
LONGEST_PROMPT = 400  # codes; the flow keeps 2.6 MB for each


class MiniEncoder:
    def __init__(self, layout: Layout, options: MiniOptions, runtime: Runtime) -> None:
        place = Placement.of(runtime, options.engine.precision_on(runtime))
        self._hearing: StreamingWhisper = weights.load(
            lambda: StreamingWhisper(layout.config), layout, place
        )
        self._sight: VisionEncoder = weights.load(
            lambda: VisionEncoder(layout.config), layout, place
        )
        self._most_slices = options.image_slices
        # A job is one second, window or slice, so that a conversation never waits long.
        self._worker = Batcher[Callable[[], torch.Tensor], Array](_run, runtime)
        self._worker.warm_up(partial(self._sight, np.zeros((28, 28, 3), np.uint8)))
        graphs = (layout.checkpoint.path(ASSETS + file) for file in (TOKENIZER, SPEAKER))
        self._features = Features(next(graphs), next(graphs), HIGHEST_BAND, runtime.threads)
        self._voices = VoiceEncoder(self._voice, runtime)

    def run(self, call: Call) -> Chunks:
        tasks = {"speak": self._voices.run, "duplex": self._listen}
        return tasks.get(call.request.need("task", str), self._media)(call)

    def check_health(self) -> None:
        self._worker.check_health()
        self._voices.check_health()

    async def _media(self, call: Call) -> Chunks:
        async def encode(item: tuple[int, Payload]) -> Payload:
            number, given = item
            chunk = await (self._see(given) if "frames" in given else self._hear(given))
            return Payload(chunk, offset=number, consumed=number + 1)

        async with aclosing(in_order(numbered(call.inputs, call.consumed), encode, 2)) as chunks:
            async for chunk in chunks:
                yield chunk

    async def _hear(self, given: Payload) -> Payload:
        audio = _audio(given)
        rows = [await self._worker.submit(job) for job in self._windows(audio)]
        return Payload(
            kind="audio",
            start=given.option("start", float, 0.0),
            seconds=len(audio) / SAMPLE_RATE,
            bulk={"rows": np.concatenate(rows)},
        )

    async def _see(self, given: Payload) -> Payload:
        """Its rows are `[slices, rows, width]`. A video has one slice a frame."""
        kind, rows, across = given.need("kind", str), [], 0
        for frame in given.array("frames"):
            most = self._most_slices if kind == "image" else 1
            slices, across = await asyncio.to_thread(self._sight.slices, frame, most)
            rows += [await self._worker.submit(partial(self._sight, part)) for part in slices]
        return Payload(kind=kind, across=across, bulk={"rows": np.stack(rows)})

    async def _listen(self, call: Call) -> Chunks:
        """Rows go by value, since a lost reference would take its whole period to make again."""
        stream, done, period = AudioStreamState(), -1, self._hearing.period
        if call.emitted:
            first, done = call.emitted[0], call.emitted[-1]["offset"]
            stream = AudioStreamState(first["offset"], peaks=list(first["peaks"]))
        async for number, unit in numbered(call.inputs, call.consumed):
            if len(audio := _audio(unit)) != SAMPLE_RATE:
                raise BadPayload("a unit's audio must be one second long")
            if number < stream.second:
                stream.tail = audio[-REACH:]
                continue
            # From here on, a new replica needs only these and the second before.
            afresh = {"consumed": max(number - 1, 0), "peaks": tuple(stream.peaks)}
            rows = await self._worker.submit(partial(self._hearing.second, stream, audio))
            if number > done:
                seen = await self._see(Payload(unit, kind="video")) if "frames" in unit else None
                yield Payload(
                    afresh if number % period == 0 else {},
                    offset=number,
                    heard=rows,
                    seen=seen.bulk["rows"] if seen else None,
                    text=unit.get("text"),
                    hush=unit.get("hush"),
                )

    def _windows(self, audio: Array) -> list[Callable[[], torch.Tensor]]:
        size = self._hearing.longest * SAMPLE_RATE
        starts = range(0, max(len(audio), 1), size)
        return [partial(self._hearing.clip, audio[start : start + size]) for start in starts]

    def _voice(self, clip: bytes) -> list[Payload]:
        tokens, speaker, mel = self._features.of(clip)
        tokens = tokens[:LONGEST_PROMPT]
        mel = mel[np.arange(FRAMES_PER_CODE * len(tokens)).clip(max=len(mel) - 1)]
        rows = np.concatenate(_run(self._windows(sample_audio(clip, SAMPLE_RATE))))
        return [
            Payload(to="thinker", bulk={"rows": rows}),
            Payload(to="vocoder", bulk={"prompt": tokens, "speaker": speaker, "mel": mel}),
        ]


@torch.inference_mode()
def _run(jobs: list[Callable[[], torch.Tensor]]) -> list[Array]:
    return [as_array(job()) for job in jobs]


def _audio(given: Payload) -> Array:
    if given.need("sample_rate", int) != SAMPLE_RATE:
        raise BadPayload(f"the encoder takes {SAMPLE_RATE} Hz")
    return given.array("audio")
