"""Windows of audio in, the encoder's states out."""

from contextlib import aclosing

import numpy as np

from omni_ray.checkpoint import Checkpoint
from omni_ray.engines.onnx.graph import Inputs, new_graph
from omni_ray.errors import BadPayload
from omni_ray.media.mel import log_mel
from omni_ray.models.whisper import SAMPLE_RATE, WINDOW_SECONDS, WhisperOptions
from omni_ray.models.whisper.graphs import Half
from omni_ray.models.whisper.padding import FRAME_SAMPLES, layout
from omni_ray.payload import Array, Payload
from omni_ray.runtime.batcher import Batcher
from omni_ray.runtime.streams import in_order, numbered
from omni_ray.stages import Call, Chunks, Runtime
from omni_ray.weights.safetensors import Weights

WINDOW = WINDOW_SECONDS * SAMPLE_RATE


class WhisperEncoder:
    def __init__(self, checkpoint: Checkpoint, options: WhisperOptions, runtime: Runtime) -> None:
        config = checkpoint.json("config.json")
        self._bins, self._sampled = config["num_mel_bins"], options.padding == "sampled"
        inputs: Inputs = {
            "mel": (np.float32, [1, self._bins, "steps"]),
            "sources": (np.int64, ["frames"]),
            "places": (np.int64, ["frames"]),
            "bias": (np.float32, [1, 1, "frames", "frames"]),
        }
        with new_graph(options.precision == "int8") as graph:
            states = Half(graph, Weights(checkpoint), config, "encoder").states()
            self._session = graph.open(inputs, {"states": states}, runtime.threads)
        # One window already fills a CPU, so a batch would only delay its first member.
        self._worker = Batcher[Array, Payload](lambda clips: [*map(self._encode, clips)], runtime)
        self._worker.warm_up(np.zeros(10 * SAMPLE_RATE, np.float32))

    async def run(self, call: Call) -> Chunks:
        windows = numbered(call.inputs, call.consumed)
        async with aclosing(in_order(windows, self._window, at_once=2)) as chunks:
            async for chunk in chunks:
                yield chunk

    def check_health(self) -> None:
        self._worker.check_health()

    async def _window(self, item: tuple[int, Payload]) -> Payload:
        number, window = item
        audio = window.array("audio")
        if window.need("sample_rate", int) != SAMPLE_RATE or len(audio) > WINDOW:
            raise BadPayload(f"Whisper takes up to {WINDOW_SECONDS} s at {SAMPLE_RATE} Hz")
        return Payload(
            offset=number,
            consumed=number + 1,
            start=window.option("start", float, 0.0),
            seconds=len(audio) / SAMPLE_RATE,
            bulk=await self._worker.submit(audio),
        )

    def _encode(self, audio: Array) -> Payload:
        frames = layout(len(audio), self._sampled)
        inputs = {
            "mel": log_mel(audio, self._bins, frames.convolved * FRAME_SAMPLES)[None],
            "sources": frames.sources,
            "places": frames.places,
            "bias": np.tile(frames.bias, (1, 1, len(frames.bias), 1)),
        }
        return Payload(states=self._session.run(None, inputs)[0][0], bias=frames.bias)
