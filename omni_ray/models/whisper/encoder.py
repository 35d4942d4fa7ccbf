"""Whisper's encoder: turns each window of audio into `EncoderStates`."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np

from omni_ray.checkpoint import Checkpoint
from omni_ray.errors import BadPayload
from omni_ray.media.phrases import FRAME_SECONDS, utterances
from omni_ray.messages import AudioInput, EncodedMedia, MediaInput, Stream
from omni_ray.models.whisper import SAMPLE_RATE, WINDOW_SECONDS, WhisperOptions
from omni_ray.models.whisper.messages import EncoderStates
from omni_ray.payload import Array
from omni_ray.runtime.batcher import Batcher, Steps
from omni_ray.runtime.streams import in_order, numbered
from omni_ray.stages import Call, Encoder, Runtime

WINDOW = WINDOW_SECONDS * SAMPLE_RATE


class WindowEncoder(Protocol):
    """The encoder's forward pass on one engine."""

    max_batch: int

    def bucket(self, audio: Array) -> int:
        """Windows of one bucket may share a batch."""

    def encode(
        self, clips: Sequence[Array]
    ) -> list[EncoderStates] | Steps[list[EncoderStates]]: ...


class WhisperEncoder(Encoder):
    """Batches the windows of all its requests, as far as its engine does."""

    def __init__(self, checkpoint: Checkpoint, options: WhisperOptions, runtime: Runtime) -> None:
        self._model = model = _load(checkpoint, options, runtime)
        self._batcher = Batcher[Array, EncoderStates](model.encode, runtime, model.max_batch)
        self._batcher.warm_up(np.zeros(10 * SAMPLE_RATE, np.float32))

    def encode_media(self, call: Call, media: AsyncIterator[MediaInput]) -> Stream[EncodedMedia]:
        at_once = max(2, self._model.max_batch // 2)  # one long file leaves room for others
        return in_order(numbered(media, call.consumed), self._encode_window, at_once)

    def check_health(self) -> None:
        self._batcher.check_health()

    async def _encode_window(self, item: tuple[int, MediaInput]) -> EncodedMedia:
        number, window = item[0], AudioInput.of(item[1])
        if window.sample_rate != SAMPLE_RATE or len(window.audio) > WINDOW:
            raise BadPayload(f"Whisper takes up to {WINDOW_SECONDS} s at {SAMPLE_RATE} Hz")
        encoded = await self._batcher.submit(window.audio, kind=self._model.bucket(window.audio))
        if window.speech is not None:
            spans = np.reshape(utterances(window.speech), (-1, 2)) * FRAME_SECONDS
            encoded = replace(encoded, utterances=spans)
        return EncodedMedia(
            offset=number,
            consumed=number + 1,
            start=window.start,
            seconds=len(window.audio) / SAMPLE_RATE,
            bulk=encoded,
        )


def _load(checkpoint: Checkpoint, options: WhisperOptions, runtime: Runtime) -> WindowEncoder:
    # Imported late, so that a process loads only the engine that it runs.
    if options.engine_on(runtime) == "torch":
        from omni_ray.models.whisper.torch_encoder import TorchWindowEncoder

        return TorchWindowEncoder(checkpoint, options, runtime)
    from omni_ray.models.whisper.onnx_encoder import OnnxWindowEncoder

    return OnnxWindowEncoder(checkpoint, options, runtime)
