"""Whisper's encoder on ONNX Runtime, for a CPU."""

from collections.abc import Sequence

import numpy as np
from onnxruntime import RunOptions

from omni_ray.checkpoint import Checkpoint
from omni_ray.engines.onnx.cached_graph import CachedGraph
from omni_ray.engines.onnx.graph import GraphBuilder, Inputs
from omni_ray.media.mel import log_mel
from omni_ray.models.whisper import WhisperOptions
from omni_ray.models.whisper.graphs import WhisperLayers
from omni_ray.models.whisper.messages import EncoderStates
from omni_ray.models.whisper.padding import FRAME_SAMPLES, FrameLayout
from omni_ray.models.whisper.sinks import frame_layouts
from omni_ray.payload import Array
from omni_ray.runtime import Runtime
from omni_ray.runtime.batcher import Steps, to_the_end
from omni_ray.weights.safetensors import Weights


class OnnxWindowEncoder:
    """Unbatched: one window already fills a CPU, so a batch would only delay its first member.

    A full window takes many times as long as a live turn, so it can be preempted between layers.
    """

    max_batch = 1

    def __init__(self, checkpoint: Checkpoint, options: WhisperOptions, runtime: Runtime) -> None:
        config = checkpoint.json("config.json")
        self._bins, self._width = config["num_mel_bins"], config["d_model"]
        self._layers = config["encoder_layers"]
        inputs: Inputs = {
            "mel": (np.float32, [1, self._bins, "steps"]),
            "sources": (np.int64, ["frames"]),
            "positions": (np.int64, ["frames"]),
            "bias": (np.float32, [1, 1, 1, "frames"]),
            "layer": (np.int64, []),
            "hidden": (np.float32, [1, "rows", self._width]),
        }

        def build(graph: GraphBuilder, weights: Weights) -> dict[str, str]:
            return {"states": WhisperLayers(graph, weights, config, "encoder").one_layer()}

        graph = CachedGraph(checkpoint, "encoder", options.precision_on(runtime) == "int8", build)
        self._session = graph.open(inputs, {}, runtime.threads)
        frugal = RunOptions()  # gives back the memory of the full window that finds the sinks
        frugal.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")

        def encode(audio: Array, frames: FrameLayout) -> Array:
            return to_the_end(self._states(audio, frames, frugal))

        self._layout = frame_layouts(checkpoint, options, runtime, encode)

    def bucket(self, audio: Array) -> int:
        return 0

    def encode(self, clips: Sequence[Array]) -> Steps[list[EncoderStates]]:
        encoded = []
        for audio in clips:
            frames = self._layout(len(audio))
            states = yield from self._states(audio, frames)
            encoded.append(EncoderStates(states=states, bias=frames.bias))
        return encoded

    def _states(
        self, audio: Array, frames: FrameLayout, run: RunOptions | None = None
    ) -> Steps[Array]:
        inputs = {
            "mel": log_mel(audio, self._bins, frames.convolved * FRAME_SAMPLES)[None],
            "sources": frames.sources,
            "positions": frames.positions,
            "bias": frames.bias[None, None, None],
        }
        hidden: Array = np.zeros((1, 0, self._width), np.float32)
        for layer in range(self._layers):
            if layer:
                yield
            own = {"layer": np.array(layer, np.int64), "hidden": hidden}
            (hidden,) = self._session.run(None, inputs | own, run)
        return hidden.reshape(-1, self._width)
