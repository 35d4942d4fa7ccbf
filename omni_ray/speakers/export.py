"""Writes the GE2E network as an ONNX graph: `python -m omni_ray.speakers.export WEIGHTS GRAPH`.

It is a process of its own since it needs torch, to read the weights. That import would hold a
serving replica's GIL for long enough to be taken for a crash, and keep its memory for good.
"""

import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from omni_ray.payload import Array
from omni_ray.speakers.network import MEL_BINS, SIZE
from omni_ray.weights.pickles import read_pickle

LAYERS = 3


def build(weights: dict[str, Array]) -> onnx.ModelProto:
    """Three LSTM layers over `mels`, then a projection of each sequence's last state."""
    tensors = {name: weights[name] for name in ("linear.weight", "linear.bias")}
    tensors |= {"axis_0": np.array([0]), "axis_1": np.array([1])}
    nodes, source = [], "mels"
    for n in range(LAYERS):
        if n:
            source = f"input_{n}"
            nodes.append(helper.make_node("Squeeze", [f"output_{n - 1}", "axis_1"], [source]))
        biases = [_onnx_gates(weights[f"lstm.bias_{part}_l{n}"]) for part in ("ih", "hh")]
        layer = {
            f"w_{n}": _onnx_gates(weights[f"lstm.weight_ih_l{n}"])[None],
            f"r_{n}": _onnx_gates(weights[f"lstm.weight_hh_l{n}"])[None],
            f"b_{n}": np.concatenate(biases)[None],
        }
        tensors |= layer
        inputs, outputs = [source, *layer, "lengths"], [f"output_{n}", f"state_{n}"]
        nodes.append(helper.make_node("LSTM", inputs, outputs, hidden_size=SIZE))
    nodes += [
        helper.make_node("Squeeze", [f"state_{LAYERS - 1}", "axis_0"], ["last"]),
        helper.make_node("Gemm", ["last", "linear.weight", "linear.bias"], ["linear"], transB=1),
        helper.make_node("Relu", ["linear"], ["embeddings"]),
    ]
    graph = helper.make_graph(
        nodes,
        "ge2e",
        [
            helper.make_tensor_value_info("mels", TensorProto.FLOAT, ["frames", "batch", MEL_BINS]),
            helper.make_tensor_value_info("lengths", TensorProto.INT32, ["batch"]),
        ],
        [helper.make_tensor_value_info("embeddings", TensorProto.FLOAT, ["batch", SIZE])],
        [numpy_helper.from_array(tensor, name) for name, tensor in tensors.items()],
    )
    return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])


def _onnx_gates(stacked: Array) -> Array:
    """torch stacks an LSTM's gates in one order, and ONNX in another."""
    input_gate, forget_gate, cell_gate, output_gate = np.split(stacked, 4)
    return np.concatenate([input_gate, output_gate, forget_gate, cell_gate])


if __name__ == "__main__":
    stored = read_pickle(Path(sys.argv[1]))["model_state"]
    onnx.save(build({name: tensor.float().numpy() for name, tensor in stored.items()}), sys.argv[2])
