"""Whisper's encoder as one ONNX graph, and layer by layer."""

import numpy as np

from omni_ray.engines.onnx.graph import GraphBuilder
from omni_ray.models.whisper.graphs import WhisperLayers
from omni_ray.weights.safetensors import Weights
from tests.support import linked_copy

FRAMES = 40


def test_a_run_for_each_layer_equals_one_run(tmp_path):
    checkpoint = linked_copy("openai/whisper-tiny", tmp_path)
    config = checkpoint.json("config.json")
    inputs = {
        "mel": np.random.default_rng(0).normal(size=(1, 80, 2 * FRAMES)).astype(np.float32),
        "sources": np.arange(FRAMES),
        "positions": np.arange(FRAMES),
        "bias": np.zeros((1, 1, FRAMES, FRAMES), np.float32),
        "layer": np.array(0),
        "hidden": np.zeros((1, FRAMES, config["d_model"]), np.float32),
    }
    declared = {name: (array.dtype, array.shape) for name, array in inputs.items()}
    with (tmp_path / "weights").open("wb") as data:
        graph = GraphBuilder(True, data)
        layers = WhisperLayers(graph, Weights(checkpoint), config, "encoder")
        session = graph.open(declared, {"whole": layers.states(), "one": layers.one_layer()}, 1)
    for layer in range(config["encoder_layers"]):
        whole, inputs["hidden"] = session.run(None, inputs | {"layer": np.array(layer)})
    np.testing.assert_array_equal(inputs["hidden"], whole)
