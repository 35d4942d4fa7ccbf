"""What CosyVoice3's and MiniCPM-o's checkpoints have in common."""

from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

CODES = 6561
HIFT_GAINS = {"convs2": 0.2, "conv_pre": 0.3, "conv_post": 0.5}  # neither faint nor clipped
# Not the real graphs: these prove only that the right features reach the right inputs.
TOKENIZER = """
tokenizer (float[1, 128, T] feats, int32[1] feats_length) => (int64[1, N] indices) {
    pooled = AveragePool <kernel_shape = [4], strides = [4], ceil_mode = 1> (feats)
    scores = MatMul (weight, pooled)
    indices = ArgMax <axis = 1, keepdims = 0> (scores)
}"""
SPEAKER = """
speaker (float[1, T, 80] input) => (float[1, 192] output) {
    sizes = Abs (input)
    mean = ReduceMean <axes = [1], keepdims = 0> (sizes)
    output = MatMul (mean, weight)
}"""


def write_graphs(folder: Path, tokenizer: str) -> None:
    """Stand-ins for the ONNX speech tokenizer and speaker model."""
    for name, text, shape in [
        (tokenizer, TOKENIZER, (CODES, 128)),
        ("campplus.onnx", SPEAKER, (80, 192)),
    ]:
        model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {text}')
        weight = np.random.default_rng(0).standard_normal(shape, np.float32)
        model.graph.initializer.append(numpy_helper.from_array(weight, "weight"))
        onnx.save(model, folder / name)
