"""Whisper's encoder: turns each window of audio into `EncoderStates`."""

from collections.abc import AsyncIterator

import numpy as np

from omni_ray.checkpoint import Checkpoint
from omni_ray.engines.onnx.graph import Inputs, new_graph
from omni_ray.errors import BadPayload
from omni_ray.media.mel import log_mel
from omni_ray.messages import AudioInput, EncodedMedia, MediaInput, Stream
from omni_ray.models.whisper import SAMPLE_RATE, WINDOW_SECONDS, WhisperOptions
from omni_ray.models.whisper.graphs import WhisperLayers
from omni_ray.models.whisper.messages import EncoderStates
from omni_ray.models.whisper.padding import FRAME_SAMPLES, layout
from omni_ray.payload import Array
from omni_ray.runtime.batcher import Batcher
from omni_ray.runtime.streams import in_order, numbered
from omni_ray.stages import Call, Encoder, Runtime
from omni_ray.weights.safetensors import Weights

WINDOW = WINDOW_SECONDS * SAMPLE_RATE


class WhisperEncoder(Encoder):
    """Unbatched: one window already fills a CPU, so a batch would only delay its first member."""

    def __init__(self, checkpoint: Checkpoint, options: WhisperOptions, runtime: Runtime) -> None:
        config = checkpoint.json("config.json")
        self._bins, self._sampled = config["num_mel_bins"], options.padding == "sampled"
        inputs: Inputs = {
            "mel": (np.float32, [1, self._bins, "steps"]),
            "sources": (np.int64, ["frames"]),
            "positions": (np.int64, ["frames"]),
            "bias": (np.float32, [1, 1, "frames", "frames"]),
        }
        with new_graph(options.precision == "int8") as graph:
            states = WhisperLayers(graph, Weights(checkpoint), config, "encoder").states()
            self._session = graph.open(inputs, {"states": states}, runtime.threads)
        self._batcher = Batcher[Array, EncoderStates](
            lambda clips: [self._encode(clip) for clip in clips], runtime
        )
        self._batcher.warm_up(np.zeros(10 * SAMPLE_RATE, np.float32))

    def encode_media(self, call: Call, media: AsyncIterator[MediaInput]) -> Stream[EncodedMedia]:
        return in_order(numbered(media, call.consumed), self._encode_window, at_once=2)

    def check_health(self) -> None:
        self._batcher.check_health()

    async def _encode_window(self, item: tuple[int, MediaInput]) -> EncodedMedia:
        number, window = item[0], AudioInput.of(item[1])
        if window.sample_rate != SAMPLE_RATE or len(window.audio) > WINDOW:
            raise BadPayload(f"Whisper takes up to {WINDOW_SECONDS} s at {SAMPLE_RATE} Hz")
        return EncodedMedia(
            offset=number,
            consumed=number + 1,
            start=window.start,
            seconds=len(window.audio) / SAMPLE_RATE,
            bulk=await self._batcher.submit(window.audio),
        )

    def _encode(self, audio: Array) -> EncoderStates:
        frames = layout(len(audio), self._sampled)
        inputs = {
            "mel": log_mel(audio, self._bins, frames.convolved * FRAME_SAMPLES)[None],
            "sources": frames.sources,
            "positions": frames.positions,
            "bias": np.tile(frames.bias, (1, 1, len(frames.bias), 1)),
        }
        return EncoderStates(states=self._session.run(None, inputs)[0][0], bias=frames.bias)
